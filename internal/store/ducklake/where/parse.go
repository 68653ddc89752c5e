// Package where reads and evaluates a condition on a row, in the part of DuckDB's SQL that compares columns with constants.
package where

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Condition is one that has been parsed. Its columns are not yet known to exist.
type Condition struct {
	text string
	root *node
}

// node is AND, OR or NOT with its operands, or a test of one column.
type node struct {
	operator string
	operands []*node
	column   string
	literal  literal
}

type literal struct {
	kind literalKind
	text string
}

type literalKind int

const (
	aString literalKind = iota
	aNumber
	aBoolean
	aTime
)

// The operators besides the comparisons.
const (
	and, or, not = "AND", "OR", "NOT"
	isNull, like = "IS NULL", "LIKE"
)

var comparisons = []string{"=", "==", "<>", "!=", "<", "<=", ">", ">="}

var token = regexp.MustCompile(`^\s*('(?:[^']|'')*'|"(?:[^"]|"")+"|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?\b|[\pL_][\pL\pN_]*|<>|[<>!=]=|[<>=(),])`)

const supported = "a condition compares columns with constants, by =, <>, <, <=, >, >=, IN, BETWEEN, LIKE and IS NULL, and joins those with AND, OR and NOT"

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Condition) UnmarshalText(text []byte) error {
	p := &parser{}
	for rest := string(text); strings.TrimSpace(rest) != ""; {
		match := token.FindStringSubmatch(rest)
		if match == nil {
			return fmt.Errorf("cannot read %q; %s", strings.TrimSpace(rest), supported)
		}
		p.tokens, rest = append(p.tokens, match[1]), rest[len(match[0]):]
	}
	root := p.either()
	if len(p.tokens) > 0 {
		p.fail("AND or OR")
	}
	*c = Condition{text: string(text), root: root}
	return p.err
}

// MarshalText implements encoding.TextMarshaler.
func (c Condition) MarshalText() ([]byte, error) { return []byte(c.text), nil }

func (c Condition) String() string { return c.text }

// parser stops at its first error, by dropping the tokens that are left.
type parser struct {
	tokens []string
	depth  int
	err    error
}

const maxDepth = 100

func (p *parser) fail(expected string) {
	found := "the end"
	if len(p.tokens) > 0 {
		found = fmt.Sprintf("%q", p.tokens[0])
	}
	if p.err == nil {
		p.err = fmt.Errorf("expected %s, found %s; %s", expected, found, supported)
	}
	p.tokens = nil
}

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

// takes passes the next token if it is one of some words.
func (p *parser) takes(words ...string) bool {
	found := slices.Contains(words, strings.ToUpper(p.peek()))
	if found {
		p.tokens = p.tokens[1:]
	}
	return found
}

func (p *parser) needs(word string) {
	if !p.takes(word) {
		p.fail(word)
	}
}

func (p *parser) either() *node {
	n := &node{operator: or, operands: []*node{p.both()}}
	for p.takes(or) {
		n.operands = append(n.operands, p.both())
	}
	return n
}

func (p *parser) both() *node {
	n := &node{operator: and, operands: []*node{p.operand()}}
	for p.takes(and) {
		n.operands = append(n.operands, p.operand())
	}
	return n
}

func negated(n *node, isNegated bool) *node {
	if isNegated {
		return &node{operator: not, operands: []*node{n}}
	}
	return n
}

func (p *parser) operand() *node {
	p.depth++
	defer func() { p.depth-- }()
	switch {
	case p.depth > maxDepth:
		p.err, p.tokens = errors.New("the condition is nested too deep"), nil
		return nil
	case p.takes(not):
		return negated(p.operand(), true)
	case p.takes("("):
		inner := p.either()
		p.needs(")")
		return inner
	}
	return p.test(p.column())
}

var (
	bareName = regexp.MustCompile(`^[\pL_]`)
	number   = regexp.MustCompile(`^[-+.\d]`)
	keywords = []string{and, or, "NULL", "TRUE", "FALSE", "IN", "IS", like, "BETWEEN"}
)

func unquote(text string) string {
	quote := text[:1]
	return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
}

func (p *parser) column() string {
	name := p.peek()
	switch {
	case strings.HasPrefix(name, `"`):
		name = unquote(name)
	case !bareName.MatchString(name) || slices.Contains(keywords, strings.ToUpper(name)):
		p.fail("a column")
		return ""
	}
	p.tokens = p.tokens[1:]
	return name
}

func (p *parser) test(column string) *node {
	compare := func(operator string) *node { return &node{operator: operator, column: column, literal: p.literal()} }
	operator := p.peek()
	if p.takes(comparisons...) {
		return compare(operator)
	}
	if p.takes("IS") {
		isNegated := p.takes(not)
		p.needs("NULL")
		return negated(&node{operator: isNull, column: column}, isNegated)
	}
	isNegated := p.takes(not)
	switch {
	case p.takes(like):
		return negated(compare(like), isNegated)
	case p.takes("BETWEEN"):
		low := compare(">=")
		p.needs(and)
		return negated(&node{operator: and, operands: []*node{low, compare("<=")}}, isNegated)
	case p.takes("IN"):
		p.needs("(")
		n := &node{operator: or, operands: []*node{compare("=")}}
		for p.takes(",") {
			n.operands = append(n.operands, compare("="))
		}
		p.needs(")")
		return negated(n, isNegated)
	case isNegated:
		p.fail("IN, BETWEEN or LIKE")
	}
	return &node{operator: "=", column: column, literal: literal{aBoolean, "true"}}
}

func (p *parser) literal() literal {
	kind := aString
	if p.takes("DATE", "TIMESTAMP", "TIMESTAMPTZ") {
		kind = aTime
	}
	text := p.peek()
	switch {
	case strings.HasPrefix(text, "'"):
		text = unquote(text)
	case kind == aString && number.MatchString(text):
		kind = aNumber
	case kind == aString && (strings.EqualFold(text, "true") || strings.EqualFold(text, "false")):
		kind, text = aBoolean, strings.ToLower(text)
	default:
		p.fail("a constant")
		return literal{}
	}
	p.tokens = p.tokens[1:]
	return literal{kind, text}
}
