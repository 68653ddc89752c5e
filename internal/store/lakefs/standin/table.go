package standin

import (
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

// Message is protobuf.
type Message []byte

// Text appends a string, or a nested message.
func (m Message) Text(field protowire.Number, value string) Message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
}

// Number appends a varint.
func (m Message) Number(field protowire.Number, value int64) Message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

// Time appends a Timestamp.
func (m Message) Time(field protowire.Number, seconds int64) Message {
	return m.Text(field, string(Message{}.Number(1, seconds)))
}

// Record is one key of a table, and its value.
type Record struct{ key, value []byte }

// keyIsSet is the trailer of a key that has a value.
const keyIsSet = 1

// NewRecord encodes a value as lakeFS does.
func NewRecord(key, identity string, data Message) Record {
	value := append(binary.AppendVarint(nil, int64(len(identity))), identity...)
	return Record{binary.LittleEndian.AppendUint64([]byte(key), keyIsSet), append(binary.AppendVarint(value, int64(len(data))), data...)}
}

// Block encodes records, sharing nothing between their keys.
func Block(records ...Record) (block []byte) {
	for _, r := range records {
		block = binary.AppendUvarint(binary.AppendUvarint(append(block, 0), uint64(len(r.key))), uint64(len(r.value)))
		block = append(append(block, r.key...), r.value...)
	}
	return append(block, 0, 0, 0, 0, 1, 0, 0, 0) // one restart, at the start
}

// Table returns the plainest file that the format allows: one data block, stored as it is given.
func Table(data []byte, compression byte) []byte {
	return table([]Record{{[]byte{0xff}, data}}, compression)
}

// Packed returns a file that the real server can read too: the records, which are in order, in compressed blocks of about its size.
func Packed(records []Record) []byte {
	const perBlock, snappyBlock = 24, 1
	var blocks []Record
	for some := range slices.Chunk(records, perBlock) {
		blocks = append(blocks, Record{some[len(some)-1].key, snappy.Encode(nil, Block(some...))})
	}
	return table(blocks, snappyBlock)
}

// table takes each data block under its last key.
func table(blocks []Record, compression byte) (file []byte) {
	add := func(block []byte, compression byte) (handle []byte) {
		start := len(file)
		file = append(append(file, block...), compression)
		file = binary.LittleEndian.AppendUint32(file, ranges.Checksum(file[start:]))
		return binary.AppendUvarint(binary.AppendUvarint(nil, uint64(start)), uint64(len(block)))
	}
	for i := range blocks {
		blocks[i].value = add(blocks[i].value, compression)
	}
	index := add(Block(blocks...), 0)
	metaindex := add(Block(Record{[]byte("rocksdb.properties"), add(Block(), 0)}), 0)
	footer := make([]byte, ranges.FooterSize-12)
	copy(footer, slices.Concat([]byte{1}, metaindex, index))
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(append(file, footer...), 2), ranges.Magic)
}
