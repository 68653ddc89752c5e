package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/keeptil/keeptil/internal/stall"
)

// watched ends a call to a cloud that has stopped answering, for which the SDKs would wait for ever.
// The time that the caller takes over a listing or a file does not count.
type watched struct {
	Bucket
	root Place
}

// nameStalled adds the bucket to the error of a call that got no answer.
func (b watched) nameStalled(err error) error {
	if errors.Is(err, stall.Err) {
		return fmt.Errorf("%s: %w", b.root, err)
	}
	return err
}

func (b watched) call(ctx context.Context, work func(context.Context, *stall.Watch) error) error {
	ctx, watch := stall.NewWatch(ctx, stall.Limit())
	defer watch.Close()
	watch.Begin()
	return b.nameStalled(watch.End(work(ctx, watch)))
}

func (b watched) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		err := b.call(ctx, func(ctx context.Context, watch *stall.Watch) error {
			for object, err := range b.Bucket.List(ctx, prefix) {
				if err != nil || !unwatched(watch, func() bool { return yield(object, nil) }) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(Object{}, err)
		}
	}
}

// unwatched stops the watch while the caller's own work runs, since that is not time spent waiting for the cloud.
func unwatched[T any](watch *stall.Watch, work func() T) T {
	_ = watch.End(nil) // with nil, End returns nil
	defer watch.Begin()
	return work()
}

func (b watched) Stat(ctx context.Context, key string) (object Object, err error) {
	err = b.call(ctx, func(ctx context.Context, _ *stall.Watch) error {
		object, err = b.Bucket.Stat(ctx, key)
		return err
	})
	return object, err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

func (b watched) Create(ctx context.Context, key string, content io.Reader) error {
	return b.call(ctx, func(ctx context.Context, watch *stall.Watch) error {
		return b.Bucket.Create(ctx, key, readerFunc(func(into []byte) (n int, err error) {
			err = unwatched(watch, func() error {
				n, err = content.Read(into)
				return err
			})
			return n, err
		}))
	})
}

// Delete has one limit for all the keys, or each would wait in turn.
func (b watched) Delete(ctx context.Context, keys []string) error {
	return b.call(ctx, func(ctx context.Context, _ *stall.Watch) error { return b.Bucket.Delete(ctx, keys) })
}

func (b watched) Versioned(ctx context.Context) (versioned bool, err error) {
	err = b.call(ctx, func(ctx context.Context, _ *stall.Watch) error {
		versioned, err = b.Bucket.Versioned(ctx)
		return err
	})
	return versioned, err
}

func (b watched) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	ctx, watch := stall.NewWatch(ctx, stall.Limit())
	watch.Begin()
	file, err := b.Bucket.Read(ctx, key)
	err = watch.End(err)
	if err != nil {
		watch.Close()
		return nil, b.nameStalled(err)
	}
	return watchedFile{file, b, watch}, nil
}

type watchedFile struct {
	file   io.ReadCloser
	bucket watched
	watch  *stall.Watch
}

func (f watchedFile) Read(into []byte) (int, error) {
	f.watch.Begin()
	n, err := f.file.Read(into)
	return n, f.bucket.nameStalled(f.watch.End(err))
}

func (f watchedFile) Close() error {
	defer f.watch.Close()
	return f.file.Close()
}
