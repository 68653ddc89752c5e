package spill

import (
	"bytes"
	"hash/maphash"
)

var seed = maphash.MakeSeed()

// slot returns a key's entry in the index. That holds the position of the key's record plus one, or 0 if there is no record.
// A map would need a string for each key, and so twice the memory.
func (s *Set) slot(key []byte) *uint32 {
	if 2*len(s.records) >= len(s.index) {
		s.reindex()
	}
	mask := uint64(len(s.index) - 1)
	for i := maphash.Bytes(seed, key); ; i++ {
		at := &s.index[i&mask]
		if *at == 0 || bytes.Equal(s.key(s.records[*at-1]), key) {
			return at
		}
	}
}

func (s *Set) reindex() {
	size := 16
	for size <= 2*len(s.records) {
		size *= 2
	}
	size = max(size, cap(s.index))
	if size > cap(s.index) {
		s.index = make([]uint32, size)
	}
	s.index = s.index[:size]
	clear(s.index)
	for i, r := range s.records {
		*s.slot(s.key(r)) = uint32(i + 1)
	}
}
