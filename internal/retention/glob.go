package retention

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"
	"unicode/utf8"
)

// Glob is a pattern with * (anything, / included), ? (one character), [abc], [!abc]
// and \ to take the next character literally. The zero Glob matches nothing.
type Glob struct {
	text   string
	prefix string
	// suffix is literal text that every match ends with. Like prefix, it spares most names the regexp.
	suffix string
	exact  bool
	// open is set for the common "prefix*", which needs no regexp. That matters over millions of keys.
	open bool
	// pieces are the runs of literal text, all of which every match has in it.
	pieces []string
	// re and anyCase are compiled when they are first needed, since most of thousands of holds never need them.
	re, anyCase func() *regexp.Regexp
}

// ParseGlob compiles a pattern.
func ParseGlob(text string) (Glob, error) {
	if err := checkPatternText(text); err != nil {
		return Glob{}, err
	}
	g := Glob{text: text, exact: true}
	var expr, piece strings.Builder
	endPiece := func() {
		if g.exact {
			g.prefix = piece.String()
		}
		if piece.Len() > 0 {
			g.pieces = append(g.pieces, piece.String())
		}
		piece.Reset()
	}
	addWildcard := func(regular string) {
		endPiece()
		g.exact = false
		expr.WriteString(regular)
	}
	chars := []rune(text)
	for i := 0; i < len(chars); i++ {
		switch chars[i] {
		case '*':
			g.open = g.exact && i == len(chars)-1
			addWildcard(".*")
		case '?':
			addWildcard(".")
		case '[':
			class, _, closed := strings.Cut(string(chars[i+1:]), "]")
			regular, err := regularClass(class, closed)
			if err != nil {
				return Glob{}, fmt.Errorf(`pattern %q has %w; write \[ for the character itself`, text, err)
			}
			i += len([]rune(class)) + 1
			addWildcard(regular)
		case '\\':
			i++
			if i == len(chars) {
				return Glob{}, fmt.Errorf("pattern %q ends in a backslash", text)
			}
			fallthrough
		default:
			expr.WriteString(regexp.QuoteMeta(string(chars[i])))
			piece.WriteRune(chars[i])
		}
	}
	g.suffix = piece.String()
	endPiece()
	return g.matching(expr.String()), nil
}

// maxPatternBytes keeps a pattern well inside what a regexp can hold.
const maxPatternBytes = 64 << 10

func checkPatternText(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New(`the pattern is empty; everything is spelled "*"`)
	case !utf8.ValidString(text):
		return fmt.Errorf("pattern %q is not UTF-8; write ? for each such byte", text)
	case len(text) > maxPatternBytes:
		return fmt.Errorf("the pattern has %d bytes, and the limit is %d; end it with * after its start", len(text), maxPatternBytes)
	}
	return nil
}

// regularClass turns what stands between a pattern's brackets into a regular expression.
func regularClass(class string, closed bool) (string, error) {
	if !closed || strings.TrimLeft(class, "!^") == "" {
		return "", errors.New("an empty or unclosed [")
	}
	if class[0] == '!' {
		class = "^" + class[1:]
	}
	regular := "[" + strings.NewReplacer(`\`, `\\`, `[`, `\[`).Replace(class) + "]"
	if _, err := syntax.Parse(regular, syntax.Perl); err != nil {
		return "", fmt.Errorf("a [ that cannot be read (%w)", err)
	}
	return regular, nil
}

// matching gives the pattern a regular expression, which must be a valid one.
func (g Glob) matching(expr string) Glob {
	whole := `\A(?:` + expr + `)\z`
	g.re = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?s)" + whole) })
	g.anyCase = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?is)" + whole) })
	return g
}

// Everything is the pattern "*".
func Everything() Glob { return StartingWith("") }

// StartingWith is the pattern of all names that have a prefix.
func StartingWith(prefix string) Glob {
	g := Glob{text: EscapeGlob(prefix) + "*", prefix: prefix, open: true}
	if prefix != "" {
		g.pieces = []string{prefix}
	}
	return g.matching(regexp.QuoteMeta(prefix) + ".*")
}

// Match reports whether all of name fits the pattern.
func (g Glob) Match(name string) bool {
	if g.re == nil || !strings.HasPrefix(name, g.prefix) {
		return false
	}
	if g.exact {
		return name == g.prefix
	}
	return g.open || strings.HasSuffix(name, g.suffix) && g.re().MatchString(name)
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
	return Glob{text: g.text, re: g.anyCase, anyCase: g.anyCase}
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
