package blob

import (
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/overlap"
)

func TestInOrder(t *testing.T) {
	for listed, want := range map[string]string{
		"a b c d":     "a b c d",
		"b a d c":     "a b c d",
		"a/x a.b":     "a.b a/x",
		"0 1 a/x a.b": "0 1 a/x a.b",
		"a c d b":     "a c d error",
	} {
		var got []string
		for key, err := range inOrder(overlap.Values(strings.Fields(listed)), strings.Clone, 3) {
			if err != nil {
				key = "error"
			}
			got = append(got, key)
		}
		// A folder that is listed early is sorted only if the listing ends within the sample.
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s gives %q, want %s", listed, got, want)
		}
	}
}
