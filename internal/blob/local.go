package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// local is the file system, with absolute paths as keys.
type local struct{ withoutUploads }

func (local) Stat(_ context.Context, key string) (Object, error) {
	return statAt(unix.AT_FDCWD, key, key)
}

func (local) Read(_ context.Context, key string) (io.ReadCloser, error) { return os.Open(key) }

func (local) ReadRange(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := checkRange(offset, length); err != nil {
		return nil, err
	}
	file, err := os.Open(key)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

// PartialName starts the name that a file has, in its own folder, while it is being written. A kill leaves it under that name.
func PartialName(key string) string {
	return fmt.Sprintf(".partial-%010d", crc32.ChecksumIEEE([]byte(filepath.Base(key))))
}

func (local) Create(_ context.Context, key string, content io.Reader) error {
	folder := filepath.Dir(key)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	partial, err := os.CreateTemp(folder, PartialName(key)+"*")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, content)
	err = errors.Join(err, partial.Sync(), partial.Close())
	if err != nil {
		return err
	}
	// Unlike a rename, a link never replaces.
	if err := os.Link(partial.Name(), key); err != nil {
		return err
	}
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (local) Delete(_ context.Context, keys []string) error {
	return Failure(removeEach(keys, os.Remove))
}

func (l local) DeleteUnchanged(ctx context.Context, objects []Object) []error {
	return removeEach(objects, func(listed Object) error {
		now, err := l.Stat(ctx, listed.Key)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
		if !now.isStill(listed) {
			return fmt.Errorf("%s: %w", listed.Key, ErrChanged)
		}
		return os.Remove(listed.Key)
	})
}

func (l local) ListVersions(ctx context.Context, prefix string) iter.Seq2[History, error] {
	return func(yield func(History, error) bool) {
		for file, err := range l.List(ctx, prefix) {
			if !yield(onlyVersion(file), err) {
				return
			}
		}
	}
}

func (l local) VersionsOf(ctx context.Context, keys []string) (map[string]History, error) {
	return onlyVersionsOf(ctx, l, keys)
}

// DeleteVersions deletes nothing, since every file in a directory is current.
func (l local) DeleteVersions(ctx context.Context, versions []Version) []error {
	return removeEach(versions, func(version Version) error {
		_, err := l.Stat(ctx, version.Key)
		return cmp.Or(err, fmt.Errorf("%s: %w", version.Key, ErrChanged))
	})
}

func (local) LockOf(context.Context, Version) (Lock, error)      { return Lock{}, nil }
func (local) Versioning(context.Context) (Versioning, error)     { return VersioningOff, nil }
func (local) SoftDelete(context.Context) (time.Duration, error)  { return 0, nil }
func (local) Locking(context.Context) (Locking, error)           { return Locking{}, nil }
func (local) Lifecycle(context.Context) ([]LifecycleRule, error) { return nil, nil }
func (local) Now(context.Context, string) (time.Time, error)     { return time.Time{}, nil }
func (local) Close() error                                       { return nil }

func (l local) ReadVersion(ctx context.Context, version Version) (io.ReadCloser, error) {
	return l.Read(ctx, version.Key)
}
