package standin

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

func hash(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// store writes a file in the namespace. A test cannot go on without it.
func (c *call) store(key string, content []byte) {
	path := filepath.Join(c.folder, key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		panic(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		panic(err)
	}
}

// message is protobuf.
type message []byte

func (m message) text(field protowire.Number, value string) message {
	return protowire.AppendString(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) number(field protowire.Number, value int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), uint64(value))
}

func (m message) time(field protowire.Number, seconds int64) message {
	return m.text(field, string(message{}.number(1, seconds)))
}

func (c *call) writeTree(contents tree) string {
	values := map[string]message{}
	for path, e := range contents {
		kind := ranges.Relative
		if strings.Contains(e.address, "://") {
			kind = ranges.Full
		}
		values[path] = message{}.text(1, e.address).time(2, e.mtime).number(3, e.size).text(4, e.checksum).number(6, int64(kind))
	}
	return c.writeMetaRange(values)
}

func (c *call) dumpCommits() string {
	values := map[string]message{}
	for id, commit := range c.commits {
		m := message{}.text(1, id).time(4, commit.Date).text(5, commit.MetaRange).number(8, int64(commit.Version))
		for _, key := range slices.Sorted(maps.Keys(commit.Metadata)) {
			m = m.text(6, string(message{}.text(1, key).text(2, commit.Metadata[key])))
		}
		for _, parent := range commit.Parents {
			m = m.text(7, parent)
		}
		values[id] = m
	}
	return c.writeMetaRange(values)
}

// writeMetaRange ends a range at keys that their hash picks, so that commits share ranges as real ones do.
func (c *call) writeMetaRange(values map[string]message) string {
	if len(values) == 0 {
		return ""
	}
	raggedness := uint32(8)
	if len(values) > 1000 {
		raggedness = 512
	}
	var metaRange, current []record
	for i, key := range slices.Sorted(maps.Keys(values)) {
		current = append(current, newRecord(key, "", values[key]))
		if crc32.ChecksumIEEE([]byte(key))%raggedness == 0 || i == len(values)-1 {
			metaRange = append(metaRange, newRecord(key, c.writeTable(current), message{}.number(4, int64(len(current)))))
			current = nil
		}
	}
	return c.writeTable(metaRange)
}

type record struct{ key, value []byte }

func newRecord(key, identity string, data message) record {
	value := append(binary.AppendVarint(nil, int64(len(identity))), identity...)
	return record{append([]byte(key), make([]byte, ranges.KeyTrailer)...), append(binary.AppendVarint(value, int64(len(data))), data...)}
}

// writeTable writes the plainest table that the format allows: one data block, not compressed.
func (c *call) writeTable(records []record) string {
	var file []byte
	block := func(records ...record) (handle []byte) {
		start := len(file)
		for _, r := range records {
			file = binary.AppendUvarint(binary.AppendUvarint(append(file, 0), uint64(len(r.key))), uint64(len(r.value)))
			file = append(append(file, r.key...), r.value...)
		}
		file = append(file, 0, 0, 0, 0, 1, 0, 0, 0) // one restart, at the start
		handle = binary.AppendUvarint(binary.AppendUvarint(nil, uint64(start)), uint64(len(file)-start))
		file = append(file, 0)
		file = binary.LittleEndian.AppendUint32(file, ranges.Checksum(file[start:]))
		return handle
	}
	index := block(record{records[len(records)-1].key, block(records...)})
	metaindex := block(record{[]byte("rocksdb.properties"), block()})
	footer := make([]byte, ranges.FooterSize-12)
	copy(footer, slices.Concat([]byte{1}, metaindex, index))
	file = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(append(file, footer...), 2), ranges.Magic)
	id := hash(string(file))
	if _, err := os.Stat(filepath.Join(c.folder, "_lakefs", id)); err != nil { // someone may be reading it
		c.store("_lakefs/"+id, file)
	}
	return id
}
