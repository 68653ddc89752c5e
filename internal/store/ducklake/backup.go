package ducklake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Backup describes a copy of a lake.
type Backup struct {
	Path string `json:"path"`
	// Catalog is what to give --catalog, or to ATTACH after ducklake:.
	Catalog string `json:"catalog"`
	Files   int64  `json:"files"`
	Bytes   int64  `json:"bytes"`
}

// Backup copies the lake to a new folder in dir, which is absolute. It copies the catalog first, and then the
// files that this copy names, so writers need not stop. The folder gets its name only once it is whole.
func (l *Lake) Backup(ctx context.Context, dir string, now time.Time, dryRun bool) (Backup, error) {
	b := Backup{Path: filepath.Join(dir, now.UTC().Format("backup_20060102_150405"))}
	name, prefix := "catalog.ducklake", ""
	if l.catalog.Address.Dialect == sqldb.SQLite {
		name, prefix = "catalog.sqlite", "sqlite:"
	}
	b.Catalog = prefix + filepath.Join(b.Path, name)
	if err := errors.Join(l.storage.rootErr, l.catalog.CheckFormat()); err != nil {
		return b, err
	}
	target := blob.Place{Key: b.Path}
	if l.storage.root.Contains(target) || l.storage.root.Contains(l.storage.Canonical(target)) {
		return b, retention.Usagef("%s is inside the lake's data path, where DuckDB would take the copy for orphans", dir)
	}
	if _, err := os.Lstat(b.Path); !errors.Is(err, fs.ErrNotExist) {
		return b, fmt.Errorf("%s exists already", b.Path)
	}
	if dryRun {
		return b, l.catalog.EachFile(ctx, nil, func(f catalog.File) error {
			b.Files++
			b.Bytes += f.Size
			return nil
		})
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return b, err
	}
	partial, err := os.MkdirTemp(dir, ".partial-")
	if err != nil {
		return b, err
	}
	defer os.RemoveAll(partial)
	copied, err := l.catalog.CopyTo(ctx, filepath.Join(partial, name))
	if err != nil {
		return b, err
	}
	if err := errors.Join(l.copyFiles(ctx, copied, partial, &b), copied.Close()); err != nil {
		return b, err
	}
	return b, os.Rename(partial, b.Path)
}

func (l *Lake) copyFiles(ctx context.Context, copied *catalog.Catalog, partial string, b *Backup) error {
	type fileKey struct {
		kind catalog.FileKind
		id   int64
	}
	sources := map[fileKey]blob.Place{}
	err := copied.EachFile(ctx, nil, func(f catalog.File) (err error) {
		sources[fileKey{f.Kind, f.ID}], err = l.storage.locate(f.Path)
		return err
	})
	if err != nil {
		return err
	}
	if err := copied.Write(ctx, func(tx catalog.Tx) error { return tx.Rehome(ctx, b.Path+"/data/") }); err != nil {
		return err
	}
	data := blob.Place{Key: partial + "/data/"}
	if err := os.Mkdir(data.Key, 0o700); err != nil {
		return err
	}
	return copied.EachFile(ctx, nil, func(f catalog.File) error {
		from, to := sources[fileKey{f.Kind, f.ID}], data.At(filepath.Join(data.Key, f.Path.Text))
		if !f.Path.Relative || !data.Contains(to) {
			return fmt.Errorf("%s has a path that leads out of the copy", from)
		}
		err := l.storage.Copy(ctx, from, to)
		if errors.Is(err, fs.ErrExist) { // two tables share it
			return nil
		} else if err != nil {
			return fmt.Errorf("copy %s: %w", from, err)
		}
		b.Files++
		b.Bytes += f.Size
		return ctx.Err()
	})
}
