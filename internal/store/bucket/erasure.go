package bucket

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/managed"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

func personalOf(given retention.Config) *retention.Personal {
	c, isBucket := given.(*Config)
	if !isBucket {
		return nil
	}
	return c.Personal.Personal()
}

func (s *store) erasure() stage {
	covered := func(ctx context.Context, run retention.Run, _ string, visit func(entry) error) error {
		return s.eachOf(ctx, run.Erasing, visit)
	}
	stored := func(ctx context.Context, keys []string, visit func(entry) error) error {
		var files []string
		for _, key := range keys {
			if !s.isLocalFolder(key) {
				files = append(files, key)
			} else if err := visitIfEmpty(ctx, key, visit); err != nil {
				return err
			}
		}
		return errors.Join(s.versionsAt(ctx, files, visit), s.uploadsAt(ctx, files, visit))
	}
	info := personal.StageInfo(len(s.Personal) > 0, "the objects of people whose erasure is requested, with all their versions")
	return stage{store: s, info: info, covered: covered, decide: decideErasure, stored: stored, remove: s.erase}
}

func (s *store) isSomeones(people retention.People, key string) bool {
	_, whose := s.Personal.Whose(people, s.nameOf(key))
	return len(whose.By) > 0
}

// eachOf visits all that is stored under the people's names, once.
func (s *store) eachOf(ctx context.Context, people retention.People, visit func(entry) error) error {
	theirs := func(e entry) error {
		if e.IsSoftDeleted && e.IsMarker || !s.isSomeones(people, e.Key) {
			return nil
		}
		return visit(e)
	}
	names, folders := s.Personal.Narrow(people)
	keys := storekit.Map(names, func(name string) string { return s.folder.Key + name })
	owns := s.ownership()
	err := s.versionsAt(ctx, storekit.Filter(keys, func(key string) bool { return owns(key) && s.mayBeFile(key) }), theirs)
	for _, folder := range folders {
		if err == nil {
			err = errors.Join(s.eachVersion(ctx, retention.StartingWith(folder), theirs), s.eachEmptyFolder(ctx, people, folder, visit))
		}
	}
	if err != nil {
		return err
	}
	return s.eachUpload(ctx, "", theirs)
}

// hit is all that is known of a person's entry. Both Find and the plan go by it.
func (v *survey) hit(ctx context.Context, people retention.People, e entry) (retention.Hit, error) {
	first, whose := v.Personal.Whose(people, v.nameOf(e.Key))
	hit := retention.Hit{Finding: v.describe(e), Whose: whose, Place: placeOf(first, e.isObject())}
	owners, err := v.owners(ctx, e)
	hit.Keepers = append(managed.Doubts(owners), v.minimums(e, hit.Times, false)...)
	if !e.isUpload {
		hit.Keepers = append(hit.Keepers, v.storage.Obstacles(ctx, v.folder.At(e.Key), e.Version)...)
	}
	return hit, err
}

func decideErasure(ctx context.Context, v *survey, _ string, e entry) (retention.Item, bool, error) {
	hit, err := v.hit(ctx, v.run.Erasing, e)
	item := v.itemOf(e)
	if v.maySoftDelete { // nothing is freed yet
		item.Bytes = nil
	}
	item, selected := personal.Decide(v.run, hit, item)
	return item, selected, err
}

// erase takes the old versions first, since Azure deletes no blob that has snapshots.
func (s *store) erase(ctx context.Context, run retention.Run, entries []entry) []error {
	outcomes := make([]error, len(entries))
	each := func(chosen func(entry) bool, remove func(context.Context, retention.Run, []entry) []error) {
		var at []int
		for i, e := range entries {
			if chosen(e) && outcomes[i] == nil {
				at = append(at, i)
			}
		}
		if at == nil {
			return
		}
		for n, outcome := range remove(ctx, run, storekit.Map(at, func(i int) entry { return entries[i] })) {
			// An object that left no version behind was removed by the step before.
			if !errors.Is(outcome, fs.ErrNotExist) {
				outcomes[at[n]] = outcome
			}
		}
	}
	isFolder := func(e entry) bool { return s.isLocalFolder(e.Key) }
	each(func(e entry) bool { return e.isUpload }, s.removeUploads)
	each(func(e entry) bool { return !e.isUpload && !e.isObject() && !isFolder(e) }, s.removeVersions)
	each(func(e entry) bool { return e.isObject() && !isFolder(e) }, s.removeObjects)
	each(func(e entry) bool { return e.isObject() && e.ID != "" }, s.removeVersions)
	each(func(entry) bool { return s.folder.IsLocal() }, s.removeFolders)
	return outcomes
}

// An empty folder such as uploads/u7/ still names its person, so in a directory it is an entry too.

func (s *store) isLocalFolder(key string) bool {
	return s.folder.IsLocal() && strings.HasSuffix(key, "/")
}

func visitIfEmpty(ctx context.Context, folder string, visit func(entry) error) error {
	tree, err := blob.EmptySearch{Enters: func(string) bool { return true }}.In(ctx, folder)
	if err != nil || !tree.IsEmpty {
		return err
	}
	return visit(entry{Version: blob.Version{Object: blob.Object{Key: folder}, IsMarker: true}})
}

// eachEmptyFolder visits the people's topmost folders, if they have no file.
func (s *store) eachEmptyFolder(ctx context.Context, people retention.People, under string, visit func(entry) error) error {
	top := s.folder.Key + under
	if !s.folder.IsLocal() || !s.ownership()(top) || s.isMissing(top) {
		return nil
	}
	return filepath.WalkDir(top, func(path string, found os.DirEntry, err error) error {
		folder := strings.TrimSuffix(path, "/") + "/"
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || !found.IsDir() || !s.isSomeones(people, folder):
			return err
		}
		if err := visitIfEmpty(ctx, folder, visit); err != nil {
			return err
		}
		return fs.SkipDir
	})
}

// removeFolders removes the people's folders that the entries were in, as far as they are empty.
func (s *store) removeFolders(_ context.Context, run retention.Run, entries []entry) []error {
	outcomes := make([]error, len(entries))
	seen := map[string]bool{}
	for i, e := range entries {
		top := ""
		for folder := s.folderOf(s.nameOf(e.Key)); folder != s.folder.Key && s.isSomeones(run.Erasing, folder); {
			top = folder
			folder = s.folderOf(strings.TrimSuffix(s.nameOf(folder), "/"))
		}
		if top != "" && !seen[top] {
			seen[top] = true
			_, outcomes[i] = blob.RemoveEmpty(top)
		}
	}
	return outcomes
}
