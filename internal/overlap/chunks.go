package overlap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Chunks works on a list in chunks of the given size, on at most `width` goroutines, and returns the results in order.
// One chunk's failure stops no other. All the errors are returned, since any may be a write that got no answer.
func Chunks[T, R any](list []T, size, width int, work func(chunk []T) (R, error)) ([]R, error) {
	chunks := slices.Collect(slices.Chunk(list, size))
	results := make([]R, len(chunks))
	failures := make([]error, len(chunks))
	_ = Each(len(chunks), width, func(i int) error { // it never fails
		results[i], failures[i] = work(chunks[i])
		return nil
	})
	sameText := func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }
	return results, errors.Join(slices.CompactFunc(failures, sameText)...)
}

// Background starts work, and returns a wait for its result and a stop. stop cancels the work and waits until it has ended.
func Background[T any](ctx context.Context, work func(context.Context) (T, error)) (wait func() (T, error), stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var result T
	var group errgroup.Group
	group.Go(func() (err error) {
		result, err = work(ctx)
		return err
	})
	wait = func() (T, error) {
		err := group.Wait()
		return result, err
	}
	return wait, func() {
		cancel()
		_ = group.Wait() // nobody wants the result any more
	}
}
