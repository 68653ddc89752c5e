package archive

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// NameFilter is a Bloom filter of the names of a segment's records and of their parents. The empty one may have any name.
// States keep these filters, so neither the hash nor the layout may change: the first byte is the number of probes, and the bits follow.
type NameFilter []byte

const (
	// With these, one segment in 1,700 is opened for a name that it lacks.
	bitsPerName = 16
	nameProbes  = 8
	// maxFilteredNames bounds the writer's memory. A segment with more has no filter.
	maxFilteredNames = 1 << 19
)

// nameHashes collects the names of a segment that is being written.
type nameHashes struct {
	hashes               []uint64
	lastName, lastParent uint64
}

func (n *nameHashes) add(record retention.Record) {
	n.addUnlessRepeated(record.Name, &n.lastName)
	if record.Parent != "" {
		n.addUnlessRepeated(record.Parent, &n.lastParent)
	}
}

func (n *nameHashes) addUnlessRepeated(name retention.ID, last *uint64) {
	hash := hashName(string(name))
	if (hash != *last || hash == 0) && len(n.hashes) <= maxFilteredNames {
		n.hashes = append(n.hashes, hash)
	}
	*last = hash
}

func (n *nameHashes) filter() NameFilter {
	if len(n.hashes) > maxFilteredNames {
		return nil
	}
	slices.Sort(n.hashes)
	distinct := slices.Compact(n.hashes)
	filter := make(NameFilter, 1+8+len(distinct)*bitsPerName/8)
	filter[0] = nameProbes
	for _, hash := range distinct {
		for probe := range filter[0] {
			at, bit := filter.place(hash, probe)
			filter[at] |= bit
		}
	}
	return filter
}

// MayHave is false only if no record has the name.
func (f NameFilter) MayHave(name string) bool {
	if len(f) < 2 {
		return true
	}
	hash := hashName(name)
	for probe := range f[0] {
		at, bit := f.place(hash, probe)
		if f[at]&bit == 0 {
			return false
		}
	}
	return true
}

// place gives each probe a bit of its own, by the steps of SplitMix64.
func (f NameFilter) place(hash uint64, probe byte) (at uint64, bit byte) {
	hash += uint64(probe) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>30) * 0xbf58476d1ce4e5b9
	hash = (hash ^ hash>>27) * 0x94d049bb133111eb
	position := (hash ^ hash>>31) % (uint64(len(f)-1) * 8)
	return 1 + position/8, 1 << (position % 8)
}

// hashName is 64-bit FNV-1a. Unlike hash/fnv, it needs no copy of the name.
func hashName(name string) uint64 {
	hash := uint64(14695981039346656037)
	for i := range len(name) {
		hash = (hash ^ uint64(name[i])) * 1099511628211
	}
	return hash
}
