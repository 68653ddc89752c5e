package erasure

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/retention"
)

// FuzzDrafts reads any text as a file, and then as a person's value, which must come back unchanged.
func FuzzDrafts(f *testing.F) {
	for _, seed := range []string{
		`{"name": "a", "who": {"email": ["someone@example.com"], "user": 7}, "received": "2027-01-31"}`, `{"who": "email=someone@example.com"}` + "\r\n\n", "\xff\xfe{\x00",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		drafts, err := ReadDrafts(strings.NewReader(strings.ReplaceAll(text, "someone", "private")))
		if err != nil && (drafts != nil || strings.Contains(err.Error(), "private")) {
			t.Errorf("%q gives %d requests, and the error %v", text, len(drafts), err)
		}
		line, err := json.Marshal(map[string]map[string]string{"who": {"user": text}})
		if err != nil || !utf8.ValidString(text) || len(line) >= maxDraftBytes {
			return
		}
		drafts, err = ReadDrafts(bytes.NewReader(line))
		if err != nil || len(drafts) != 1 || !slices.Equal(drafts[0].Who, []retention.Who{{Identifier: "user", Value: text}}) {
			t.Errorf("%s is read as %v (%v)", line, drafts, err)
		}
	})
}
