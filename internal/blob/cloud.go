package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"strings"

	gocloud "gocloud.dev/blob"
	_ "gocloud.dev/blob/azureblob" // azblob://
	_ "gocloud.dev/blob/gcsblob"   // gs://
	"gocloud.dev/gcerrors"
)

// cloud is a bucket behind gocloud, with each cloud's usual credentials.
type cloud struct {
	bucket *gocloud.Bucket
	root   Place
}

func openCloud(ctx context.Context, place Place, options Options) (Bucket, error) {
	if place.Scheme == "s3" {
		return openS3(ctx, place, options)
	}
	address := url.URL{Scheme: place.Scheme, Host: place.Bucket}
	if place.Account != "" {
		address.RawQuery = url.Values{"storage_account": {place.Account}}.Encode()
	}
	bucket, err := gocloud.OpenBucket(ctx, address.String())
	return cloud{bucket: bucket, root: place.Root()}, err
}

// wrapError adds the file's address to an error, and turns gocloud's codes into the errors of io/fs.
func (c cloud) wrapError(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case gcerrors.Code(err) == gcerrors.NotFound:
		err = fs.ErrNotExist
	case gcerrors.Code(err) == gcerrors.FailedPrecondition:
		err = fs.ErrExist
	}
	return fmt.Errorf("%s: %w", c.root.At(key), err)
}

func (c cloud) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		for listing := c.bucket.List(&gocloud.ListOptions{Prefix: prefix}); ; {
			object, err := listing.Next(ctx)
			switch {
			case err == io.EOF: //nolint:errorlint // a dropped connection wraps io.EOF too, and is not the end
				return
			case err != nil:
				yield(Object{}, c.wrapError(prefix, err))
				return
			case strings.HasSuffix(object.Key, "/"): // web consoles make such empty objects to show a folder
			case !yield(Object{Key: object.Key, Size: object.Size, Modified: object.ModTime.UTC()}, nil):
				return
			}
		}
	}
}

func (c cloud) Stat(ctx context.Context, key string) (Object, error) {
	attributes, err := c.bucket.Attributes(ctx, key)
	if err != nil {
		return Object{}, c.wrapError(key, err)
	}
	return Object{Key: key, Size: attributes.Size, Modified: attributes.ModTime.UTC()}, nil
}

func (c cloud) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	reader, err := c.bucket.NewReader(ctx, key, nil)
	if err != nil {
		return nil, c.wrapError(key, err)
	}
	return reader, nil
}

func (c cloud) Create(ctx context.Context, key string, content io.Reader) error {
	// Some S3 servers ignore the condition, so look first as well.
	if _, err := c.Stat(ctx, key); err == nil {
		return c.wrapError(key, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return c.wrapError(key, c.bucket.Upload(ctx, key, content, &gocloud.WriterOptions{ContentType: "application/octet-stream", IfNotExist: true}))
}

func (c cloud) Delete(ctx context.Context, keys []string) error {
	return deleteEach(keys, func(key string) error { return c.wrapError(key, c.bucket.Delete(ctx, key)) })
}

func (cloud) Versioned(context.Context) (bool, error) { return false, nil }

func (c cloud) Close() error { return c.bucket.Close() }
