package ducklake

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// looseSearch finds people in the files that no snapshot has, and in the names of empty folders. Such a file goes whole.
type looseSearch struct {
	*personSearch
	rules   *fileRules
	folders *folders
	owners  looseOwners
	held    *heldInLooseFiles
}

func (s *personSearch) newLooseSearch(ctx context.Context, inv *inventory) (_ *looseSearch, err error) {
	loose := &looseSearch{personSearch: s, owners: s.lake.newLooseOwners(s.tables, s.history)}
	loose.held = s.lake.newHeldInLooseFiles(s.run, loose.owners)
	loose.rules = &fileRules{inventory: inv, run: s.run, history: s.history}
	loose.rules.owners = s.lake.newOwners(s.run.Holds, s.history.withForgotten(s.history.tables), s.history.expiredSpans())
	loose.folders, err = inv.readFolders(ctx)
	return loose, err
}

// looseResult is what one file has of the people.
type looseResult struct {
	file *looseFile
	hits []retention.Hit
	// unread says why it may have more.
	unread error
}

// search reads some files, several at a time, and visits those that have something.
func (s *looseSearch) search(ctx context.Context, files []*looseFile, visit func(looseResult) error) error {
	for some := range slices.Chunk(files, 8*filesAtOnce()) {
		results := make([]looseResult, len(some))
		err := overlap.Each(len(some), filesAtOnce(), func(i int) error {
			results[i].file = some[i]
			results[i].hits, results[i].unread = s.read(ctx, some[i])
			return ctx.Err()
		})
		for _, result := range results {
			if err == nil && len(result.hits) > 0 {
				err = s.addKeepers(ctx, result)
			}
			if err == nil && (len(result.hits) > 0 || result.unread != nil) {
				err = visit(result)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// read gives a file's hits, with only the names that holds on people know them by.
func (s *looseSearch) read(ctx context.Context, f *looseFile) (hits []retention.Hit, err error) {
	tables, isSure := s.owners.of(f)
	err = f.eachWithRows(ctx, tables, s.people, func(t *personalTable, source *purge.Source, positions *roaring64.Bitmap) error {
		return t.eachAt(ctx, source, positions, rowReading{asJSON: s.withData && isSure}, func(row storedRow) error {
			whose, change := t.read(s.people.People, row.cells)
			held, _ := t.read(s.run.HeldPeople, row.cells)
			hit := retention.Hit{Whose: whose, Place: placeOfFiles(t.name()), Data: slices.Clone(row.json)}
			hit.Names = retention.PersonNames(held.By, time.Time{})
			hit.Standing = retention.Unreferenced
			if change.isEmpty() {
				hit.Standing = retention.Gone
			}
			hits = addLooseHit(hits, hit)
			return nil
		})
	})
	if !slices.ContainsFunc(hits, isThere) {
		inName, nameErr := s.readNames(ctx, f, tables)
		hits = append(hits, inName...)
		// The folder's name has settled whose the file is.
		if len(inName) == 0 {
			err = errors.Join(err, nameErr)
		} else {
			err = nil
		}
	}
	for i := 0; !isSure && i < len(hits); i++ {
		hits[i].Learnt = nil
		hits[i].Keepers = []retention.Keeper{retention.Doubt("a file that no snapshot has, whose table is not known, and which the files or orphans rule must delete")}
	}
	return hits, err
}

func isThere(hit retention.Hit) bool { return hit.Standing != retention.Gone }

// addLooseHit counts a row with the one before if they are alike, so that a file full of one person takes little memory.
func addLooseHit(hits []retention.Hit, hit retention.Hit) []retention.Hit {
	if len(hits) == 0 || hit.Data != nil {
		return append(hits, hit)
	}
	last := &hits[len(hits)-1]
	if last.Standing == hit.Standing && slices.Equal(last.By, hit.By) && slices.Equal(last.Learnt, hit.Learnt) && slices.Equal(last.Names, hit.Names) {
		last.Count = max(last.Count, 1) + 1
		return hits
	}
	return append(hits, hit)
}

// readNames finds a person in the names of a file's folders, or in those that a delete file records.
func (s *looseSearch) readNames(ctx context.Context, f *looseFile, tables personalTables) ([]retention.Hit, error) {
	for _, t := range tables {
		paths, err := f.dataPaths(ctx, t)
		for _, path := range append(paths, f.place.Key) {
			by := t.readPath(s.people.People, path)
			if len(by) > 0 {
				hit := s.traceHit(t, by, "a folder's name in the path of a file that no snapshot has")
				hit.Names = retention.PersonNames(by, time.Time{})
				return []retention.Hit{hit}, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// addKeepers gives each of a file's hits the file's own names and keepers.
func (s *looseSearch) addKeepers(ctx context.Context, result looseResult) error {
	f := s.finding(result.file)
	f.Keepers = append(f.Keepers, s.held.keepers(ctx, result.file)...)
	obstacles, err := s.obstacles(ctx, result.file.place)
	for i := range result.hits {
		hit := &result.hits[i]
		hit.Names = slices.Concat(f.Names, hit.Names)
		hit.Keepers = slices.Concat(hit.Keepers, f.Keepers, obstacles)
	}
	return err
}

// obstacles are a bucket's locks, and its soft delete.
func (s *looseSearch) obstacles(ctx context.Context, place blob.Place) ([]retention.Keeper, error) {
	if place.IsLocal() || place.Scheme == "unreachable" {
		return nil, nil
	}
	histories, err := s.lake.storage.Histories(ctx, []blob.Place{place})
	return s.lake.storage.Obstacles(ctx, place, histories[place].Versions...), err
}

// finding has what keeps a file from the routine stages, apart from their waits.
func (s *looseSearch) finding(file *looseFile) (f retention.Finding) {
	add := func(other retention.Finding) {
		f.Names = append(f.Names, other.Names...)
		f.Keepers = append(f.Keepers, storekit.Filter(other.Keepers, func(k retention.Keeper) bool { return k.Kind != retention.ByRule })...)
	}
	for _, ref := range file.queued {
		add(s.rules.queued(ref))
	}
	switch {
	case len(file.queued) > 0:
	case file.stray != nil && s.rules.isOrphan(s.folders, *file.stray):
		add(s.rules.orphan(s.folders, *file.stray))
	case file.stray != nil:
		add(s.rules.unreferenced(file.place, 0, lifeOfOrphan(sweep.Written(*file.stray))))
		f.Keepers = append(f.Keepers, retention.Doubt("a file that the lake's writers did not leave, and that someone must delete by hand"))
	default:
		add(s.rules.unreferenced(file.place, 0, lifeOfOrphan(time.Time{})))
		f.Keepers = append(f.Keepers, s.rules.others.keepersOfOrphan(file.place)...)
		if s.rules.files[sweep.DigestOf(file.place)].needed() || s.rules.others.name(file.place) {
			f.Keepers = append(f.Keepers, retention.Doubt("an old version of a file that is still in use"))
		}
	}
	return f
}

// searchFolders visits the empty folders that have a person's value in their name, or in that of a folder in them.
func (s *looseSearch) searchFolders(ctx context.Context, visit func(blob.Tree, retention.Hit) error) error {
	empty, err := s.lake.emptyPartitions(ctx, s.run, nil)
	for _, tree := range empty {
		if err != nil {
			break
		}
		var hit retention.Hit
		hit, err = s.readFolder(tree)
		if err == nil && len(hit.By) > 0 {
			err = visit(tree, hit)
		}
	}
	return err
}

func (s *looseSearch) readFolder(tree blob.Tree) (hit retention.Hit, err error) {
	tables, _ := s.owners.of(&looseFile{place: blob.Place{Key: tree.Folder}})
	err = filepath.WalkDir(tree.Folder, func(folder string, _ fs.DirEntry, err error) error {
		for _, t := range tables {
			by := slices.Concat(hit.By, t.readPath(s.people.People, strings.TrimSuffix(folder, "/")+"/"))
			if len(by) > len(hit.By) {
				hit = s.traceHit(t, by, "the name of an empty folder")
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return hit, err
}
