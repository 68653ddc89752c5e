// Package nested reads the values inside a list, a struct or a map, in JSON or in the text that DuckDB gives an inlined row.
package nested

import (
	"encoding/json"
	"errors"
	"strings"
)

// Value is a text, a list or a struct. The zero value is null. A map is a list of structs with a key and a value.
type Value struct {
	Text     *string
	Elements []Value
	Members  map[string]Value
}

// At gives the texts at or below a path of members, in any letter case. The path passes through lists.
func (v Value) At(path []string) (texts []string) {
	if v.Text != nil && len(path) == 0 {
		return []string{*v.Text}
	}
	for _, element := range v.Elements {
		texts = append(texts, element.At(path)...)
	}
	for name, member := range v.Members {
		if len(path) == 0 || strings.EqualFold(name, path[0]) {
			texts = append(texts, member.At(path[min(len(path), 1):])...)
		}
	}
	return texts
}

// UnmarshalJSON keeps a number's own digits.
func (v *Value) UnmarshalJSON(text []byte) error {
	switch text[0] {
	case 'n':
		return nil
	case '[':
		return json.Unmarshal(text, &v.Elements)
	case '{':
		return json.Unmarshal(text, &v.Members)
	case '"':
		return json.Unmarshal(text, &v.Text)
	}
	v.Text = new(string(text))
	return nil
}

var errUnreadable = errors.New("a nested value is not in DuckDB's spelling")

// Parse reads a text such as [{'name': 'O\'Neil, Pat', 'tags': {a=1}}, NULL].
func Parse(text string) (Value, error) {
	p := parser{rest: text}
	value := p.value("")
	if p.isLost || p.rest != "" {
		return Value{}, errUnreadable
	}
	return value, nil
}

type parser struct {
	rest   string
	isLost bool
}

func (p *parser) take(token string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimLeft(p.rest, " "), token)
	return found
}

// value ends a bare text at one of the characters in ends.
func (p *parser) value(ends string) (v Value) {
	switch {
	case p.take("["):
		p.each("]", func() { v.Elements = append(v.Elements, p.value(",]")) })
	case p.take("{"):
		p.each("}", func() { p.entry(&v) })
	case p.take("'"):
		v.Text = new(p.quoted())
	default:
		end := strings.IndexAny(p.rest, ends)
		if end < 0 {
			end = len(p.rest)
		}
		if p.rest[:end] != "NULL" {
			v.Text = new(p.rest[:end])
		}
		p.rest = p.rest[end:]
	}
	return v
}

func (p *parser) each(end string, read func()) {
	for isFirst := true; !p.isLost && !p.take(end); isFirst = false {
		p.isLost = !isFirst && !p.take(",")
		read()
	}
}

// entry reads a struct's member or a map's pair.
func (p *parser) entry(into *Value) {
	key := p.value(":=")
	switch {
	case p.take("="):
		into.Elements = append(into.Elements, Value{Members: map[string]Value{"key": key, "value": p.value(",}")}})
	case p.take(":") && key.Text != nil:
		if into.Members == nil {
			into.Members = map[string]Value{}
		}
		into.Members[*key.Text] = p.value(",}")
	default:
		p.isLost = true
	}
}

// quoted reads up to the closing quote.
func (p *parser) quoted() string {
	var text []byte
	for i := 0; i < len(p.rest); i++ {
		if p.rest[i] == '\'' {
			p.rest = p.rest[i+1:]
			return string(text)
		}
		if p.rest[i] == '\\' && i+1 < len(p.rest) {
			i++
		}
		text = append(text, p.rest[i])
	}
	p.isLost = true
	return ""
}
