// Package draft writes one store's part of a first policy.
package draft

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Writer gathers a store's keys, and its list of rules.
type Writer struct {
	draft config.Draft
	rules []string
	names []string
	// inForce is set once a rule is more than a guess.
	inForce bool
}

// New starts a draft with its url key. If the URL has credentials in it, the draft names the environment variable instead.
func New(name string, url config.URL, variable string) *Writer {
	w := &Writer{draft: config.Draft{Name: name}}
	if url.String() == url.Reveal() {
		w.Key("url", url.Reveal())
	} else {
		w.draft.Text = fmt.Sprintf("url: ${%s}   %s\n", variable, config.Comment(url.String()+", with its credentials"))
		w.draft.Variables = []string{variable}
	}
	return w
}

// Key adds a key of the store itself.
func (w *Writer) Key(key, value string) { w.draft.Text += key + ": " + config.Quote(value) + "\n" }

// Comment adds a line among the rules.
func (w *Writer) Comment(format string, args ...any) {
	w.rules = append(w.rules, config.Comment(fmt.Sprintf(format, args...)))
}

// Rule adds a rule that the store has already. Its name is made from any text, and keys are YAML such as "a: 1, b: 2".
func (w *Writer) Rule(name, keys string) { w.inForce = w.add("", name, keys) || w.inForce }

// Guess adds a rule that is only a suggestion.
func (w *Writer) Guess(name, keys string) { w.add(config.Guess, name, keys) }

var notInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// strayByte is how a byte that is not UTF-8 is quoted. YAML would read it as a letter, and so as another name.
var strayByte = regexp.MustCompile(`\\x[89a-f]`)

const nameLength = 60

func (w *Writer) add(mark, text, keys string) bool {
	if retention.Printable(keys) != keys || strayByte.MatchString(strings.ReplaceAll(keys, `\\`, "")) {
		w.Comment("no rule is drafted for %s, since its name has control characters or is not UTF-8", text)
		return false
	}
	stem := fmt.Sprintf("%.*s", nameLength, strings.Trim(notInName.ReplaceAllString(text, "_"), "_"))
	if stem == "" {
		stem = "rule"
	}
	name := stem
	for n := 2; slices.Contains(w.names, name) || name == retention.ErasureRule; n++ {
		name = fmt.Sprint(stem, "_", n)
	}
	w.names = append(w.names, name)
	w.rules = append(w.rules, fmt.Sprintf("%s- {name: %q, %s}", mark, name, keys))
	return true
}

// Finish puts the rules under a key. If all of them are guesses, the key is commented out too, since a policy may have no empty list.
func (w *Writer) Finish(key string) config.Draft {
	done, indent := w.draft, "  "
	switch {
	case w.inForce:
		done.Text += key + ":\n"
	case len(w.names) > 0:
		done.Text += config.Guess + key + ":\n"
	default:
		indent = ""
	}
	for _, line := range w.rules {
		done.Text += indent + line + "\n"
	}
	return done
}
