package spill

import (
	"bytes"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"iter"
)

// Record is a key with all its values combined. Key is valid until the next record is read.
type Record struct {
	Key   []byte
	Value Value
}

// Cursor looks up keys in ascending order, in one pass over the set.
type Cursor struct {
	set     *Set
	sources sources
	started bool
	current Record
	valid   bool
}

// Cursor starts a pass, which begins at the first key that is asked for.
func (s *Set) Cursor() *Cursor { return &Cursor{set: s} }

// Get returns a key's value. Each key must be at least the one before.
func (c *Cursor) Get(key []byte) (value Value, found bool, err error) {
	if !c.started {
		err = c.start(key)
	}
	for err == nil && c.valid && bytes.Compare(c.current.Key, key) < 0 {
		err = c.next()
	}
	if err != nil || !c.valid || !bytes.Equal(c.current.Key, key) {
		return Value{}, false, err
	}
	return c.current.Value, true, nil
}

// All yields the records in the order of their keys.
func (s *Set) All() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		c := s.Cursor()
		err := c.start(nil)
		for ; err == nil && c.valid; err = c.next() {
			if !yield(c.current, nil) {
				return
			}
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func (c *Cursor) start(key []byte) error {
	c.started = true
	all := []*source{c.set.memoryFrom(key)}
	for _, r := range c.set.runs {
		if len(r.blocks) == 0 {
			return errors.New("part of the set could not be written to disk")
		}
		all = append(all, r.from(c.set.file, key))
	}
	for _, s := range all {
		if more, err := s.step(); err != nil {
			return err
		} else if more {
			heap.Push(&c.sources, s)
		}
	}
	return c.next()
}

// next moves to the least key that any source has left, and combines all its values.
func (c *Cursor) next() error {
	c.valid = false
	for len(c.sources) > 0 {
		switch least := c.sources[0]; {
		case !c.valid:
			c.current, c.valid = Record{Key: append(c.current.Key[:0], least.key...), Value: least.value}, true
		case bytes.Equal(least.key, c.current.Key):
			c.current.Value = c.set.combine(c.current.Value, least.value)
		default:
			return nil
		}
		if more, err := c.sources[0].step(); err != nil {
			return err
		} else if more {
			heap.Fix(&c.sources, 0)
		} else {
			heap.Pop(&c.sources)
		}
	}
	return nil
}

func (s *source) step() (more bool, err error) {
	switch err := s.advance(s); {
	case errors.Is(err, io.EOF):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("read back what was sorted on disk: %w", err)
	}
	return true, nil
}

// sources is a heap, least key first.
type sources []*source

func (h *sources) Len() int           { return len(*h) }
func (h *sources) Less(i, j int) bool { return bytes.Compare((*h)[i].key, (*h)[j].key) < 0 }
func (h *sources) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }

func (h *sources) Push(x any) {
	if s, ok := x.(*source); ok {
		*h = append(*h, s)
	}
}

func (h *sources) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
