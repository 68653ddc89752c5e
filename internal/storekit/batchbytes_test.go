package storekit

import (
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestLongNamesEndABatchEarly(t *testing.T) {
	var lengths []int
	b := Batcher{Size: 1000, Emit: func(batch retention.Batch) error {
		lengths = append(lengths, len(batch.Items))
		return nil
	}}
	long := retention.Item{ID: retention.ID(strings.Repeat("x", 1<<20))}
	for range 20 {
		if err := b.Add(long); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Flush(); err != nil || !slices.Equal(lengths, []int{8, 8, 4}) {
		t.Errorf("the batches have %v names (%v)", lengths, err)
	}
}
