package retention

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

// Glob is a pattern with * (anything, / included), ? (one character), [abc], [!abc]
// and \ to take the next character literally. The zero Glob matches nothing.
type Glob struct {
	text   string
	prefix string
	exact  bool
	// open is set for the common "prefix*", which needs no regexp. That matters over millions of keys.
	open bool
	re   *regexp.Regexp
	// anyCase is compiled when it is first needed.
	anyCase func() *regexp.Regexp
}

// ParseGlob compiles a pattern.
func ParseGlob(text string) (Glob, error) {
	if strings.TrimSpace(text) == "" {
		return Glob{}, errors.New(`the pattern is empty; everything is spelled "*"`)
	}
	if !utf8.ValidString(text) {
		return Glob{}, fmt.Errorf("pattern %q is not UTF-8; write ? for each such byte", text)
	}
	g := Glob{text: text, exact: true}
	var expr, prefix strings.Builder
	chars := []rune(text)
	for i := 0; i < len(chars); i++ {
		switch chars[i] {
		case '*':
			g.open = g.exact && i == len(chars)-1
			g.exact = false
			expr.WriteString(".*")
		case '?':
			g.exact = false
			expr.WriteString(".")
		case '[':
			g.exact = false
			class, _, closed := strings.Cut(string(chars[i+1:]), "]")
			if !closed || strings.TrimLeft(class, "!^") == "" {
				return Glob{}, fmt.Errorf(`pattern %q has an empty or unclosed [; write \[ for the character itself`, text)
			}
			i += len([]rune(class)) + 1
			if class[0] == '!' {
				class = "^" + class[1:]
			}
			expr.WriteString("[" + strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(class) + "]")
		case '\\':
			i++
			if i == len(chars) {
				return Glob{}, fmt.Errorf("pattern %q ends in a backslash", text)
			}
			fallthrough
		default:
			expr.WriteString(regexp.QuoteMeta(string(chars[i])))
			if g.exact {
				prefix.WriteRune(chars[i])
			}
		}
	}
	re, err := regexp.Compile(`(?s)\A` + expr.String() + `\z`)
	if err != nil {
		return Glob{}, fmt.Errorf("pattern %q: %w", text, err)
	}
	g.prefix = prefix.String()
	g.re = re
	g.anyCase = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?i)" + re.String()) })
	return g, nil
}

// Everything is the pattern "*".
func Everything() Glob { return Glob{text: "*", open: true, re: regexp.MustCompile(``)} }

// Match reports whether all of name fits the pattern.
func (g Glob) Match(name string) bool {
	if g.re == nil || !strings.HasPrefix(name, g.prefix) {
		return false
	}
	return g.open || g.re.MatchString(name)
}

// MatchIgnoringCase is Match for a store whose names are not case-sensitive.
func (g Glob) MatchIgnoringCase(name string) bool {
	return g.Match(name) || g.anyCase != nil && g.anyCase().MatchString(name)
}

// IgnoringCase returns the pattern for a store whose names are not case-sensitive.
func (g Glob) IgnoringCase() Glob {
	if g.re == nil {
		return g
	}
	return Glob{text: g.text, re: regexp.MustCompile("(?i)" + g.re.String())}
}

// Prefix returns the literal text that every match starts with.
func (g Glob) Prefix() string { return g.prefix }

// IsLiteral reports whether the pattern has no wildcard, so that Prefix is its only match.
func (g Glob) IsLiteral() bool { return g.exact }

// MayMatchUnder reports whether a name that starts with prefix could match. It errs towards yes.
func (g Glob) MayMatchUnder(prefix string) bool {
	return g.re != nil && (strings.HasPrefix(g.prefix, prefix) || !g.exact && strings.HasPrefix(prefix, g.prefix))
}

// IsZero reports whether no pattern was given.
func (g Glob) IsZero() bool { return g.re == nil }

func (g Glob) String() string { return g.text }

// MarshalText implements encoding.TextMarshaler.
func (g Glob) MarshalText() ([]byte, error) { return []byte(g.text), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *Glob) UnmarshalText(text []byte) (err error) {
	*g, err = ParseGlob(string(text))
	return err
}

// Globs is a selector: one pattern or a list of them.
type Globs []Glob

// Match reports whether any pattern matches name.
func (gs Globs) Match(name string) bool {
	for _, g := range gs {
		if g.Match(name) {
			return true
		}
	}
	return false
}

var globSpecial = regexp.MustCompile(`[*?\[\\]`)

// EscapeGlob gives the pattern that matches only this text.
func EscapeGlob(text string) string { return globSpecial.ReplaceAllString(text, `\$0`) }

// Prefix selects names by their start. Everything is spelled "*", which reads as the empty prefix.
type Prefix string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Prefix) UnmarshalText(text []byte) error {
	*p = Prefix(text)
	if *p == "*" {
		*p = ""
	} else if strings.Contains(string(text), "*") {
		return fmt.Errorf(`%q is not a prefix: it is taken literally, so leave out the *, or write "*" alone for everything`, text)
	}
	return nil
}
