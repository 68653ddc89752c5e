package blob

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"time"

	gocloud "gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob" // azblob://
	_ "gocloud.dev/blob/gcsblob"   // gs://
	"gocloud.dev/gcerrors"
)

// portable is GCS or Azure behind gocloud, which knows nothing of versions.
type portable struct {
	withoutUploads
	bucket *gocloud.Bucket
}

func openPortable(ctx context.Context, place Place) (portable, error) {
	address := url.URL{Scheme: place.Scheme, Host: place.Bucket}
	if place.Account != "" {
		address.RawQuery = url.Values{"storage_account": {place.Account}}.Encode()
	}
	bucket, err := gocloud.OpenBucket(ctx, address.String())
	return portable{bucket: bucket}, err
}

func portableError(err error) error {
	switch gcerrors.Code(err) {
	case gcerrors.NotFound:
		return fs.ErrNotExist
	case gcerrors.FailedPrecondition:
		return fs.ErrExist
	}
	return err
}

func (portable) traits() traits { return traits{} }

func (p portable) files(ctx context.Context, q query) iter.Seq2[Object, error] {
	token := gocloud.FirstPageToken
	return paged(func() (page []Object, hasMore bool, err error) {
		var listed []*gocloud.ListObject
		listed, token, err = p.bucket.ListPage(ctx, token, int(q.pageSize()), &gocloud.ListOptions{Prefix: q.prefix, Delimiter: q.delimiter()})
		for _, object := range listed {
			page = append(page, Object{Key: object.Key, Size: object.Size, Modified: object.ModTime.UTC()})
		}
		return page, len(token) > 0, err
	})
}

func (portable) versions(context.Context, query) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) { yield(Version{}, errors.ErrUnsupported) }
}

func (p portable) stat(ctx context.Context, key string) (Object, error) {
	attributes, err := p.bucket.Attributes(ctx, key)
	if err != nil {
		return Object{}, portableError(err)
	}
	return Object{Key: key, Size: attributes.Size, Modified: attributes.ModTime.UTC()}, nil
}

func (p portable) read(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if length == 0 {
		length = -1
	}
	reader, err := p.bucket.NewRangeReader(ctx, key, offset, length, nil)
	return reader, portableError(err)
}

func (p portable) create(ctx context.Context, key string, content io.Reader) error {
	return portableError(p.bucket.Upload(ctx, key, content, &gocloud.WriterOptions{ContentType: binaryType, IfNotExist: true}))
}

func (p portable) remove(ctx context.Context, targets []target) []error {
	return removeEach(targets, func(t target) error { return portableError(p.bucket.Delete(ctx, t.key)) })
}

func (portable) lockOf(context.Context, Version) (Lock, error)     { return Lock{}, errors.ErrUnsupported }
func (portable) Versioning(context.Context) (Versioning, error)    { return "", errors.ErrUnsupported }
func (portable) SoftDelete(context.Context) (time.Duration, error) { return 0, errors.ErrUnsupported }
func (portable) Locking(context.Context) (Locking, error)          { return Locking{}, errors.ErrUnsupported }
func (portable) Lifecycle(context.Context) ([]LifecycleRule, error) {
	return nil, errors.ErrUnsupported
}
