package draft

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

func TestAnyNameStaysText(t *testing.T) {
	for _, name := range []string{"<<", "*a", "&a", "!a", "null", "~", "1e3", "yes", "a: b", "a #b", "}", `"`, `\xff`, "a\nb", "\u0085", "\u2028", "é", "erasure"} {
		var w Writer
		w.Comment("%s", name)
		w.Rule(name, "match: "+config.Quote(name))
		var read struct{ Rules []map[string]any }
		if err := yaml.Unmarshal([]byte(w.Finish("rules").Text), &read); err != nil || len(read.Rules) != 1 {
			t.Fatalf("%q is read as %v (%v)", name, read, err)
		}
		ruleName, isText := read.Rules[0]["name"].(string)
		if read.Rules[0]["match"] != name || !isText || ruleName == retention.ErasureRule {
			t.Errorf("%q is read as %v", name, read)
		}
	}
}

func TestANameThatIsNotUTF8GetsNoRule(t *testing.T) {
	var w Writer
	w.Guess("caf\xe9", "match: "+config.Quote("caf\xe9"))
	text := w.Finish("rules").Text
	if strings.Contains(text, "match") {
		t.Errorf("this would match café instead:\n%s", text)
	}
}
