package spill

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

// Comparing two keys misses the cache twice, and most keys start alike. So a sort orders numbers instead:
// each has four bytes of a key, from where the keys begin to differ, and then the position of its record.
const (
	digitSize = 4
	// fewKeys are compared whole.
	fewKeys = 8
)

func (s *Set) sort() {
	if s.sorted == len(s.records) {
		return
	}
	order := make([]uint64, len(s.records))
	for i := range order {
		order[i] = uint64(i)
	}
	s.sortFrom(order, 0)
	sorted := make([]record, len(s.records), cap(s.records))
	for i, number := range order {
		sorted[i] = s.records[uint32(number)]
	}
	s.records = sorted
	s.sorted, s.index = len(s.records), s.index[:0]
}

// sortFrom orders keys that are equal before depth, if a key that ends is taken to go on with zeros.
func (s *Set) sortFrom(order []uint64, depth int) {
	key := func(number uint64) []byte { return s.key(s.records[uint32(number)]) }
	rest := func(number uint64) []byte {
		whole := key(number)
		return whole[min(depth, len(whole)):]
	}
	first := rest(order[0])
	shared, longest := len(first), 0
	for _, number := range order {
		own := rest(number)
		shared = sharedLength(first[:shared], own)
		longest = max(longest, len(own))
	}
	if len(order) <= fewKeys || longest == 0 {
		slices.SortFunc(order, func(a, b uint64) int { return bytes.Compare(key(a), key(b)) })
		return
	}
	depth += shared
	for i, number := range order {
		var digit [digitSize]byte
		copy(digit[:], rest(number))
		order[i] = uint64(binary.BigEndian.Uint32(digit[:]))<<32 | uint64(uint32(number))
	}
	slices.Sort(order)
	for len(order) > 0 {
		alike := 1
		for alike < len(order) && order[alike]>>32 == order[0]>>32 {
			alike++
		}
		if alike > 1 {
			s.sortFrom(order[:alike], depth+digitSize)
		}
		order = order[alike:]
	}
}

// sharedLength is that of the longest prefix of both.
func sharedLength(a, b []byte) (n int) {
	limit := min(len(a), len(b))
	for ; n+8 <= limit; n += 8 {
		difference := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:])
		if difference != 0 {
			return n + bits.TrailingZeros64(difference)/8
		}
	}
	for n < limit && a[n] == b[n] {
		n++
	}
	return n
}
