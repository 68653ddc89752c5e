package archive

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

// A filter that lacked one of its segment's names would hide that record from explain.
func FuzzNameFilter(f *testing.F) {
	f.Add("a b b  c", []byte{8, 0xff})
	f.Fuzz(func(t *testing.T, text string, damaged []byte) {
		names := strings.Split(text, " ")
		var hashes nameHashes
		for i, name := range names {
			hashes.add(retention.Record{Name: retention.ID(name), Parent: retention.ID(names[i/2])})
		}
		filter := hashes.filter()
		for _, name := range names {
			if !filter.MayHave(name) {
				t.Errorf("the filter of %q lacks %q", names, name)
			}
			NameFilter(damaged).MayHave(name) // must not panic
		}
	})
}
