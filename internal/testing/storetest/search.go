package storetest

import (
	"context"
	"io"
	"sync"

	"github.com/keeptil/keeptil/internal/blob"
)

// Search is how many of an archive's files explain opened for a name, and how many records it found.
type Search struct {
	Opened  int
	Records int64
}

// RequireSearch explains an item of the first store.
func (b *Bench) RequireSearch(name string, want Search) {
	b.t.Helper()
	var opened sync.Map
	b.WrapArchive = func(bucket blob.Bucket) blob.Bucket { return readsNoted{Bucket: bucket, keys: &opened} }
	story, err := b.Explain(b.t.Context(), b.Policy.Stores[0], name)
	b.WrapArchive = nil
	must(b.t, err)
	var got Search
	for range opened.Range {
		got.Opened++
	}
	for _, copied := range story.Archived {
		got.Records += copied.Records
	}
	if got != want {
		b.t.Errorf("the search for %s is %+v, not %+v", name, got, want)
	}
}

type readsNoted struct {
	blob.Bucket
	keys *sync.Map
}

func (r readsNoted) Read(ctx context.Context, key string) (io.ReadCloser, error) {
	r.keys.Store(key, true)
	return r.Bucket.Read(ctx, key)
}
