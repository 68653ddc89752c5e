package storekit_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/keeptil/keeptil/internal/storekit"
)

func TestChunksKeepToBothBounds(t *testing.T) {
	var chunks [][]int
	chunker := storekit.Chunker[int]{MaxItems: 3, MaxBytes: 10, Emit: func(chunk []int) error {
		chunks = append(chunks, chunk)
		return nil
	}}
	err := chunker.All([]int{20, 1, 1, 1, 6, 4, 1, 30, 2}, func(size int) int { return size })
	if err != nil || fmt.Sprint(chunks) != "[[20] [1 1 1] [6 4] [1] [30] [2]]" {
		t.Errorf("got %v, %v", chunks, err)
	}
}

func TestAFailedWalkEmitsNoLastChunk(t *testing.T) {
	failure := errors.New("the walk failed")
	chunker := storekit.Chunker[int]{Emit: func([]int) error { return errors.New("a chunk was emitted") }}
	err := errors.Join(chunker.Add(1, 1), chunker.Finish(failure))
	if err.Error() != failure.Error() {
		t.Errorf("got %v", err)
	}
}
