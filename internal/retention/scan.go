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
			if stopped = stopped || !yield(value, nil); stopped {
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

// Batcher cuts a stream of items into batches for a Scan.
type Batcher struct {
	// Batch is the one being filled. Set its Rule and Scope first, and add to its Covered.
	Batch Batch
	Size  int
	Emit  Emit
	// last is the length of the batch before, and so the likely one of the next.
	last int
	// places has the first `indexed` items in hand. Only Find needs it.
	places  map[ID]int
	indexed int
}

// Add takes one item.
func (b *Batcher) Add(item Item) error {
	if b.Batch.Items == nil {
		b.Batch.Items = make([]Item, 0, b.last)
	}
	if b.Batch.Items = append(b.Batch.Items, item); len(b.Batch.Items) < b.Size {
		return nil
	}
	return b.Flush()
}

// Find returns the item in hand that has an id, or nil. A batch must not have an id twice.
func (b *Batcher) Find(id ID) *Item {
	if b.places == nil {
		b.places = map[ID]int{}
	}
	for ; b.indexed < len(b.Batch.Items); b.indexed++ {
		b.places[b.Batch.Items[b.indexed].ID] = b.indexed
	}
	if i, found := b.places[id]; found {
		return &b.Batch.Items[i]
	}
	return nil
}

// Flush emits what is in hand.
func (b *Batcher) Flush() error {
	full := b.Batch
	b.last, b.indexed = len(full.Items), 0
	clear(b.places)
	b.Batch.Items, b.Batch.Covered, b.Batch.Watermarks = nil, 0, nil
	if len(full.Items) == 0 && full.Covered == 0 && full.Watermarks == nil {
		return nil
	}
	return b.Emit(full)
}
