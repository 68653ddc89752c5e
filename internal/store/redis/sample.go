package redis

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
)

// sample has the keys of a rule as an apply left them. It takes those whose checksum starts
// with `shift` zero bits: all of them, until there are too many.
type sample struct {
	shift uint32
	// window is the TTL, in seconds, that the apply gave to the keys that were waiting for one.
	window uint32
	keys   []sampledKey
}

// sampledKey is the checksum of a key's name, followed by its expiry in Unix seconds. It is one number so that it sorts quickly.
type sampledKey uint64

// These take the place of an expiry.
const (
	// withheld is for a key that a hold or a block kept from getting one.
	withheld = 0
	// waiting is for a key that had yet to be given one, or whose expiry is not known.
	waiting = math.MaxUint32
)

func newSampledKey(sum, expiry uint32) sampledKey { return sampledKey(sum)<<32 | sampledKey(expiry) }

func (k sampledKey) sum() uint32    { return uint32(k >> 32) }
func (k sampledKey) expiry() uint32 { return uint32(k) }

// sampleSize keeps a rule's memos to a few megabytes.
const sampleSize = 250_000

// A sample is stored as two memos under the rule's name: the shift and the checksums, and the window and the expiries.
const (
	checksumsPrefix = "census/"
	expiriesPrefix  = "expiries/"
)

func (s *sample) takes(sum uint32) bool { return sum<<s.shift>>s.shift == sum }

func (s *sample) add(key sampledKey) {
	if s.takes(key.sum()) {
		s.keys = append(s.keys, key)
	}
	for len(s.keys) > sampleSize && s.shift < 32 {
		s.coarsen(s.shift + 1)
	}
}

func (s *sample) coarsen(shift uint32) {
	s.shift = max(s.shift, shift)
	s.keys = slices.DeleteFunc(s.keys, func(key sampledKey) bool { return !s.takes(key.sum()) })
}

// find is for a sample that has been stored, and so is sorted.
func (s *sample) find(sum uint32) (sampledKey, bool) {
	i, _ := slices.BinarySearch(s.keys, newSampledKey(sum, 0))
	if i == len(s.keys) || s.keys[i].sum() != sum {
		return 0, false
	}
	return s.keys[i], true
}

func (s *sample) memos(rule string) map[string]string {
	slices.Sort(s.keys)
	sums := binary.BigEndian.AppendUint32(nil, s.shift)
	expiries := binary.BigEndian.AppendUint32(nil, s.window)
	for i, key := range s.keys {
		// Of two keys with one checksum the later expiry counts, so that neither seems to have been renewed.
		if i+1 == len(s.keys) || s.keys[i+1].sum() != key.sum() {
			sums = binary.BigEndian.AppendUint32(sums, key.sum())
			expiries = binary.BigEndian.AppendUint32(expiries, key.expiry())
		}
	}
	encode := base64.StdEncoding.EncodeToString
	return map[string]string{checksumsPrefix + rule: encode(sums), expiriesPrefix + rule: encode(expiries)}
}

// parseSample takes the values of the two memos. Without the second, no expiry is known.
func parseSample(sumsMemo, expiriesMemo string) (*sample, error) {
	sums, err := base64.StdEncoding.DecodeString(sumsMemo)
	if err != nil || len(sums) == 0 || len(sums)%4 != 0 {
		return nil, fmt.Errorf("a memo under %s is damaged", checksumsPrefix)
	}
	expiries, err := base64.StdEncoding.DecodeString(expiriesMemo)
	if err != nil || len(expiries) != len(sums) {
		expiries = slices.Repeat([]byte{0xff}, len(sums))
	}
	word := binary.BigEndian.Uint32
	s := &sample{shift: word(sums), window: word(expiries), keys: make([]sampledKey, 0, len(sums)/4)}
	for at := 4; at < len(sums); at += 4 {
		s.keys = append(s.keys, newSampledKey(word(sums[at:]), word(expiries[at:])))
	}
	return s, nil
}
