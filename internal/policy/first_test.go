package policy_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestTextFromAStoreStaysTextInAFirstPolicy(t *testing.T) {
	for _, text := range []string{"/a: b # c", "/${HOME}", "/\"\\\n  x: y", "/\x7f\u0085\u009b\u2028\ufeff", "/é😀"} {
		var first policy.First
		first.Add("folder", config.Draft{Name: "f", Text: config.Comment(text) + "\nolder_than: 1d\npath: " + config.Quote(text)})
		p, err := policy.Parse(config.Source{}, []byte(first.String()), []config.Kind{folder.Kind})
		if err != nil || p.Stores[0].Config.Location() != text {
			t.Errorf("%q does not come back (%v) from:\n%s", text, err, first.String())
		}
	}
}
