package archive

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// Expiry deletes a segment by its name and the known endings, which must give back the very file that was listed.
func FuzzFileName(f *testing.F) {
	for _, seed := range []string{"20260131T120000.000000Z-abcdefgh.jsonl.zst", "20260131T120000.000000Z-abcdefgh.manifest.json", ".partial-12", "notes.txt"} {
		f.Add("store/rule/2026-01-31/" + seed)
	}
	f.Fuzz(func(t *testing.T, file string) {
		entry, own := parseEntry(file)
		ending, named := strings.CutPrefix(file, entry.Segment)
		if own && (!named || !strings.HasPrefix(file, entry.Store+"/") || !slices.Contains([]string{"", plainEnding, encryptedEnding, manifestEnding}, ending)) {
			t.Errorf("%q is taken for %+v", file, entry)
		}
	})
}

// FuzzSegment also compresses its input, since random bytes are seldom zstd.
func FuzzSegment(f *testing.F) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		f.Fatal(err)
	}
	line := []byte(`{"id":"base64:/w==","name":"a","time":"2026-01-31T12:00:00Z","seq":1,"data":{"a":1}}` + "\n")
	f.Add(line)
	f.Add(encoder.EncodeAll(line, nil))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, file := range [][]byte{input, encoder.EncodeAll(input, nil)} {
			err := new(Archive).decode("segment", false, bytes.NewReader(file), func(storedRecord) error { return nil })
			if _, damaged := errors.AsType[DamageError](err); err != nil && !damaged {
				t.Errorf("it is neither read nor damaged: %v", err)
			}
		}
	})
}
