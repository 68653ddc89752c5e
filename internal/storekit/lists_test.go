package storekit_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/keeptil/keeptil/internal/storekit"
)

func TestFilterLeavesItsListAsItIs(t *testing.T) {
	list := []int{1, 2, 3, 4}
	even := storekit.Filter(list, func(n int) bool { return n%2 == 0 })
	if !slices.Equal(even, []int{2, 4}) || !slices.Equal(list, []int{1, 2, 3, 4}) {
		t.Errorf("got %v, and the list is now %v", even, list)
	}
}

func TestCachedRemembersNoFailure(t *testing.T) {
	cache := map[string]bool{}
	loads := 0
	load := func() (bool, error) {
		loads++
		if loads == 1 {
			return true, errors.New("no answer")
		}
		return false, nil
	}
	if _, err := storekit.Cached(cache, "key", load); err == nil {
		t.Fatal("the failure was lost")
	}
	for range 2 {
		if value, err := storekit.Cached(cache, "key", load); value || err != nil {
			t.Fatalf("got %v, %v", value, err)
		}
	}
	if loads != 2 {
		t.Errorf("it loaded %d times, want once more after the failure", loads)
	}
}
