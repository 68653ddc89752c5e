package dagster

import (
	"slices"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func FuzzIDSet(f *testing.F) {
	for _, seed := range []string{"", "3..7,9", "-2..2", "9,3", "1..99999999", "9223372036854775807", "-9223372036854775808..9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var ids, again idSet
		if ids.UnmarshalText([]byte(text)) != nil {
			return
		}
		written, err := ids.MarshalText()
		if err == nil {
			err = again.UnmarshalText(written)
		}
		if err != nil || !slices.Equal(again, ids) || !slices.IsSorted(ids) || len(ids) > retention.MaxBatchItems {
			t.Errorf("%q has %d ids, and is written as %q (%v)", text, len(ids), written, err)
		}
	})
}
