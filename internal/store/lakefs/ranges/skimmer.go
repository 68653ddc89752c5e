package ranges

import "hash/maphash"

// maxBlocks bounds a Skimmer's memory to some 20 MB. That covers a few million entries.
const maxBlocks = 100_000

// Skimmer reads many ranges for one purpose, and passes over the blocks that have nothing new for it.
// A commit rewrites each range that it touches, but the blocks before its first change come out the same.
type Skimmer[T comparable] struct {
	// Join gives what an entry has learnt from two visits together.
	Join func(a, b T) T

	known  map[Sum]visited[T]
	buffer []byte
}

type visited[T comparable] struct {
	with    T
	entries uint64
}

// Sum tells a block of entries from all others. Two blocks with one sum would lose entries, so it has 128 bits, under seeds that no writer of a block can know.
type Sum [2]uint64

// SumOf is the same for the same bytes, but only within one process.
func SumOf(block []byte) Sum {
	return Sum{maphash.Bytes(seeds[0], block), maphash.Bytes(seeds[1], block)}
}

var seeds = [...]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// Hashed is a range's file with the sums of its blocks. Many files can be hashed at once.
type Hashed struct {
	File []byte
	sums []Sum
}

// Hash prepares a file for a Skimmer.
func Hash(file []byte) Hashed {
	h := Hashed{File: file}
	_ = table(file).eachBlock(func(stored block) error { // EachEntry meets the same fault at the same block
		h.sums = append(h.sums, SumOf(stored))
		return nil
	})
	return h
}

// EachEntry is Range.EachEntry, less the entries whose earlier visits have covered `with`.
func (s *Skimmer[T]) EachEntry(r Range, h Hashed, with T, visit func(Entry) error) error {
	var total uint64
	err := table(h.File).eachBlock(func(stored block) error {
		id := h.sums[0]
		h.sums = h.sums[1:]
		before, known := s.known[id]
		if known && s.Join(before.with, with) == before.with {
			total += before.entries
			return nil
		}
		now := visited[T]{with: with}
		if err := stored.eachRecord(&s.buffer, counting(&now.entries, entries(visit))); err != nil {
			return err
		}
		if known {
			now.with = s.Join(before.with, with)
		} else if s.known == nil || len(s.known) >= maxBlocks {
			s.known = map[Sum]visited[T]{}
		}
		s.known[id], total = now, total+now.entries
		return nil
	})
	if err != nil {
		return err
	}
	return r.holdTo(total)
}
