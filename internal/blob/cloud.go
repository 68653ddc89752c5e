package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"math"
	"slices"
	"sync/atomic"
)

// cloud is a bucket in S3, GCS or Azure.
type cloud struct {
	provider provider
	root     Place
	// isSeen says that a listing has shown the bucket to exist.
	isSeen atomic.Bool
}

// named adds the file's address to an error.
func (c *cloud) named(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", c.root.At(key), inShort(notAboutTheKey(err)))
}

// notAboutTheKey keeps an SDK's missing local file, such as one with credentials, from passing for a missing key.
// For a missing key, a provider gives fs.ErrNotExist itself, unwrapped.
func notAboutTheKey(err error) error {
	if errors.Is(err, fs.ErrNotExist) && err != fs.ErrNotExist { //nolint:errorlint // see above
		return errors.New(err.Error())
	}
	return err
}

// explain names an error, and checks a "not found": a missing bucket or a wrong endpoint answers just as a missing key does.
func (c *cloud) explain(ctx context.Context, key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) && !c.isSeen.Load() {
		for _, err := range c.entries(ctx, query{prefix: folderOf(key), isOneLevel: true, isShort: true}) {
			if err != nil {
				return err
			}
			break
		}
		c.isSeen.Store(true)
	}
	return c.named(key, err)
}

// entries yields files and folders in the provider's order.
func (c *cloud) entries(ctx context.Context, q query) iter.Seq2[Object, error] {
	return watchList(ctx, c, q, c.provider.files)
}

func (c *cloud) files(ctx context.Context, q query) iter.Seq2[Object, error] {
	files := func(yield func(Object, error) bool) {
		for object, err := range c.entries(ctx, q) {
			if !isFolder(object.Key) && !yield(object, err) {
				return
			}
		}
	}
	return inOrder(files, func(o Object) string { return o.Key }, c.sample(q))
}

// sample is how many entries have to be in order before the rest is taken to be.
func (c *cloud) sample(q query) int {
	if c.provider.traits().isUnordered {
		return math.MaxInt
	}
	return int(q.pageSize())
}

func (c *cloud) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return c.files(ctx, query{prefix: prefix})
}

func (c *cloud) Stat(ctx context.Context, key string) (Object, error) {
	return watch(ctx, c, key, func(ctx context.Context) (Object, error) { return c.provider.stat(ctx, key) })
}

func (c *cloud) Current(ctx context.Context, keys []string) (map[string]Object, error) {
	if !c.provider.traits().canSeek {
		return StatAll(ctx, c, keys)
	}
	search := keySearch[Object]{list: c.files, keyOf: func(o Object) string { return o.Key }, canSeek: true}
	return search.find(ctx, keys)
}

func (c *cloud) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	return c.watchRead(ctx, key, "", 0, 0)
}

func (c *cloud) ReadRange(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := checkRange(offset, length); err != nil {
		return nil, err
	}
	return c.watchRead(ctx, key, "", offset, length)
}

func (c *cloud) Create(ctx context.Context, key string, content io.Reader) error {
	// Some S3 servers ignore the condition, so look first as well. If the bucket is missing, the write says so.
	err := watchCall(ctx, func(ctx context.Context, _ pause) error {
		_, err := c.provider.stat(ctx, key)
		return err
	})
	if err == nil {
		err = fs.ErrExist
	} else if errors.Is(err, fs.ErrNotExist) {
		err = c.watchCreate(ctx, key, content)
	}
	return c.explain(ctx, key, err)
}

func (c *cloud) Delete(ctx context.Context, keys []string) error {
	targets := make([]target, len(keys))
	for i, key := range keys {
		targets[i].key = key
	}
	return Failure(c.remove(ctx, targets))
}

// DeleteUnchanged looks first, since many servers ignore the condition of a delete.
func (c *cloud) DeleteUnchanged(ctx context.Context, objects []Object) []error {
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = object.Key
	}
	current, err := c.Current(ctx, keys)
	if err != nil {
		return slices.Repeat([]error{err}, len(objects))
	}
	outcomes := make([]error, len(objects))
	targets := map[int]target{}
	for i, listed := range objects {
		now, exists := current[listed.Key]
		switch {
		case !exists:
			outcomes[i] = c.named(listed.Key, fs.ErrNotExist)
		case listed.Tag == "" || !now.isStill(listed):
			outcomes[i] = c.named(listed.Key, ErrChanged)
		default:
			targets[i] = target{key: listed.Key, tag: listed.Tag}
		}
	}
	c.removeInto(ctx, targets, outcomes)
	return outcomes
}

func (c *cloud) remove(ctx context.Context, targets []target) []error {
	// To most servers, a delete with no key is a delete of the bucket.
	if slices.ContainsFunc(targets, func(t target) bool { return t.key == "" }) {
		return slices.Repeat([]error{c.named("", errors.New("a file to delete has no key"))}, len(targets))
	}
	return watchRemovals(ctx, c, targets, func(t target) string { return t.key }, c.provider.remove)
}

// removeInto removes targets, and puts the outcome of each at its index.
func (c *cloud) removeInto(ctx context.Context, targets map[int]target, outcomes []error) {
	indexes := slices.Sorted(maps.Keys(targets))
	list := make([]target, len(indexes))
	for n, i := range indexes {
		list[n] = targets[i]
	}
	for n, outcome := range c.remove(ctx, list) {
		outcomes[indexes[n]] = outcome
	}
}

func (*cloud) Close() error { return nil }
