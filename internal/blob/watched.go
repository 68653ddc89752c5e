package blob

import (
	"context"
	"io"
	"iter"

	"github.com/keeptil/keeptil/internal/stall"
)

// pause runs the caller's own work, which is not time spent waiting for the cloud.
type pause func(work func())

// watchCall ends a call to a cloud that has stopped answering, for which the SDKs would wait for ever.
func watchCall(ctx context.Context, call func(context.Context, pause) error) error {
	ctx, timer := stall.NewWatch(ctx, stall.Limit())
	defer timer.Close()
	timer.Begin()
	return timer.End(call(ctx, func(work func()) {
		_ = timer.End(nil) // with nil, End returns nil
		defer timer.Begin()
		work()
	}))
}

// watch makes one request about a key.
func watch[T any](ctx context.Context, c *cloud, key string, request func(context.Context) (T, error)) (reply T, err error) {
	err = watchCall(ctx, func(ctx context.Context, _ pause) error {
		reply, err = request(ctx)
		return err
	})
	return reply, c.explain(ctx, key, err)
}

func watchList[T any](ctx context.Context, c *cloud, q query, list func(context.Context, query) iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := watchCall(ctx, func(ctx context.Context, paused pause) error {
			for entry, err := range list(ctx, q) {
				if err != nil {
					return err
				}
				wantsMore := false
				paused(func() { wantsMore = yield(entry, nil) })
				if !wantsMore {
					break
				}
			}
			return nil
		})
		if err != nil {
			var none T
			yield(none, c.named(q.prefix, err))
		}
	}
}

// watchRemovals has one limit for the whole list, or each entry would wait in turn.
func watchRemovals[T any](ctx context.Context, c *cloud, list []T, keyOf func(T) string, remove func(context.Context, []T) []error) []error {
	watchedCtx, timer := stall.NewWatch(ctx, stall.Limit())
	defer timer.Close()
	timer.Begin()
	outcomes := remove(watchedCtx, list)
	var unseen error
	for i, outcome := range outcomes {
		if outcome == nil {
			continue
		}
		timer.Begin()
		outcome = timer.End(outcome)
		// One listing that fails says enough about all the keys that were not found.
		if isGone(outcome) && unseen != nil {
			outcomes[i] = unseen
			continue
		}
		outcomes[i] = c.explain(ctx, keyOf(list[i]), outcome)
		if isGone(outcome) && !isGone(outcomes[i]) {
			unseen = outcomes[i]
		}
	}
	return outcomes
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

func (c *cloud) watchCreate(ctx context.Context, key string, content io.Reader) error {
	return watchCall(ctx, func(ctx context.Context, paused pause) error {
		return c.provider.create(ctx, key, readerFunc(func(into []byte) (n int, err error) {
			paused(func() { n, err = content.Read(into) })
			return n, err
		}))
	})
}

func (c *cloud) watchRead(ctx context.Context, key, versionID string, offset, length int64) (io.ReadCloser, error) {
	watchedCtx, timer := stall.NewWatch(ctx, stall.Limit())
	timer.Begin()
	file, err := c.provider.read(watchedCtx, key, versionID, offset, length)
	err = timer.End(err)
	if err != nil {
		timer.Close()
		return nil, c.explain(ctx, key, err)
	}
	return watchedFile{file: file, bucket: c, key: key, timer: timer}, nil
}

type watchedFile struct {
	file   io.ReadCloser
	bucket *cloud
	key    string
	timer  *stall.Watch
}

func (f watchedFile) Read(into []byte) (int, error) {
	f.timer.Begin()
	n, err := f.file.Read(into)
	err = f.timer.End(err)
	if err == io.EOF { //nolint:errorlint // a dropped connection wraps io.EOF too, and is not the end
		return n, err
	}
	return n, f.bucket.named(f.key, err)
}

func (f watchedFile) Close() error {
	defer f.timer.Close()
	return f.file.Close()
}
