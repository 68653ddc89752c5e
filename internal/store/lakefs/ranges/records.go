package ranges

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
)

// Range is a metarange's description of one of its ranges.
type Range struct {
	ID    string
	Count uint64
}

// AddressType says how to read an entry's address.
type AddressType uint64

// The types of address. Entries from early releases are Unstated.
const (
	Unstated AddressType = iota
	Relative
	Full
)

// Entry is one object in a range. Its slices are valid only while it is being visited.
type Entry struct {
	Path, Address []byte
	AddressType   AddressType
	Mtime, Size   int64
}

var fileID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// IsID reports whether id can name a range or metarange.
func IsID(id string) bool { return fileID.MatchString(id) }

// ReadMetaRange returns the ranges that a metarange lists.
func ReadMetaRange(file []byte) ([]Range, error) {
	var all []Range
	err := table(file).each(values(func(_, identity, data []byte) error {
		r := Range{ID: string(identity)}
		err := eachField(data, func(f field) {
			if f.number == 4 {
				r.Count = f.integer
			}
		})
		all = append(all, r)
		return err
	}))
	if err == nil && slices.ContainsFunc(all, func(r Range) bool { return !IsID(r.ID) }) {
		err = corrupt("it is not a metarange")
	}
	return all, err
}

// EachEntry visits the objects in the range's file. After an error, what was visited is not the whole.
func (r Range) EachEntry(file []byte, visit func(Entry) error) error {
	return r.each(file, entries(visit))
}

func entries(visit func(Entry) error) visitor {
	return func(path, data []byte) error {
		entry := Entry{Path: path}
		err := eachField(data, func(f field) {
			switch f.number {
			case 1:
				entry.Address = f.bytes
			case 2:
				entry.Mtime = f.seconds()
			case 3:
				entry.Size = int64(f.integer)
			case 6:
				entry.AddressType = AddressType(f.integer)
			}
		})
		if err != nil {
			return err
		}
		return visit(entry)
	}
}

// LastPaths returns the path at which each range of a metarange ends.
func LastPaths(file []byte) (paths []string, err error) {
	err = table(file).each(func(key, _ []byte) error {
		paths = append(paths, string(key))
		return nil
	})
	return paths, err
}

// EachCommit visits the commits in the file of a range that a dump wrote.
func (r Range) EachCommit(file []byte, visit func(api.Commit)) error {
	return r.each(file, func(id, data []byte) error {
		commit := api.Commit{ID: string(id), Metadata: map[string]string{}}
		err := eachField(data, func(f field) {
			switch f.number {
			case 4:
				commit.Date = f.seconds()
			case 5:
				commit.MetaRange = string(f.bytes)
			case 6:
				commit.Metadata[string(f.inner(1).bytes)] = string(f.inner(2).bytes)
			case 7:
				commit.Parents = append(commit.Parents, string(f.bytes))
			case 8:
				commit.Version = int(f.integer)
			}
		})
		visit(commit)
		return err
	})
}

func (r Range) each(file []byte, visit visitor) error {
	var count uint64
	if err := table(file).each(counting(&count, visit)); err != nil {
		return err
	}
	return r.holdTo(count)
}

func counting(count *uint64, visit visitor) visitor {
	return values(func(key, _, data []byte) error {
		*count++
		return visit(key, data)
	})
}

// holdTo holds a file to the count in its metarange, which a sound but different file would miss.
func (r Range) holdTo(count uint64) error {
	// Early releases recorded no count.
	if count != r.Count && (r.Count != 0 || count == 0) {
		return corrupt(fmt.Sprintf("it has %d records where its metarange says %d", count, r.Count))
	}
	return nil
}

func values(visit func(key, identity, data []byte) error) visitor {
	return func(key, value []byte) error {
		identity, rest, whole := cutSized(value)
		data, _, wholeData := cutSized(rest)
		if !whole || !wholeData {
			return corrupt("a value is cut short")
		}
		return visit(key, identity, data)
	}
}

func cutSized(b []byte) (part, rest []byte, ok bool) {
	size, width := binary.Varint(b)
	if width <= 0 || size < 0 || size > int64(len(b)-width) {
		return nil, nil, false
	}
	return b[width:][:size], b[width:][size:], true
}

// field is one field of a protobuf message.
type field struct {
	number  protowire.Number
	integer uint64
	bytes   []byte
}

func eachField(message []byte, visit func(field)) error {
	for len(message) > 0 {
		number, kind, width := protowire.ConsumeTag(message)
		if width < 0 {
			return corrupt("a record is not protobuf")
		}
		message = message[width:]
		f := field{number: number}
		switch kind {
		case protowire.VarintType:
			f.integer, width = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			f.bytes, width = protowire.ConsumeBytes(message)
		default:
			width = protowire.ConsumeFieldValue(number, kind, message)
		}
		if width < 0 {
			return corrupt("a record is not protobuf")
		}
		message = message[width:]
		visit(f)
	}
	return nil
}

// inner returns a field of the message in f; the zero field if it is not there.
func (f field) inner(number protowire.Number) (found field) {
	_ = eachField(f.bytes, func(inner field) { // the block's checksum has vouched for these bytes
		if inner.number == number {
			found = inner
		}
	})
	return found
}

func (f field) seconds() int64 { return int64(f.inner(1).integer) }
