package retention

import (
	"errors"
	"iter"
)

// ErrEnough ends a walk whose reader wants no more. It is no failure.
var ErrEnough = errors.New("the reader has stopped")

// Walking makes an iterator of a function that emits values. After the reader has stopped, emit gives ErrEnough.
func Walking[T any](walk func(emit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := false
		err := walk(func(value T) error {
			stopped = stopped || !yield(value, nil)
			if stopped {
				return ErrEnough
			}
			return nil
		})
		if err != nil && !stopped {
			var none T
			yield(none, err)
		}
	}
}

// Emit hands a scan's batch to the engine. Its error must end the scan.
type Emit = func(Batch) error
