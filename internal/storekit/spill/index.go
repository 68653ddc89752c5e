package spill

import (
	"bytes"
	"hash/maphash"
)

var seed = maphash.MakeSeed()

// slot is an entry of the index. A map would need a string for each key, and so twice the memory.
type slot struct {
	// hash spares nearly all visits to the keys of other slots, each of which would miss the cache.
	hash uint32
	// position is that of the key's record plus one, or 0 if there is no record.
	position uint32
}

// slot returns a key's entry in the index.
func (s *Set) slot(key []byte) *slot {
	if 2*len(s.records) >= len(s.index) {
		s.reindex()
	}
	hash, mask := uint32(maphash.Bytes(seed, key)), uint32(len(s.index)-1)
	for i := hash; ; i++ {
		at := &s.index[i&mask]
		if at.position == 0 || at.hash == hash && bytes.Equal(s.key(s.records[at.position-1]), key) {
			at.hash = hash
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
		s.index = make([]slot, size)
	}
	s.index = s.index[:size]
	clear(s.index)
	for i, r := range s.records {
		s.slot(s.key(r)).position = uint32(i + 1)
	}
}
