// Package spill is a sorted map that moves to disk when it outgrows its share of memory.
package spill

import (
	"bytes"
	"errors"
	"os"
)

// DefaultMemory is about how many bytes a Set holds before it writes them out. Only tests change it.
var DefaultMemory = 32 << 20

// Value is what a key maps to.
type Value [2]int64

// Set is not safe for concurrent use. Its zero value is ready, and keeps any one of a key's values.
type Set struct {
	// Combine merges two values of one key. It must not depend on their order.
	Combine func(a, b Value) Value
	// Memory replaces DefaultMemory.
	Memory int

	keys    []byte
	records []record
	// index is a hash table of the keys in memory. With it, a key that is added again is combined at once, and sorted only once.
	index []slot
	// sorted counts the records that are in order.
	sorted int

	// file holds the runs one after another. It has no name, so a crash leaves nothing behind.
	file *os.File
	runs []run
}

type record struct {
	start, end uint32
	value      Value
}

// recordSize includes a record's share of the index.
const recordSize = 40

func (s *Set) key(r record) []byte { return s.keys[r.start:r.end] }

func (s *Set) combine(a, b Value) Value {
	if s.Combine == nil {
		return a
	}
	return s.Combine(a, b)
}

// comesInOrder reports whether a key is greater than all in memory, which are themselves in order and have no index.
func (s *Set) comesInOrder(key []byte) bool {
	n := len(s.records)
	return s.sorted == n && len(s.index) == 0 && (n == 0 || bytes.Compare(s.key(s.records[n-1]), key) < 0)
}

// Add copies the key. No Cursor that was made before may be used after it.
func (s *Set) Add(key []byte, value Value) error {
	if s.comesInOrder(key) {
		s.sorted++ // a listing comes in order, and so needs no index
	} else {
		at := s.slot(key)
		if at.position != 0 {
			known := &s.records[at.position-1]
			known.value = s.combine(known.value, value)
			return nil
		}
		at.position = uint32(len(s.records) + 1)
	}
	start := len(s.keys)
	s.keys = append(s.keys, key...)
	s.records = append(s.records, record{start: uint32(start), end: uint32(len(s.keys)), value: value})
	if s.Memory == 0 {
		s.Memory = DefaultMemory
	}
	if len(s.keys)+recordSize*len(s.records) < s.Memory {
		return nil
	}
	s.sort()
	err := s.writeRun()
	s.keys, s.records, s.index = s.keys[:0], s.records[:0], s.index[:0]
	s.sorted = 0
	return err
}

// Close frees the disk space. A nil Set has none.
func (s *Set) Close() error {
	if s == nil || s.file == nil {
		return nil
	}
	file := s.file
	*s = Set{}
	return file.Close()
}

// NamelessFile is in the temporary directory. It has no name, so that not even a kill leaves its content behind.
func NamelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "keeptil-scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
