package blob

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// local is the file system, with absolute paths as keys. gocloud's fileblob
// would not do: it escapes names, writes side files and skips what it cannot read.
type local struct{}

// List fails with fs.ErrNotExist when the folder itself is missing.
func (local) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		if _, err := walk(ctx, prefix, yield); err != nil {
			yield(Object{}, err)
		}
	}
}

func walk(ctx context.Context, folder string, yield func(Object, error) bool) (more bool, err error) {
	entries, err := os.ReadDir(folder)
	if err = errors.Join(err, ctx.Err()); err != nil {
		return false, err
	}
	name := func(entry fs.DirEntry) string {
		if entry.IsDir() {
			return entry.Name() + "/"
		}
		return entry.Name()
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(name(a), name(b)) })
	for _, entry := range entries {
		more = true
		switch key := folder + name(entry); {
		case entry.IsDir():
			more, err = walk(ctx, key, yield)
		case entry.Type().IsRegular():
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				more = yield(localObject(key, info), nil)
			}
		}
		if errors.Is(err, fs.ErrNotExist) { // removed since its folder was read
			err = nil
			continue
		}
		if err != nil || !more {
			return false, err
		}
	}
	return true, nil
}

func localObject(key string, info fs.FileInfo) Object {
	return Object{Key: key, Size: info.Size(), Modified: info.ModTime().UTC()}
}

func (local) Stat(_ context.Context, key string) (Object, error) {
	info, err := os.Lstat(key)
	if err != nil {
		return Object{}, err
	}
	return localObject(key, info), nil
}

func (local) Read(_ context.Context, key string) (io.ReadCloser, error) { return os.Open(key) }

func (local) Create(_ context.Context, key string, content io.Reader) error {
	folder := filepath.Dir(key)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	partial, err := os.CreateTemp(folder, ".partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	_, err = io.Copy(partial, content)
	if err = errors.Join(err, partial.Sync(), partial.Close()); err != nil {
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

func (local) Delete(_ context.Context, keys []string) error { return deleteEach(keys, os.Remove) }

func (local) Versioned(context.Context) (bool, error) { return false, nil }

func (local) Close() error { return nil }
