package retention

import (
	"regexp"
	"strings"
	"sync"
)

// Pattern is what a hold names: a glob, and also its own text. So a name can be pasted, whatever brackets or backslashes it has.
type Pattern struct{ Glob }

// WholeStore is the pattern "*".
func WholeStore() Pattern { return Pattern{Everything()} }

// ParsePattern reads a hold's pattern. A text that is no valid glob, such as "a[b", stands for itself alone.
func ParsePattern(text string) (Pattern, error) {
	if err := checkPatternText(text); err != nil {
		return Pattern{}, err
	}
	glob, err := ParseGlob(text)
	if err != nil {
		literal := Glob{text: text, prefix: text, exact: true, pieces: []string{text}}
		return Pattern{literal.matching(regexp.QuoteMeta(text))}, nil //nolint:nilerr // it is a name, and no glob
	}
	// The wildcards * and ? match themselves anyway.
	special := strings.IndexAny(text, `[\`)
	if special < 0 {
		return Pattern{glob}, nil
	}
	both := glob
	both.prefix = glob.prefix[:min(special, len(glob.prefix))]
	both.suffix = ""
	both.exact = false
	both.open = false
	both.re = orText(glob.re, "(?s)", text)
	both.anyCase = orText(glob.anyCase, "(?is)", text)
	return Pattern{both}, nil
}

func orText(re func() *regexp.Regexp, flags, text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(re().String() + "|" + flags + `\A` + regexp.QuoteMeta(text) + `\z`)
	})
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}
