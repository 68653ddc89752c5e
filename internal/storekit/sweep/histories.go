package sweep

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Histories returns the files of which any bytes are left: current, old or soft-deleted.
func (s *Storage) Histories(ctx context.Context, places []blob.Place) (map[blob.Place]blob.History, error) {
	found := map[blob.Place]blob.History{}
	err := s.inEachBucket(ctx, places, func(root blob.Place, bucket blob.Bucket, keys []string) error {
		if !s.Versioning(ctx, root).MayHaveVersions() {
			files, err := bucket.Current(ctx, keys)
			for key, file := range files {
				found[root.At(key)] = blob.History{Key: key, Versions: []blob.Version{{Object: file, IsCurrent: true}}}
			}
			return err
		}
		histories, err := bucket.VersionsOf(ctx, keys)
		for key, history := range histories {
			if history.HasContent() {
				found[root.At(key)] = history
			}
		}
		return err
	})
	return found, err
}

// OldVersions are those of a history that have bytes, and that a read does not give.
func OldVersions(history blob.History) []blob.Version {
	return slices.DeleteFunc(slices.Clone(history.Versions), func(v blob.Version) bool { return v.IsCurrent || v.IsMarker })
}

// ListOld visits the files under a folder that have OldVersions, in the order of their keys.
func (s *Storage) ListOld(ctx context.Context, folder blob.Place, visit func(blob.History) error) error {
	if !s.Versioning(ctx, folder).MayHaveVersions() {
		return nil
	}
	bucket, err := s.Bucket(ctx, folder)
	if err != nil {
		return err
	}
	for history, err := range bucket.ListVersions(ctx, folder.Key) {
		if err != nil {
			return err
		}
		if len(OldVersions(history)) == 0 {
			continue
		}
		if err := visit(history); err != nil {
			return err
		}
	}
	return nil
}

// HasOld reports whether a folder has a file with OldVersions that matches. It lists no further than the first.
func (s *Storage) HasOld(ctx context.Context, folder blob.Place, matches func(key string) bool) (bool, error) {
	return storekit.EndedEarly(s.ListOld(ctx, folder, func(history blob.History) error {
		if matches(history.Key) {
			return retention.ErrEnough
		}
		return nil
	}))
}

// Obstacles has what the bucket does to keep some versions of a file from being deleted, and a doubt where it does not tell.
func (s *Storage) Obstacles(ctx context.Context, place blob.Place, versions ...blob.Version) []retention.Keeper {
	keepers, isSure := s.obstacles(ctx, place, versions)
	if !isSure {
		keepers = append(keepers, retention.Doubt("bucket "+place.Bucket+", which does not tell whether the file is locked"))
	}
	return keepers
}

// Locks is Obstacles without the doubt, for a caller that may as well try: the bucket enforces its own locks.
func (s *Storage) Locks(ctx context.Context, place blob.Place, versions ...blob.Version) []retention.Keeper {
	keepers, _ := s.obstacles(ctx, place, versions)
	return keepers
}

func (s *Storage) obstacles(ctx context.Context, place blob.Place, versions []blob.Version) (keepers []retention.Keeper, isSure bool) {
	isSure = true
	for _, version := range versions {
		if version.IsSoftDeleted {
			keepers = storekit.Union(keepers, retention.Doubt("soft delete in bucket "+place.Bucket).Till(version.PurgedAt))
			continue
		}
		lock, err := s.lockOf(ctx, place, version)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			isSure = false
		case lock.IsHeld:
			keepers = storekit.Union(keepers, retention.Doubt("a legal hold of bucket "+place.Bucket+"'s own"))
		case !lock.Until.IsZero():
			keepers = storekit.Union(keepers, retention.Doubt("Object Lock in bucket "+place.Bucket).Till(lock.Until))
		}
	}
	return keepers, isSure
}

func (s *Storage) lockOf(ctx context.Context, place blob.Place, version blob.Version) (blob.Lock, error) {
	if !s.Versioning(ctx, place).MayLock() {
		return blob.Lock{}, nil
	}
	bucket, err := s.Bucket(ctx, place)
	if err != nil {
		return blob.Lock{}, err
	}
	return bucket.LockOf(ctx, version)
}

// Erase deletes files with all their versions. What the bucket protects stays, and is no error: Histories shows it, and Obstacles says why.
func (s *Storage) Erase(ctx context.Context, places []blob.Place) error {
	return s.inEachBucket(ctx, places, func(root blob.Place, bucket blob.Bucket, keys []string) error {
		if !s.Versioning(ctx, root).MayHaveVersions() {
			return bucket.Delete(ctx, keys)
		}
		histories, err := bucket.VersionsOf(ctx, keys)
		if err != nil {
			return err
		}
		// Old versions go first, since Azure does not delete a blob that has snapshots.
		if err := deleteVersions(ctx, bucket, histories); err != nil {
			return err
		}
		var files []blob.Object
		for _, history := range histories {
			if current, isThere := history.Current(); isThere {
				files = append(files, current.Object)
			}
		}
		if err := failures(bucket.DeleteUnchanged(ctx, files)); err != nil {
			return err
		}
		histories, err = bucket.VersionsOf(ctx, slices.Collect(maps.Keys(histories)))
		if err != nil {
			return err
		}
		return deleteVersions(ctx, bucket, histories)
	})
}

// DeleteOld deletes old versions as they were listed, with their delete markers. What is locked stays, and is no error.
func (s *Storage) DeleteOld(ctx context.Context, files []Old) error {
	places := storekit.Map(files, func(old Old) blob.Place { return old.Place })
	return s.inEachBucket(ctx, places, func(root blob.Place, bucket blob.Bucket, _ []string) error {
		histories := map[string]blob.History{}
		for _, old := range files {
			if old.Place.Root() == root {
				histories[old.Place.Key] = old.History
			}
		}
		return deleteVersions(ctx, bucket, histories)
	})
}

// deleteVersions deletes all but the current files and what is soft-deleted.
func deleteVersions(ctx context.Context, bucket blob.Bucket, histories map[string]blob.History) error {
	var versions []blob.Version
	for _, key := range slices.Sorted(maps.Keys(histories)) {
		for _, version := range histories[key].Versions {
			if !version.IsSoftDeleted && (version.IsMarker || !version.IsCurrent) {
				versions = append(versions, version)
			}
		}
	}
	if len(versions) == 0 {
		return nil
	}
	return failures(bucket.DeleteVersions(ctx, versions))
}

// failures leaves out what is locked or has changed. That stays, and the next look shows it.
func failures(outcomes []error) error {
	return blob.Failure(slices.DeleteFunc(outcomes, func(err error) bool {
		return errors.Is(err, blob.ErrLocked) || errors.Is(err, blob.ErrChanged)
	}))
}

// Erase deletes a batch's files with all their versions.
func (f Files) Erase(ctx context.Context, batch retention.Batch) error {
	return f.Storage.Erase(ctx, f.Places(batch))
}

// LookAtVersions returns the items of whose files any bytes are left.
func (f Files) LookAtVersions(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	found, err := f.Storage.Histories(ctx, f.Places(batch))
	if err != nil {
		return batch, err
	}
	return batch.Keep(func(item retention.Item) bool {
		_, isThere := found[f.Locate(item.ID)]
		return isThere
	}), nil
}
