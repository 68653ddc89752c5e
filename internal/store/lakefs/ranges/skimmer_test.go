package ranges_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
)

// packed returns a range of n entries, 24 to a block, in which one may have been rewritten.
func packed(n, rewritten int) (ranges.Range, ranges.Hashed) {
	var records []standin.Record
	for i := range n {
		records = append(records, standin.NewRecord(fmt.Sprintf("%03d", i), "", standin.Message{}.Text(1, fmt.Sprint("data/", i, i == rewritten))))
	}
	return ranges.Range{Count: uint64(n)}, ranges.Hash(standin.Packed(records))
}

func TestSkimmerSkipsOnlyWhatIsCovered(t *testing.T) {
	skimmer := ranges.Skimmer[int]{Join: func(a, b int) int { return a | b }}
	for _, step := range []struct {
		what                       string
		n, rewritten, with, visits int
	}{
		{"the first read", 60, -1, 0b01, 60},
		{"the same again", 60, -1, 0b01, 0},
		{"a changed entry in the second block", 60, 30, 0b01, 24},
		{"a longer last block", 61, -1, 0b01, 13},
		{"another claim", 60, -1, 0b10, 60},
		{"both claims together", 60, -1, 0b11, 0},
		{"both, on a block that has had only one", 60, 30, 0b11, 24},
	} {
		r, file := packed(step.n, step.rewritten)
		visits := 0
		err := skimmer.EachEntry(r, file, step.with, func(ranges.Entry) error {
			visits++
			return nil
		})
		if err != nil || visits != step.visits {
			t.Errorf("%s visits %d entries, not %d (%v)", step.what, visits, step.visits, err)
		}
	}
	_, short := packed(48, -1)
	if err := skimmer.EachEntry(ranges.Range{Count: 60}, short, 0b01, nil); !errors.Is(err, ranges.ErrCorrupt) {
		t.Errorf("known blocks that fall short of the count give %v", err)
	}
}

func TestSkimmerReadsAgainWhatWasCutShort(t *testing.T) {
	skimmer := ranges.Skimmer[int]{Join: func(a, b int) int { return max(a, b) }}
	r, file := packed(10, -1)
	full, visits := errors.New("disk full"), 0
	visit := func(ranges.Entry) error {
		visits++
		if visits == 5 {
			return full
		}
		return nil
	}
	first, second := skimmer.EachEntry(r, file, 1, visit), skimmer.EachEntry(r, file, 1, visit)
	if !errors.Is(first, full) || second != nil || visits != 15 {
		t.Errorf("%d visits gave %v and then %v", visits, first, second)
	}
}
