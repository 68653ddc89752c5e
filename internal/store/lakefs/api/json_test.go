package api

import (
	"encoding/json"
	"strings"
	"testing"

	quickjson "github.com/segmentio/encoding/json"
)

// A collection lists each branch twice. With encoding/json it would take about a quarter more CPU time.
func BenchmarkListing(b *testing.B) {
	const entry = `{"checksum":"d41d8cd98f00b204e9800998ecf8427e","content_type":"application/octet-stream","mtime":1790000000,` +
		`"path":"tables/a/part-00001234.parquet","path_type":"object","physical_address":"local://repo/data/g9abcdefghij/csabcdefghij","size_bytes":1234}`
	page := []byte("[" + strings.Repeat(entry+",", 999) + entry + "]")
	for name, unmarshal := range map[string]func([]byte, any) error{"fast": quickjson.Unmarshal, "standard": json.Unmarshal} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var objects []Object
				if err := unmarshal(page, &objects); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
