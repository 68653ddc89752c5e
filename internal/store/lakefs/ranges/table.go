// Package ranges reads the files in which lakeFS keeps its commits' entries: RocksDB block-based tables.
package ranges

import (
	"encoding/binary"
	"errors"
	"fmt"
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

// visitor sees one record. Its arguments are valid only during the call.
type visitor func(key, value []byte) error

// table is a whole file.
type table []byte

// each visits the records in key order. Every block's checksum is verified first.
func (t table) each(visit visitor) error {
	var buffer []byte
	return t.eachBlock(func(stored block) error { return stored.eachRecord(&buffer, visit) })
}

// eachBlock visits the blocks that have the records.
func (t table) eachBlock(visit func(block) error) error {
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
	return t.descend(index, levels, func(handle []byte) error {
		stored, err := t.block(handle)
		if err != nil {
			return err
		}
		return visit(stored)
	})
}

func (t table) indexLevels(metaindex []byte) (int, error) {
	levels := 0
	err := t.scan(metaindex, func(name, handle []byte) error {
		if string(name) != "rocksdb.properties" {
			return nil
		}
		levels = 1
		return t.scan(handle, func(name, value []byte) error {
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
	return t.scan(handle, func(_, below []byte) error { return t.descend(below, levels-1, visit) })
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

func (t table) block(handle []byte) (block, error) {
	offset, size, _ := cutHandle(handle)
	if offset+size+blockTrailer > uint64(len(t)) {
		return nil, corrupt("a block lies outside the file")
	}
	return block(t[offset : offset+size+blockTrailer]), nil
}

func (t table) scan(handle []byte, visit visitor) error {
	stored, err := t.block(handle)
	if err != nil {
		return err
	}
	return stored.scan(new([]byte), visit)
}
