package storekit_test

import (
	"slices"
	"testing"

	"github.com/keeptil/keeptil/internal/storekit"
)

func TestUnionsOfOneListDoNotOverwriteEachOther(t *testing.T) {
	shared := append(make([]int, 0, 4), 1)
	first := storekit.Union(shared, 1, 2, 2)
	second := storekit.Union(shared, 3)
	if !slices.Equal(first, []int{1, 2}) || !slices.Equal(second, []int{1, 3}) {
		t.Errorf("the unions are %v and %v", first, second)
	}
}
