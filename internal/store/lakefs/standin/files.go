package standin

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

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

func (c *call) writeTree(contents tree) string {
	values := map[string]Message{}
	for path, e := range contents {
		kind := ranges.Relative
		if strings.Contains(e.address, "://") {
			kind = ranges.Full
		}
		values[path] = Message{}.Text(1, e.address).Time(2, e.mtime).Number(3, e.size).Text(4, e.checksum).Number(6, int64(kind))
	}
	return c.writeMetaRange(values)
}

func (c *call) dumpCommits() string {
	values := map[string]Message{}
	for id, commit := range c.commits {
		m := Message{}.Text(1, id).Time(4, commit.Date).Text(5, commit.MetaRange).Number(8, int64(commit.Version))
		for _, key := range slices.Sorted(maps.Keys(commit.Metadata)) {
			m = m.Text(6, string(Message{}.Text(1, key).Text(2, commit.Metadata[key])))
		}
		for _, parent := range commit.Parents {
			m = m.Text(7, parent)
		}
		values[id] = m
	}
	return c.writeMetaRange(values)
}

// writeMetaRange ends a range at keys that their hash picks, so that commits share ranges as real ones do.
func (c *call) writeMetaRange(values map[string]Message) string {
	if len(values) == 0 {
		return ""
	}
	raggedness := uint32(8)
	if len(values) > 100 {
		raggedness = 512
	}
	var metaRange, current []Record
	for i, key := range slices.Sorted(maps.Keys(values)) {
		current = append(current, NewRecord(key, "", values[key]))
		if crc32.ChecksumIEEE([]byte(key))%raggedness == 0 || i == len(values)-1 {
			metaRange = append(metaRange, NewRecord(key, c.writeTable(current), Message{}.Number(4, int64(len(current)))))
			current = nil
		}
	}
	return c.writeTable(metaRange)
}

func (c *call) writeTable(records []Record) string {
	file := Table(Block(records...), 0)
	id := hash(string(file))
	if _, err := os.Stat(filepath.Join(c.folder, "_lakefs", id)); err != nil { // someone may be reading it
		c.store("_lakefs/"+id, file)
	}
	return id
}
