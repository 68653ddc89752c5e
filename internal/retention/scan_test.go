package retention

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestBatcher(t *testing.T) {
	var got []Batch
	b := Batcher{Batch: Batch{Rule: "r"}, Size: 2, Emit: func(batch Batch) error {
		got = append(got, batch)
		return nil
	}}
	var err error
	for _, id := range []ID{"a", "a", "b", "a"} {
		if b.Batch.Covered++; b.Find(id) == nil {
			err = errors.Join(err, b.Add(Item{ID: id}))
		}
	}
	err = errors.Join(err, b.Flush(), b.Flush())
	b.Batch.Covered++ // a young item
	err = errors.Join(err, b.Flush())
	want := []Batch{{Rule: "r", Covered: 3, Items: []Item{{ID: "a"}, {ID: "b"}}}, {Rule: "r", Covered: 1, Items: []Item{{ID: "a"}}}, {Rule: "r", Covered: 1}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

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
