package lakefs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

// eachRange visits the ranges of each metarange, one call at a time.
func (n *namespace) eachRange(ctx context.Context, metaRanges iter.Seq[string], visit func(metaRange string, r ranges.Range)) error {
	var unread []string
	for id := range metaRanges {
		listed, isRead := n.counted[id]
		if !isRead {
			unread = append(unread, id)
		}
		for _, r := range listed {
			visit(id, r)
		}
	}
	return eachFile(ctx, n, slices.Values(unread), metaRangeFile, func(id string, file []byte) error {
		listed, err := ranges.ReadMetaRange(file)
		for _, r := range listed {
			visit(id, r)
		}
		return err
	})
}

// rangesOf returns the distinct ranges of some metaranges.
func (n *namespace) rangesOf(ctx context.Context, metaRanges iter.Seq[string]) (iter.Seq[ranges.Range], error) {
	all := map[ranges.Range]bool{}
	err := n.eachRange(ctx, metaRanges, func(_ string, r ranges.Range) { all[r] = true })
	return maps.Keys(all), err
}

// eachEntry visits the entries of each range, one call at a time.
func (n *namespace) eachEntry(ctx context.Context, all iter.Seq[ranges.Range], visit func(ranges.Range, ranges.Entry) error) error {
	return eachFile(ctx, n, all, rangeFile, func(r ranges.Range, file []byte) error {
		return r.EachEntry(file, func(e ranges.Entry) error { return visit(r, e) })
	})
}

// fileID names a file that describes commits. Its kind is the server's word for it.
type fileID struct{ kind, id string }

func rangeFile(r ranges.Range) fileID { return fileID{"range", r.ID} }
func metaRangeFile(id string) fileID  { return fileID{"meta_range", id} }

// eachFile fetches several files at once, and hands them to use in order. An empty id is an empty tree.
func eachFile[T any](ctx context.Context, n *namespace, things iter.Seq[T], idOf func(T) fileID, use func(T, []byte) error) error {
	return eachFileAs(ctx, n, things, idOf, func(file []byte) []byte { return file }, use)
}

// eachFileAs also prepares several files at once.
func eachFileAs[T, F any](ctx context.Context, n *namespace, things iter.Seq[T], idOf func(T) fileID, prepare func([]byte) F, use func(T, F) error) error {
	reader := blob.ReadAhead[T, F]{AtOnce: api.Parallel, Prepare: prepare}
	reader.Read = func(ctx context.Context, thing T, into *bytes.Buffer) error { return n.read(ctx, idOf(thing), into) }
	if n.server == nil && n.place.IsLocal() { // there is no wait to hide, and each file that is read ahead takes megabytes
		reader.AtOnce = 3
	}
	wanted := slices.DeleteFunc(slices.Collect(things), func(thing T) bool { return idOf(thing).id == "" })
	failed, err := reader.Each(ctx, wanted, use)
	if err == nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return repositoryErrorf("range file %s: %w", n.at(n.metaFolder+idOf(failed).id), err)
}

func (n *namespace) read(ctx context.Context, file fileID, into *bytes.Buffer) error {
	if !ranges.IsID(file.id) {
		return errors.New("that is not the name of one")
	}
	if n.server != nil {
		content, err := n.server.RangeFile(ctx, file.kind, file.id)
		into.Write(content)
		return err
	}
	reader, err := n.bucket.Read(ctx, n.place.Key+n.metaFolder+file.id)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("it is missing")
	}
	if err != nil {
		return err
	}
	defer reader.Close()
	_, err = into.ReadFrom(reader)
	return err
}
