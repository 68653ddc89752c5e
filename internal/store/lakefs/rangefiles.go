package lakefs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

// eachRange visits the ranges of each metarange, one call at a time.
func (n *namespace) eachRange(ctx context.Context, metaRanges iter.Seq[string], visit func(metaRange string, r ranges.Range)) error {
	return eachFile(ctx, n, metaRanges, func(id string) string { return id }, func(id string, file []byte) error {
		listed, err := ranges.ReadMetaRange(file)
		for _, r := range listed {
			visit(id, r)
		}
		return err
	})
}

// eachEntry visits the entries of each range, one call at a time.
func (n *namespace) eachEntry(ctx context.Context, all iter.Seq[ranges.Range], visit func(ranges.Range, ranges.Entry) error) error {
	return eachFile(ctx, n, all, rangeID, func(r ranges.Range, file []byte) error {
		return r.EachEntry(file, func(e ranges.Entry) error { return visit(r, e) })
	})
}

func rangeID(r ranges.Range) string { return r.ID }

// eachFile fetches several files at once, and hands them to use in order. An empty id is an empty tree.
func eachFile[T any](ctx context.Context, n *namespace, things iter.Seq[T], idOf func(T) string, use func(T, []byte) error) error {
	return eachFileAs(ctx, n, things, idOf, func(file []byte) []byte { return file }, use)
}

// eachFileAs also prepares several files at once.
func eachFileAs[T, F any](ctx context.Context, n *namespace, things iter.Seq[T], idOf func(T) string, prepare func([]byte) F, use func(T, F) error) error {
	type fetched struct {
		buffer   *bytes.Buffer
		prepared F
	}
	ahead := api.Parallel
	if n.place.IsLocal() { // there is no wait to hide, and each file in hand takes megabytes
		ahead = 3
	}
	wanted := slices.DeleteFunc(slices.Collect(things), func(thing T) bool { return idOf(thing) == "" })
	files := overlap.Map(ctx, ahead, overlap.Values(wanted), func(ctx context.Context, thing T) (f fetched, err error) {
		f.buffer = buffers.Get().(*bytes.Buffer)
		f.buffer.Reset()
		if err = n.read(ctx, idOf(thing), f.buffer); err == nil {
			f.prepared = prepare(f.buffer.Bytes())
		}
		return f, err
	})
	for file, err := range files {
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err == nil {
			err = use(wanted[0], file.prepared)
		}
		if err != nil {
			return repositoryErrorf("range file %s: %w", n.place.At(n.place.Key+n.metaFolder+idOf(wanted[0])), err)
		}
		buffers.Put(file.buffer)
		wanted = wanted[1:]
	}
	return nil
}

// A mark reads gigabytes of ranges, a few megabytes at a time.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (n *namespace) read(ctx context.Context, id string, into *bytes.Buffer) error {
	if !ranges.IsID(id) {
		return errors.New("that is not the name of one")
	}
	reader, err := n.bucket.Read(ctx, n.place.Key+n.metaFolder+id)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("it is missing")
	} else if err != nil {
		return err
	}
	defer reader.Close()
	_, err = into.ReadFrom(reader)
	return err
}
