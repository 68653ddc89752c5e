package storekit

import (
	"errors"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/google/go-cmp/cmp"
)

func TestBatcher(t *testing.T) {
	var got []retention.Batch
	b := Batcher{Batch: retention.Batch{Rule: "r"}, Size: 2, Emit: func(batch retention.Batch) error {
		got = append(got, batch)
		return nil
	}}
	var err error
	for _, id := range []retention.ID{"a", "a", "b", "a"} {
		b.Batch.Covered++
		if b.Find(id) == nil {
			err = errors.Join(err, b.Add(retention.Item{ID: id}))
		}
	}
	err = errors.Join(err, b.Flush(), b.Flush())
	b.Batch.Covered++ // a young item
	err = errors.Join(err, b.Flush())
	want := []retention.Batch{{Rule: "r", Covered: 3, Items: []retention.Item{{ID: "a"}, {ID: "b"}}}, {Rule: "r", Covered: 1, Items: []retention.Item{{ID: "a"}}}, {Rule: "r", Covered: 1}}
	diff := cmp.Diff(want, got)
	if diff != "" || err != nil {
		t.Error(diff, err)
	}
}
