package nested

import (
	"slices"
	"strings"
	"testing"
)

// FuzzParse reads any text, and then the same text quoted inside a list of structs, where it must be found unchanged.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`[{'name': 'O\'Neil, Pat', 'tags': {a=1}}, NULL]`, "[[[", "{a:"} {
		f.Add(seed)
	}
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	f.Fuzz(func(t *testing.T, text string) {
		if value, err := Parse(text); err != nil && len(value.At(nil)) > 0 {
			t.Errorf("%q is refused, and has the values %q", text, value.At(nil))
		}
		value, err := Parse("[{'id': 1, 'name': '" + quote(text) + "'}, NULL]")
		if err != nil || !slices.Equal(value.At([]string{"name"}), []string{text}) {
			t.Errorf("%q is read as %q (%v)", text, value.At(nil), err)
		}
	})
}
