// Package expiries remembers when a rule's items were to expire, for a server that does not record when an item was made.
//
// An item's age is then only inferred from its expiry, and an application can put that off. Comparing
// a scan with the last run's Sample tells such an item from a new one, in a few megabytes however many there are.
package expiries

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
)

// MaxItems bounds a sample.
const MaxItems = 250_000

// These take the place of an expiry.
const (
	// Withheld is for an item that a hold or a block kept from getting one.
	Withheld = 0
	// Waiting is for an item that had yet to be given one, or whose expiry is not known.
	Waiting = math.MaxUint32
)

// Checksum stands for an item's name.
type Checksum uint32

// ChecksumOf is no CRC, which would sample numbered names unevenly.
func ChecksumOf(name string) Checksum {
	digest := sha256.Sum256([]byte(name))
	return Checksum(binary.BigEndian.Uint32(digest[:]))
}

// Sample has the items whose checksum starts with some zero bits: all of them, until there are too many.
type Sample struct {
	// Window is the time to live, in seconds, that the run gave to the items that were waiting for one.
	Window   uint32
	zeroBits uint32
	entries  []entry
}

// entry is a checksum, followed by an expiry in Unix seconds. It is one number so that it sorts quickly.
type entry uint64

func newEntry(sum Checksum, expiry uint32) entry { return entry(sum)<<32 | entry(expiry) }

func (e entry) sum() Checksum  { return Checksum(e >> 32) }
func (e entry) expiry() uint32 { return uint32(e) }

// Takes reports whether an item is one of those that are sampled.
func (s *Sample) Takes(sum Checksum) bool { return sum<<s.zeroBits>>s.zeroBits == sum }

// Add notes an item's expiry, if the sample takes it.
func (s *Sample) Add(sum Checksum, expiry uint32) {
	if s.Takes(sum) {
		s.entries = append(s.entries, newEntry(sum, expiry))
	}
	for len(s.entries) > MaxItems && s.zeroBits < 32 {
		s.coarsen(s.zeroBits + 1)
	}
}

func (s *Sample) coarsen(zeroBits uint32) {
	s.zeroBits = max(s.zeroBits, zeroBits)
	s.entries = slices.DeleteFunc(s.entries, func(e entry) bool { return !s.Takes(e.sum()) })
}

// Find is for a sample that has been stored, and so is sorted.
func (s *Sample) Find(sum Checksum) (expiry uint32, found bool) {
	i, _ := slices.BinarySearch(s.entries, newEntry(sum, 0))
	if i == len(s.entries) || s.entries[i].sum() != sum {
		return 0, false
	}
	return s.entries[i].expiry(), true
}

// IsWhole reports whether the sample has every item.
func (s *Sample) IsWhole() bool { return s.zeroBits == 0 }

// Scale estimates a count of all items from that of the sampled ones.
func (s *Sample) Scale(sampled int) int { return sampled << s.zeroBits }

// BeyondChance reports whether more items were found in the sample than chance explains.
// A new item can have an old one's checksum, and fresh is how many sampled items were not found.
func (s *Sample) BeyondChance(found, fresh int) bool {
	byChance := float64(s.Scale(fresh)) * float64(len(s.entries)) / (1 << 32)
	return float64(found) > byChance+10*math.Sqrt(byChance)
}
