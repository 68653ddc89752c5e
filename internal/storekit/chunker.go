package storekit

// Chunker gathers a stream of values into lists that one request can take.
type Chunker[T any] struct {
	// MaxItems and MaxBytes bound a chunk, unless they are zero. A value larger than MaxBytes is a chunk by itself.
	MaxItems, MaxBytes int
	// Emit may keep its chunk, which is never empty.
	Emit func([]T) error

	chunk []T
	bytes int
}

// Add takes one value of the given size. A chunk that has MaxItems is emitted at once.
func (c *Chunker[T]) Add(value T, bytes int) error {
	if c.MaxBytes > 0 && c.bytes+bytes > c.MaxBytes {
		if err := c.Flush(); err != nil {
			return err
		}
	}
	c.chunk = append(c.chunk, value)
	c.bytes += bytes
	if len(c.chunk) == c.MaxItems {
		return c.Flush()
	}
	return nil
}

// Flush emits what is in hand.
func (c *Chunker[T]) Flush() error {
	full := c.chunk
	c.chunk, c.bytes = nil, 0
	if len(full) == 0 {
		return nil
	}
	return c.Emit(full)
}

// Finish takes the error of the walk that added the values, and flushes if there was none.
func (c *Chunker[T]) Finish(err error) error {
	if err != nil {
		return err
	}
	return c.Flush()
}

// All adds a whole list, and flushes.
func (c *Chunker[T]) All(values []T, size func(T) int) error {
	for _, value := range values {
		if err := c.Add(value, size(value)); err != nil {
			return err
		}
	}
	return c.Flush()
}
