package blob

import (
	"context"
	"io/fs"
	"iter"
	"slices"
	"time"
)

// Uploads is the part of a Bucket that sees S3's unfinished multipart uploads. Other storage has none to list.
type Uploads interface {
	// ListUploads yields the uploads under a prefix, in no promised order.
	ListUploads(ctx context.Context, prefix string) iter.Seq2[Upload, error]
	AbortUploads(ctx context.Context, uploads []Upload) []error
}

// Upload is a write that was begun and not finished. Its parts are stored, though no listing of files shows them.
type Upload struct {
	Key, ID string
	Started time.Time
}

func (c *cloud) ListUploads(ctx context.Context, prefix string) iter.Seq2[Upload, error] {
	return watchList(ctx, c, query{prefix: prefix}, func(ctx context.Context, q query) iter.Seq2[Upload, error] {
		return c.provider.ListUploads(ctx, q.prefix)
	})
}

func (c *cloud) AbortUploads(ctx context.Context, uploads []Upload) []error {
	return watchRemovals(ctx, c, uploads, func(upload Upload) string { return upload.Key }, c.provider.AbortUploads)
}

type withoutUploads struct{}

func (withoutUploads) ListUploads(context.Context, string) iter.Seq2[Upload, error] {
	return func(func(Upload, error) bool) {}
}

func (withoutUploads) AbortUploads(_ context.Context, uploads []Upload) []error {
	return slices.Repeat([]error{fs.ErrNotExist}, len(uploads))
}
