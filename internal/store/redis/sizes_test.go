package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestLongNamesMakeSmallPagesAndBatches(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	if nextScanCount(firstScanCount, slices.Repeat([]string{long}, firstScanCount)) > 4 || nextScanCount(pageSize, []string{"short"}) != pageSize {
		t.Error("the count of a SCAN does not follow the length of the names")
	}
	var lengths []int
	b := newKeyBatcher(retention.Batch{}, func(batch retention.Batch) error {
		lengths = append(lengths, len(batch.Items))
		return nil
	})
	for i := range 10 {
		if err := b.AddOnce(retention.Item{ID: retention.ID(fmt.Sprint(long, i))}); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Flush(); err != nil || !slices.Equal(lengths, []int{4, 4, 2}) {
		t.Errorf("the batches have %v names (%v)", lengths, err)
	}
}

func TestLargeValuesAreReadApart(t *testing.T) {
	var lengths []int
	for rest := []*reading{{size: 1}, {size: 1}, {size: 5 << 20}, {size: 3 << 20}, {size: 1 << 20}, {size: 1}}; len(rest) > 0; {
		var first []*reading
		first, rest = takePipeline(rest)
		lengths = append(lengths, len(first))
	}
	if !slices.Equal(lengths, []int{2, 1, 2, 1}) {
		t.Errorf("the pipelines read %v values", lengths)
	}
}
