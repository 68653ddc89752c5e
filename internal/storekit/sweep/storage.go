// Package sweep is the storage side of deleting the files that nothing refers to any more: it lists them,
// looks at them, deletes them, and tells whether a delete frees their bytes. What refers to a file is for each kind to know.
package sweep

import (
	"context"
	"errors"
	"io/fs"
	"iter"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Storage reaches files in directories and buckets, and opens each bucket once. It is not safe for concurrent use.
type Storage struct {
	Options blob.Options
	// VersionsSetting is the key of Options.Versions.OlderThan, where that is not the usual one.
	VersionsSetting string

	buckets    map[blob.Place]blob.Bucket
	versioning map[blob.Place]Versioning
	// folders has local folders with their links resolved.
	folders map[string]string
}

// OnBucket is for a bucket that the caller has opened, and will close.
func OnBucket(place blob.Place, bucket blob.Bucket, options blob.Options) *Storage {
	return &Storage{Options: options, buckets: map[blob.Place]blob.Bucket{place.Root(): bucket}}
}

// Bucket returns the bucket that a place is in. It stays open until Close.
func (s *Storage) Bucket(ctx context.Context, place blob.Place) (blob.Bucket, error) {
	if bucket, open := s.buckets[place.Root()]; open {
		return bucket, nil
	}
	bucket, err := blob.Open(ctx, place, s.Options)
	if err != nil {
		return nil, err
	}
	if s.buckets == nil {
		s.buckets = map[blob.Place]blob.Bucket{}
	}
	s.buckets[place.Root()] = bucket
	return bucket, nil
}

// Close closes the buckets.
func (s *Storage) Close() (err error) {
	for _, bucket := range s.buckets {
		err = errors.Join(err, bucket.Close())
	}
	s.buckets = nil
	s.versioning = nil
	return err
}

// Detail says what a listing must tell of each file.
type Detail bool

// In a local folder, a listing of keys alone saves a system call for each file.
const (
	KeysOnly      Detail = false
	SizesAndTimes Detail = true
)

// List visits the files under a folder, in the order of their keys, and reports whether the folder exists.
//
// List before you read the references. A file that is committed in between then counts as referred to.
// The other way round it would be listed, and look unused.
func (s *Storage) List(ctx context.Context, folder blob.Place, detail Detail, visit func(blob.Object) error) (exists bool, err error) {
	bucket, err := s.Bucket(ctx, folder)
	if err != nil {
		return false, err
	}
	var files iter.Seq2[blob.Object, error]
	if detail == KeysOnly {
		files = blob.Keys(ctx, bucket, folder.Key)
	} else {
		files = bucket.List(ctx, folder.Key)
	}
	for file, err := range files {
		// Once a file has been listed, a folder that is missing means a listing that was cut short.
		if errors.Is(err, fs.ErrNotExist) && !exists {
			return false, nil
		}
		if err != nil {
			return exists, err
		}
		exists = true
		if err := visit(file); err != nil {
			return true, err
		}
	}
	return true, nil
}

// HasAny reports whether a folder has a file that matches. It lists no further than the first.
func (s *Storage) HasAny(ctx context.Context, folder blob.Place, matches func(blob.Object) bool) (bool, error) {
	_, err := s.List(ctx, folder, KeysOnly, func(file blob.Object) error {
		if matches(file) {
			return retention.ErrEnough
		}
		return nil
	})
	return storekit.EndedEarly(err)
}

// Stat returns those of the places that exist.
func (s *Storage) Stat(ctx context.Context, places []blob.Place) (map[blob.Place]blob.Object, error) {
	found := map[blob.Place]blob.Object{}
	err := s.inEachBucket(ctx, places, func(root blob.Place, bucket blob.Bucket, keys []string) error {
		files, err := blob.StatAll(ctx, bucket, keys)
		for key, file := range files {
			found[root.At(key)] = file
		}
		return err
	})
	return found, err
}

// Copy writes a file that does not exist yet, and fails with fs.ErrExist otherwise.
func (s *Storage) Copy(ctx context.Context, from, to blob.Place) error {
	source, err := s.Bucket(ctx, from)
	if err != nil {
		return err
	}
	target, err := s.Bucket(ctx, to)
	if err != nil {
		return err
	}
	content, err := source.Read(ctx, from.Key)
	if err != nil {
		return err
	}
	defer content.Close()
	return target.Create(ctx, to.Key, content)
}

// Delete deletes files. One that is already gone is no error.
func (s *Storage) Delete(ctx context.Context, places []blob.Place) error {
	return s.inEachBucket(ctx, places, func(_ blob.Place, bucket blob.Bucket, keys []string) error {
		return bucket.Delete(ctx, keys)
	})
}

// Discard deletes files that only keeptil had a use for, and so leaves no version of them to undo that with.
// A version that the user may not delete is no error: it stays, and counts like any other.
func (s *Storage) Discard(ctx context.Context, places ...blob.Place) error {
	if err := s.Delete(ctx, places); err != nil {
		return err
	}
	_ = s.Erase(ctx, places)
	return nil
}

func (s *Storage) inEachBucket(ctx context.Context, places []blob.Place, work func(root blob.Place, bucket blob.Bucket, keys []string) error) error {
	keys := map[blob.Place][]string{}
	for _, place := range places {
		keys[place.Root()] = append(keys[place.Root()], place.Key)
	}
	for root := range keys {
		bucket, err := s.Bucket(ctx, root)
		if err != nil {
			return err
		}
		if err := work(root, bucket, keys[root]); err != nil {
			return err
		}
	}
	return nil
}
