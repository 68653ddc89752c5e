package expiries

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A sample is stored as two memos under its rule's name: the zero bits and the checksums, and the window and the expiries.
const (
	checksumsPrefix = "census/"
	expiriesPrefix  = "expiries/"
)

// Memos gives the sample as a batch's watermarks.
func (s *Sample) Memos(rule string) map[string]string {
	slices.Sort(s.entries)
	sums := binary.BigEndian.AppendUint32(nil, s.zeroBits)
	expiries := binary.BigEndian.AppendUint32(nil, s.Window)
	for i, e := range s.entries {
		// Of two items with one checksum the later expiry counts, so that neither seems to have been renewed.
		if i+1 == len(s.entries) || s.entries[i+1].sum() != e.sum() {
			sums = binary.BigEndian.AppendUint32(sums, uint32(e.sum()))
			expiries = binary.BigEndian.AppendUint32(expiries, e.expiry())
		}
	}
	encode := base64.StdEncoding.EncodeToString
	return map[string]string{checksumsPrefix + rule: encode(sums), expiriesPrefix + rule: encode(expiries)}
}

// Load reads a rule's sample. It is nil before the rule's first apply.
func Load(ctx context.Context, memos retention.Memos, rule string) (*Sample, error) {
	sums, err := storekit.LoadText(ctx, memos, checksumsPrefix+rule)
	if err != nil || sums == "" {
		return nil, err
	}
	expiries, err := storekit.LoadText(ctx, memos, expiriesPrefix+rule)
	if err != nil {
		return nil, err
	}
	sample, err := Parse(sums, expiries)
	if err != nil {
		return nil, retention.MemoError{Key: checksumsPrefix + rule}
	}
	return sample, nil
}

// Parse takes the values of the two memos. Without the second, no expiry is known.
func Parse(sumsMemo, expiriesMemo string) (*Sample, error) {
	sums, err := base64.StdEncoding.DecodeString(sumsMemo)
	if err != nil || len(sums) == 0 || len(sums)%4 != 0 {
		return nil, errors.New("the sample's checksums are damaged")
	}
	expiries, err := base64.StdEncoding.DecodeString(expiriesMemo)
	if err != nil || len(expiries) != len(sums) {
		expiries = slices.Repeat([]byte{0xff}, len(sums))
	}
	word := binary.BigEndian.Uint32
	s := &Sample{zeroBits: word(sums), Window: word(expiries), entries: make([]entry, 0, len(sums)/4)}
	for at := 4; at < len(sums); at += 4 {
		s.entries = append(s.entries, newEntry(Checksum(word(sums[at:])), word(expiries[at:])))
	}
	return s, nil
}

// partPrefix starts the key of a memo of one worker's sample. It goes on with the part's name, a space and the memo's usual key.
const partPrefix = "node "

// KeyInPart is the key under which a scan of one part of a store saves a memo of its sample.
func KeyInPart(part, key string) string { return partPrefix + part + " " + key }

// JoinParts replaces the parts' samples with one for each rule.
func JoinParts(ctx context.Context, memos retention.Memos) error {
	parts, err := memos.Load(ctx, partPrefix)
	if err != nil {
		return err
	}
	changes, joined := map[string]string{}, map[string]*Sample{}
	for key, sums := range parts {
		changes[key] = ""
		prefix, rule, isSums := strings.Cut(key, " "+checksumsPrefix)
		if !isSums {
			continue
		}
		part, err := Parse(sums, parts[prefix+" "+expiriesPrefix+rule])
		if err != nil {
			return retention.MemoError{Key: key}
		}
		joined[rule] = cmp.Or(joined[rule], &Sample{Window: part.Window})
		joined[rule].coarsen(part.zeroBits)
		for _, e := range part.entries {
			joined[rule].Add(e.sum(), e.expiry())
		}
	}
	for rule, whole := range joined {
		maps.Copy(changes, whole.Memos(rule))
	}
	return memos.Save(ctx, changes)
}
