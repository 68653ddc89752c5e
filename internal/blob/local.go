package blob

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// local is the file system, with absolute paths as keys. gocloud's fileblob
// would not do: it escapes names, writes side files and skips what it cannot read.
type local struct{}

func (local) Stat(_ context.Context, key string) (Object, error) {
	info, err := os.Lstat(key)
	if err != nil {
		return Object{}, err
	}
	return Object{Key: key, Size: info.Size(), Modified: info.ModTime().UTC()}, nil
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

func (local) Delete(_ context.Context, keys []string) error { return deleteEach(keys, os.Remove) }

func (local) Versioned(context.Context) (bool, error) { return false, nil }

func (local) Close() error { return nil }
