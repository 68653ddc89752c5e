// Package ranges reads the files in which lakeFS keeps its commits' entries: RocksDB block-based tables.
package ranges

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/klauspost/compress/snappy"
)

// ErrCorrupt is wrapped by every error about a file's content.
var ErrCorrupt = errors.New("corrupt")

func corrupt(what string) error { return fmt.Errorf("%w: %s", ErrCorrupt, what) }

// The table format's constants.
const (
	FooterSize = 53
	Magic      = 0x88e241b785f4cff7
	// KeyTrailer is the sequence number and kind that follow each key of a data block.
	KeyTrailer = 8

	blockTrailer  = 5
	twoLevelIndex = 2
	// maxExpansion is beyond what Snappy can achieve, and keeps a false length from being allocated.
	maxExpansion = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the masked CRC32C of a block and its compression byte.
func Checksum(block []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(block, castagnoli), -15) + 0xa282ead8
}

// visitor sees one record. Its arguments are valid only during the call.
type visitor func(key, value []byte) error

// table is a whole file.
type table []byte

// each visits the records in key order. Every block's checksum is verified first.
func (t table) each(visit visitor) error {
	if len(t) < FooterSize || binary.LittleEndian.Uint64(t[len(t)-8:]) != Magic {
		return corrupt("it does not end like a table, so it may be cut short")
	}
	footer := t[len(t)-FooterSize:]
	if footer[0] != 1 {
		return corrupt("its kind of checksum is not CRC32C")
	}
	metaindex := footer[1:]
	_, _, index := cutHandle(metaindex)
	levels, err := t.indexLevels(metaindex)
	if err != nil {
		return err
	}
	var buffer []byte
	return t.descend(index, levels, func(handle []byte) error {
		return t.scan(handle, &buffer, func(key, value []byte) error {
			if len(key) < KeyTrailer {
				return corrupt("a key is too short")
			}
			return visit(key[:len(key)-KeyTrailer], value)
		})
	})
}

func (t table) indexLevels(metaindex []byte) (int, error) {
	levels := 0
	err := t.scan(metaindex, new([]byte), func(name, handle []byte) error {
		if string(name) != "rocksdb.properties" {
			return nil
		}
		levels = 1
		return t.scan(handle, new([]byte), func(name, value []byte) error {
			if string(name) == "rocksdb.block.based.table.index.type" && len(value) > 0 && value[0] == twoLevelIndex {
				levels = 2
			}
			return nil
		})
	})
	if err == nil && levels == 0 {
		err = corrupt("it has no properties")
	}
	return levels, err
}

// descend visits the handles of the data blocks under an index.
func (t table) descend(handle []byte, levels int, visit func(handle []byte) error) error {
	if levels == 0 {
		return visit(handle)
	}
	return t.scan(handle, new([]byte), func(_, below []byte) error { return t.descend(below, levels-1, visit) })
}

// cutHandle returns a size that no file can hold when the handle is malformed.
func cutHandle(handle []byte) (offset, size uint64, rest []byte) {
	offset, rest = cutUvarint(handle)
	size, rest = cutUvarint(rest)
	return offset, size, rest
}

// cutUvarint gives a malformed or absurd number as one that fails every bounds check, and cannot overflow a sum.
func cutUvarint(b []byte) (uint64, []byte) {
	const tooLarge = 1 << 48
	n, width := binary.Uvarint(b)
	if width <= 0 {
		return tooLarge, nil
	}
	return min(n, tooLarge), b[width:]
}

func (t table) block(handle []byte, buffer *[]byte) ([]byte, error) {
	offset, size, _ := cutHandle(handle)
	if offset+size+blockTrailer > uint64(len(t)) {
		return nil, corrupt("a block lies outside the file")
	}
	stored := t[offset : offset+size+blockTrailer]
	if Checksum(stored[:size+1]) != binary.LittleEndian.Uint32(stored[size+1:]) {
		return nil, corrupt("a block fails its checksum")
	}
	switch stored[size] {
	case 0:
		return stored[:size], nil
	case 1:
		if length, err := snappy.DecodedLen(stored[:size]); err != nil || uint64(length) > maxExpansion*size {
			return nil, corrupt("a block does not decompress")
		}
		block, err := snappy.Decode((*buffer)[:cap(*buffer)], stored[:size])
		if err != nil {
			return nil, corrupt("a block does not decompress")
		}
		*buffer = block
		return block, nil
	}
	return nil, corrupt("a block's compression is not Snappy")
}

func (t table) scan(handle []byte, buffer *[]byte, visit visitor) error {
	block, err := t.block(handle, buffer)
	if err != nil {
		return err
	}
	if len(block) < 4 {
		return corrupt("a block is too short")
	}
	restarts := 4 * (1 + uint64(binary.LittleEndian.Uint32(block[len(block)-4:])))
	if restarts > uint64(len(block)) {
		return corrupt("a block is too short")
	}
	var key []byte
	for rest := block[:uint64(len(block))-restarts]; len(rest) > 0; {
		var shared, own, size uint64
		shared, rest = cutUvarint(rest)
		own, rest = cutUvarint(rest)
		size, rest = cutUvarint(rest)
		if shared > uint64(len(key)) || own+size > uint64(len(rest)) {
			return corrupt("a record runs past its block")
		}
		key = append(key[:shared], rest[:own]...)
		if err := visit(key, rest[own:own+size]); err != nil {
			return err
		}
		rest = rest[own+size:]
	}
	return nil
}
