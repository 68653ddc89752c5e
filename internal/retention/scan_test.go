package retention

import (
	"errors"
	"testing"
)

func TestWalkingYieldsNothingOnceStopped(t *testing.T) {
	var second error
	for range Walking(func(emit func(int) error) error {
		_ = emit(1) // a walk that overlooks the error
		second = emit(2)
		return errors.New("wrapped beyond recognition")
	}) {
		break
	}
	if !errors.Is(second, ErrEnough) {
		t.Errorf("emit gave %v after the reader stopped", second)
	}
}

// Only the reader can end a walk without an error. Otherwise half a scan would pass for a whole one.
func TestWalkingReportsAStrayErrEnough(t *testing.T) {
	var last error
	for _, last = range Walking(func(func(int) error) error { return ErrEnough }) {
	}
	if last == nil {
		t.Error("the walk seemed whole")
	}
}
