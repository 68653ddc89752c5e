package sqlrows

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keeptil/keeptil/internal/retention"
)

func FuzzIDs(f *testing.F) {
	for _, seed := range []string{"", "3..7,9", "-2..2", "9,3", "1..99999999", "9223372036854775807", "-9223372036854775808..9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var ids, again IDs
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

func TestIDsText(t *testing.T) {
	t.Parallel()
	stored, _ := IDs{3, 4, 5, 7, 9, 10}.MarshalText()
	if string(stored) != "3..5,7,9..10" {
		t.Errorf("the stored form is %s", stored)
	}
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.OneOf(rapid.Int64Range(0, 30), rapid.Int64Min(math.MaxInt64-5))
		ids := IDs(slices.Compact(slices.Sorted(slices.Values(rapid.SliceOf(id).Draw(t, "ids")))))
		text, _ := ids.MarshalText()
		var back IDs
		if err := back.UnmarshalText(text); err != nil || !slices.Equal(back, ids) {
			t.Fatalf("%v came back from %s as %v, %v", ids, text, back, err)
		}
	})
	for _, text := range []string{"x", "5..3", "2,2", "1..", "1..99999999999", "-9223372036854775808..9223372036854775807"} {
		if err := new(IDs).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
