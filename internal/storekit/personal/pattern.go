package personal

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// Match is an entry that finds people by the names of their items.
type Match struct {
	Match Pattern `json:"match" policy:"required"`
}

// Pattern is a glob with {IDENTIFIER} in it. A value goes in as literal text. Any other brace stands for itself.
type Pattern struct {
	text string
	// parts are the globs before, between and after the placeholders.
	parts       []part
	identifiers []string
}

type part struct {
	text string
	// glob is zero for an empty part.
	glob retention.Glob
	// first and last are the literal characters that touch the placeholders.
	first, last string
}

func (p part) match(text string) bool {
	if p.text == "" {
		return text == ""
	}
	return p.glob.Match(text)
}

// token is a placeholder, an escaped character, a class, or any other character.
var token = regexp.MustCompile(`(?s)\{(` + config.IdentifierForm + `)\}|\\.|\[[^\]]*\]|.`)

func isWildcard(token string) bool { return token == "*" || token == "?" || token[0] == '[' }

// ParsePattern refuses a placeholder that has no literal text between it and a wildcard, since u7* would take u70.
func ParsePattern(text string) (Pattern, error) {
	if _, err := retention.ParseGlob(text); err != nil {
		return Pattern{}, err
	}
	p := Pattern{text: text}
	tokens := [][]string{nil}
	for _, found := range token.FindAllStringSubmatch(text, -1) {
		if found[1] == "" {
			tokens[len(tokens)-1] = append(tokens[len(tokens)-1], found[0])
			continue
		}
		p.identifiers = append(p.identifiers, found[1])
		tokens = append(tokens, nil)
	}
	if len(p.identifiers) == 0 {
		return Pattern{}, fmt.Errorf("pattern %q has no placeholder such as {user}, so it would match the same items for everybody", text)
	}
	for i, own := range tokens {
		one, err := newPart(own, i > 0, i < len(p.identifiers))
		if err != nil {
			return Pattern{}, fmt.Errorf("pattern %q %w", text, err)
		}
		p.parts = append(p.parts, one)
	}
	return p, nil
}

func newPart(tokens []string, followsOne, precedesOne bool) (part, error) {
	if len(tokens) == 0 && followsOne && precedesOne {
		return part{}, errors.New("has two placeholders with nothing between them")
	}
	if len(tokens) == 0 {
		return part{}, nil
	}
	first := tokens[0]
	last := tokens[len(tokens)-1]
	if followsOne && isWildcard(first) || precedesOne && isWildcard(last) {
		return part{}, errors.New("has a placeholder next to a wildcard, which would take u70 for u7; put the separator between them")
	}
	p := part{text: strings.Join(tokens, ""), first: strings.TrimPrefix(first, `\`), last: strings.TrimPrefix(last, `\`)}
	// The backslash lets a part be a lone space, which is no pattern by itself.
	glob := p.text
	if strings.TrimSpace(glob) == "" {
		glob = `\` + glob
	}
	var err error
	p.glob, err = retention.ParseGlob(glob)
	return p, err
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text))
	return err
}

func (p Pattern) String() string { return p.text }

// Reach matches all that the pattern can, whoever is looked for.
func (p Pattern) Reach() retention.Glob {
	texts := make([]string, len(p.parts))
	for i, one := range p.parts {
		texts[i] = one.text
	}
	glob, _ := retention.ParseGlob(strings.Join(texts, "*")) // each part is valid
	return glob
}

// Whose tells whose a name is. With several placeholders, one person must have all their values.
// It tries the few places where a value could stand, so its cost does not grow with the people.
func (p Pattern) Whose(people retention.People, name string) (by []retention.PersonValue) {
	if len(p.parts) == 0 || !strings.HasPrefix(name, p.parts[0].glob.Prefix()) {
		return nil
	}
	p.matchFrom(people, 0, name, nil, func(values []retention.PersonValue) {
		for _, one := range values {
			if !slices.Contains(by, one) {
				by = append(by, one)
			}
		}
	})
	return by
}

// matchFrom compares the rest of a name with part i and all that follows it. earlier are the values of the placeholders before.
func (p Pattern) matchFrom(people retention.People, i int, rest string, earlier []retention.PersonValue, matched func([]retention.PersonValue)) {
	if i == len(p.identifiers) {
		if p.parts[i].match(rest) {
			matched(earlier)
		}
		return
	}
	for start := range len(rest) {
		if p.parts[i].text == "" && start > 0 {
			return
		}
		if !strings.HasSuffix(rest[:start], p.parts[i].last) || !p.parts[i].match(rest[:start]) {
			continue
		}
		next := p.parts[i+1]
		for end := start + 1; end <= len(rest); end++ {
			if next.text == "" && end < len(rest) || !strings.HasPrefix(rest[end:], next.first) {
				continue
			}
			for _, one := range people.Having(p.identifiers[i], rest[start:end]) {
				if p.agrees(earlier, one) {
					p.matchFrom(people, i+1, rest[end:], append(slices.Clip(earlier), one), matched)
				}
			}
		}
	}
}

func (p Pattern) agrees(earlier []retention.PersonValue, one retention.PersonValue) bool {
	return len(earlier) == 0 || earlier[0].Person == one.Person
}

// Expand gives the globs that together match just the people's items, for holds and for narrowing a listing.
func (p Pattern) Expand(people retention.People) (globs []string) {
	for _, person := range people.All() {
		starts := []string{p.parts[0].text}
		for i, identifier := range p.identifiers {
			var longer []string
			for _, who := range person.Values {
				if who.Identifier != identifier || who.IsBlank() {
					continue
				}
				for _, start := range starts {
					longer = append(longer, start+globOf(who.Value, people.IgnoresCase(identifier))+p.parts[i+1].text)
				}
			}
			starts = longer
		}
		globs = append(globs, starts...)
	}
	slices.Sort(globs)
	return slices.Compact(globs)
}

// globOf matches a value. A glob is UTF-8, so it has a wildcard for each byte that is not.
func globOf(value string, ignoreCase bool) string {
	var glob strings.Builder
	for _, r := range value {
		lower := unicode.ToLower(r)
		upper := unicode.ToUpper(r)
		switch {
		case r == utf8.RuneError:
			glob.WriteByte('?')
		case ignoreCase && lower != upper:
			glob.WriteString("[" + string(lower) + string(upper) + "]")
		default:
			glob.WriteString(retention.EscapeGlob(string(r)))
		}
	}
	return glob.String()
}

// Matches are all the entries of a store.
type Matches []Match

// Whose tells whose a name is, and returns the first entry that says so.
func (ms Matches) Whose(people retention.People, name string) (first Match, whose retention.Whose) {
	for _, entry := range ms {
		by := entry.Match.Whose(people, name)
		if len(whose.By) == 0 && len(by) > 0 {
			first = entry
		}
		whose.By = append(whose.By, by...)
	}
	return first, whose
}

// Personal is that of a kind whose entries are Matches, and whose archived records have their items' names. It is nil where there are none.
func (ms Matches) Personal() *retention.Personal {
	if len(ms) == 0 {
		return nil
	}
	personal := &retention.Personal{}
	for _, entry := range ms {
		personal.Entries = append(personal.Entries, retention.PersonalEntry{Finds: entry.Match.identifiers})
	}
	personal.HoldPatterns = func(people retention.People) (patterns []string) {
		for _, entry := range ms {
			patterns = append(patterns, entry.Match.Expand(people)...)
		}
		return patterns
	}
	personal.ReadRecord = func(people retention.People, record retention.Record) (retention.RecordHit, error) {
		_, whose := ms.Whose(people, string(record.Name))
		return retention.RecordHit{Whose: whose}, nil
	}
	return personal
}
