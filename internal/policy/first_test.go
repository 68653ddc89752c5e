package policy_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storetest/folder"
)

func TestTextFromAStoreStaysTextInAFirstPolicy(t *testing.T) {
	for _, text := range []string{"/a: b # c", "/${HOME}", "/\"\\\n  x: y", "/\x7f\u0085\u009b\u2028\ufeff", "/é😀"} {
		var first policy.First
		first.Add("folder", retention.Draft{Name: "f", Text: retention.Comment(text) + "\nolder_than: 1d\npath: " + retention.Quote(text)})
		p, err := policy.Parse(retention.Source{}, []byte(first.String()), []retention.Kind{folder.Kind})
		if err != nil || p.Stores[0].Config.Location() != text {
			t.Errorf("%q does not come back (%v) from:\n%s", text, err, first.String())
		}
	}
}
