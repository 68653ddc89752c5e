// Package overlap runs work concurrently, so that keeptil and a server need not wait for each other.
package overlap

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Map yields what work makes of each input, in the inputs' order, and ends at the first error. It reads the inputs on
// a goroutine of its own, and works on up to `ahead` of them beyond the one that its reader has.
// Nothing is still running once the reader's loop has ended.
func Map[In, Out any](ctx context.Context, ahead int, inputs iter.Seq2[In, error], work func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	type result struct {
		value Out
		err   error
	}
	return func(yield func(Out, error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		// Only the reader's leaving stops the queue. If the caller's context could, the sequence would
		// end early with no error, and the reader would take a part of the results for all of them.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopped := make(chan struct{})
		defer close(stopped)

		queue := make(chan chan result, ahead-1)
		running.Go(func() {
			defer close(queue)
			for input, err := range inputs {
				done := make(chan result, 1)
				select {
				case queue <- done:
				case <-stopped:
					return
				}
				if err != nil {
					done <- result{err: err}
					return
				}
				running.Go(func() {
					value, err := work(ctx, input)
					done <- result{value, err}
				})
			}
		})
		for done := range queue {
			r := <-done
			if !yield(r.value, r.err) || r.err != nil {
				return
			}
		}
	}
}

// Ahead makes a sequence's next values while its reader works on the last. They must share no memory.
func Ahead[T any](values iter.Seq2[T, error]) iter.Seq2[T, error] {
	return Map(context.Background(), 1, values, func(_ context.Context, value T) (T, error) { return value, nil })
}

// Drain visits the values of each list in turn, and ends at the first error.
func Drain[T any](lists iter.Seq2[[]T, error], visit func(T) error) error {
	for list, err := range lists {
		for i := 0; err == nil && i < len(list); i++ {
			err = visit(list[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Values makes the inputs of Map from a list.
func Values[T any](list []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, value := range list {
			if !yield(value, nil) {
				return
			}
		}
	}
}

// Each calls work for 0 to n-1, on at most `width` goroutines, and returns the first error. One call's failure stops no other.
func Each(n, width int, work func(i int) error) error {
	if n == 1 {
		return work(0)
	}
	var next atomic.Int64
	var group errgroup.Group
	for range min(n, width) {
		group.Go(func() (first error) {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				first = cmp.Or(first, work(i))
			}
			return first
		})
	}
	return group.Wait()
}
