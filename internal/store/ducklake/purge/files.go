package purge

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// Storage finds the catalog's paths. It need not be safe for concurrent use.
type Storage interface {
	Locate(catalog.Path) (blob.Place, error)
	Bucket(context.Context, blob.Place) (blob.Bucket, error)
}

func (t *Table) locate(ctx context.Context, path catalog.Path) (blob.Place, blob.Bucket, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	place, err := t.storage.Locate(path)
	if err != nil {
		return place, nil, err
	}
	bucket, err := t.storage.Bucket(ctx, place)
	return place, bucket, err
}

// fetch opens a local file, and copies one in a bucket to a scratch file.
func (t *Table) fetch(ctx context.Context, path catalog.Path) (*os.File, error) {
	place, bucket, err := t.locate(ctx, path)
	if err != nil {
		return nil, err
	}
	if place.IsLocal() {
		return os.Open(place.Key)
	}
	stored, err := bucket.Read(ctx, place.Key)
	if err != nil {
		return nil, err
	}
	return download(stored)
}

// download copies a file to a scratch file, and closes it.
func download(stored io.ReadCloser) (*os.File, error) {
	defer stored.Close()
	file, err := spill.NamelessFile()
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(file, stored)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// content is a file's bytes, and must be closed.
type content struct {
	io.ReaderAt
	io.Closer
	size int64
}

type fetcher func(context.Context, catalog.Readable) (content, error)

func (t *Table) fetchWhole(ctx context.Context, f catalog.Readable) (content, error) {
	file, err := t.fetch(ctx, f.Path)
	if err != nil {
		return content{}, err
	}
	info, err := file.Stat()
	if err != nil {
		return content{}, errors.Join(err, file.Close())
	}
	return content{ReaderAt: file, Closer: file, size: info.Size()}, nil
}

// openFile is a Parquet file that must be closed.
type openFile struct {
	*parquetfile.File
	io.Closer
}

func open(ctx context.Context, fetch fetcher, f catalog.Readable) (_ *openFile, err error) {
	var key []byte
	if f.Key != "" {
		key, err = base64.StdEncoding.DecodeString(f.Key.Reveal())
		if err != nil {
			return nil, errors.New("its encryption key is not in base64")
		}
	}
	file, err := fetch(ctx, f)
	if err != nil {
		return nil, err
	}
	opened, err := parquetfile.Open(file, file.size, key)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &openFile{opened, file}, nil
}

// keySize is that of DuckLake's own keys.
const keySize = 16

// write makes a new file in a folder under the table's, and reads it back. like is the data file that it takes after.
func (t *Table) write(ctx context.Context, like catalog.Readable, folder, suffix string, from *parquetfile.File, edit parquetfile.Edit) (catalog.NewFile, *parquetfile.Written, error) {
	f := catalog.NewFile{Path: folder + "ducklake-" + uuid.Must(uuid.NewV7()).String() + suffix + ".parquet"}
	var key []byte
	if like.Key != "" {
		key = make([]byte, keySize)
		_, _ = rand.Read(key) // it never fails
		f.Key = config.Secret(base64.StdEncoding.EncodeToString(key))
	}
	var written *parquetfile.Written
	fill := func(to io.Writer) (err error) {
		written, err = from.Rewrite(ctx, to, key, edit)
		return err
	}
	err := t.create(ctx, t.pathOf(f), like.Path, fill, func() error { return t.readBack(ctx, f, written) })
	if err != nil {
		return f, nil, errors.Join(err, t.discard(ctx, f))
	}
	f.Rows, f.Size, f.FooterSize = written.Rows, written.Size, written.FooterSize
	return f, written, nil
}

func (t *Table) pathOf(f catalog.NewFile) catalog.Path {
	return t.Table.Dir.Join(catalog.Path{Text: f.Path, Relative: true})
}

func (t *Table) readBack(ctx context.Context, f catalog.NewFile, written *parquetfile.Written) error {
	stored, err := open(ctx, t.fetchWhole, catalog.Readable{Path: t.pathOf(f), Key: f.Key})
	if err == nil {
		err = errors.Join(written.Verify(stored.File), stored.Close())
	}
	if err != nil {
		return fmt.Errorf("read the new file back: %w", err)
	}
	return nil
}

// create calls check once the file can be read.
func (t *Table) create(ctx context.Context, path, like catalog.Path, fill func(io.Writer) error, check func() error) error {
	place, bucket, err := t.locate(ctx, path)
	if err != nil {
		return err
	}
	if place.IsLocal() {
		model, _, err := t.locate(ctx, like)
		if err != nil {
			return err
		}
		return createLocal(place.Key, model, fill, check)
	}
	file, err := spill.NamelessFile()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := bucket.Create(ctx, place.Key, file); err != nil {
		return err
	}
	return check()
}

// createLocal writes under the final name, so that what a kill leaves is an orphan that the sweep knows.
func createLocal(path string, model blob.Place, fill func(io.Writer) error, check func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if model.IsLocal() {
		err = readLike(file, model.Key)
	}
	if err == nil {
		err = fill(file)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	// The check reads the system's cache either way, so it need not wait for the disk.
	var both errgroup.Group
	both.Go(check)
	both.Go(func() error { return errors.Join(file.Sync(), file.Close(), syncFolder(filepath.Dir(path))) })
	return both.Wait()
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// readLike lets the same users read the new file as the old one.
// A lake's writers never change a file, so it does no harm if keeptil's user stays its owner.
func readLike(file *os.File, model string) error {
	err := blob.CopyAccess(file, model)
	if errors.Is(err, blob.ErrOwnerRefused) {
		return nil
	}
	return err
}

// discard removes new files that the catalog is sure not to name. It does so even after the run has been stopped.
func (t *Table) discard(ctx context.Context, files ...catalog.NewFile) (err error) {
	ctx = context.WithoutCancel(ctx)
	for _, f := range files {
		place, bucket, locateErr := t.locate(ctx, t.pathOf(f))
		if locateErr == nil {
			locateErr = sweep.OnBucket(place, bucket, blob.Options{}).Discard(ctx, place)
		}
		err = errors.Join(err, locateErr)
	}
	return err
}
