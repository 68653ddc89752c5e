package ducklake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// looseFile is one that no snapshot has: a queued file, an orphan, or what a bucket keeps of a deleted one.
type looseFile struct {
	place blob.Place
	// queued has its rows in the deletion queue, and stray is set for a file that the catalog does not name.
	queued []reference
	stray  *blob.Object
	// versions are those that are no longer current.
	versions []blob.Version
}

// looseFiles gathers them by place.
type looseFiles map[blob.Place]*looseFile

func (files looseFiles) at(place blob.Place) *looseFile {
	if files[place] == nil {
		files[place] = &looseFile{place: place}
	}
	return files[place]
}

func (files looseFiles) addQueued(ref reference) {
	f := files.at(ref.place)
	f.queued = append(f.queued, ref)
}

func (files looseFiles) addVersions(place blob.Place, history blob.History) {
	old := sweep.OldVersions(history)
	if len(old) > 0 {
		files.at(place).versions = old
	}
}

func (files looseFiles) inOrder() []*looseFile {
	byAddress := map[string]*looseFile{}
	for place, f := range files {
		byAddress[place.String()] = f
	}
	return storekit.Map(slices.Sorted(maps.Keys(byAddress)), func(address string) *looseFile { return byAddress[address] })
}

// looseOwners tells which of the tables with people a loose file can be of.
type looseOwners struct {
	tables  personalTables
	history history
	folders owners
	// namesakes has, for each table that the policy names, those in the catalog that stand for it. A forgotten table has no columns of its own.
	namesakes map[int64]personalTables
}

func (l *Lake) newLooseOwners(tables personalTables, h history) looseOwners {
	all := h.withForgotten(h.tables)
	o := looseOwners{tables: tables, history: h, folders: l.newOwners(retention.Holds{}, all, nil), namesakes: map[int64]personalTables{}}
	for id, names := range all.Histories() {
		_, isInCatalog := h.ends[id]
		o.namesakes[id] = storekit.Filter(tables, func(t *personalTable) bool {
			return t.id() == id || !isInCatalog && slices.ContainsFunc(t.entries, func(e PersonalEntry) bool { return e.isOn(names) })
		})
	}
	return o
}

// of lists the newest first. Unless isSure is set, the file can also be another table's, in which the same column means something else.
func (o looseOwners) of(f *looseFile) (tables personalTables, isSure bool) {
	ids, _ := o.folders.around(f.place)
	known := storekit.Map(f.queued, func(ref reference) int64 { return o.history.files[ref.id].Table })
	switch {
	case len(known) > 0 && !slices.Contains(known, 0):
		ids = known
	case len(known) > 0 && !byDuckLake(f.place.Key) && len(ids) == 0: // any table can add a file from anywhere
		return o.tables, false
	}
	isSure = true
	for _, id := range slices.Backward(slices.Sorted(slices.Values(ids))) {
		tables = append(tables, o.namesakes[id]...)
		isSure = isSure && len(o.namesakes[id]) > 0
	}
	return tables, isSure
}

// contents are the file's versions, with nil for the current one.
func (f *looseFile) contents() (versions []*blob.Version) {
	if len(f.queued) > 0 || f.stray != nil && f.stray.Size > 0 {
		versions = append(versions, nil)
	}
	for i, version := range f.versions {
		if version.Size > 0 {
			versions = append(versions, &f.versions[i])
		}
	}
	return versions
}

// hasRows is false for a delete file, and for whatever else lies in a table's folder.
func (f *looseFile) hasRows() bool {
	return !isDeleteFile(f.place.Key) && (len(f.queued) > 0 || path.Ext(f.place.Key) == ".parquet")
}

// eachWithRows opens the file as each table would read it, and visits the first reading of each version that has rows of the people.
func (f *looseFile) eachWithRows(ctx context.Context, tables personalTables, people sought, visit func(*personalTable, *purge.Source, *roaring64.Bitmap) error) error {
	if !f.hasRows() {
		return nil
	}
	for _, version := range f.contents() {
		if len(tables) > 0 && version != nil && version.IsSoftDeleted {
			return errors.New("the bucket's soft delete keeps it until " + retention.FormatTime(version.PurgedAt))
		}
		for _, t := range tables {
			source := t.byNames.Loose(f.place, version)
			positions, err := t.positionsIn(ctx, source, people)
			isFound := err == nil && !positions.IsEmpty()
			if isFound {
				err = visit(t, source, positions)
			}
			source.Close()
			if err != nil && !hasNothingToRead(err) {
				return err
			}
			if isFound {
				break
			}
		}
	}
	return nil
}

// hasNothingToRead is also true of an encrypted file, whose key left the catalog with it.
func hasNothingToRead(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, parquetfile.ErrNoKey)
}

// dataPaths gives, for a delete file of a partitioned table, the address that it has of its data file.
func (f *looseFile) dataPaths(ctx context.Context, t *personalTable) (paths []string, err error) {
	if !isDeleteFile(f.place.Key) || path.Ext(f.place.Key) != ".parquet" || len(t.Partitions)+len(t.Mappings) == 0 {
		return nil, nil
	}
	for _, version := range f.contents() {
		source := t.byNames.Loose(f.place, version)
		dataPath, err := source.DataPath(ctx)
		source.Close()
		if err != nil && !hasNothingToRead(err) {
			return nil, err
		}
		paths = append(paths, dataPath)
	}
	return paths, nil
}

// readQueue adds the files in the deletion queue that storage may have.
func (inv *inventory) readQueue(ctx context.Context, tx catalog.Tx, into looseFiles) error {
	return tx.EachQueued(ctx, func(q catalog.Queued) error {
		into.addQueued(inv.queuedReference(q))
		return nil
	})
}

// listStorage verifies the data path, and has every file there that the catalog does not name.
func (l *Lake) listStorage(ctx context.Context, run retention.Run) (*inventory, error) {
	inv, err := l.newInventory(ctx, run.Now, nil)
	if err != nil {
		return nil, err
	}
	inv.keepsStrays = true
	if err := inv.verify(ctx, run.Now); err != nil {
		return nil, err
	}
	return inv, inv.readOthers(ctx, run)
}

// listLoose has all the loose files.
func (inv *inventory) listLoose(ctx context.Context) (looseFiles, error) {
	files := looseFiles{}
	root := inv.storage.root
	for i, stray := range inv.strays {
		inv.addStray(files, &inv.strays[i], root.At(stray.Key))
	}
	err := inv.catalog.Read(ctx, func(tx catalog.Tx) error { return inv.readQueue(ctx, tx, files) })
	if err != nil {
		return nil, err
	}
	for _, folder := range append([]blob.Place{root}, inv.owned...) {
		err := inv.storage.ListOld(ctx, folder, func(history blob.History) error {
			files.addVersions(folder.At(history.Key), history)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("list the old versions in %s: %w", folder, err)
		}
	}
	return files, nil
}

// addStray leaves out a file that has been committed since the listing, in this lake or in another.
func (inv *inventory) addStray(files looseFiles, stray *blob.Object, place blob.Place) {
	if !inv.files[sweep.DigestOf(place)].needed() && !inv.others.name(place) {
		files.at(place).stray = stray
	}
}
