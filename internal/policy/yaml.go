package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"go.yaml.in/yaml/v4"
)

// These bound what aliases can expand to. No real policy comes near them.
const (
	maxValues    = 100_000
	maxDepth     = 64
	maxTextBytes = 4 * MaxBytes
)

// treeBuilder turns YAML into config.Nodes, resolving aliases, merges and variables.
type treeBuilder struct {
	source   config.Source
	problems config.Problems
	values   int
	text     int
	tooLarge bool
}

// parseTree returns no tree when the text cannot be read at all.
func parseTree(source config.Source, text []byte) (*config.Node, config.Problems) {
	b := treeBuilder{source: source}
	start := config.Position{Line: 1, Column: 1}
	var root *yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			b.syntaxError(err, text)
			return nil, b.problems
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			b.fail(positionOf(document.Content[0]), "a second YAML document starts here; a policy is one document")
			return nil, b.problems
		}
		root = document.Content[0]
	}
	if root == nil {
		b.fail(start, "the policy is empty; it needs version and stores")
		return nil, b.problems
	}
	tree := b.build(root, 0)
	if b.tooLarge {
		return nil, b.problems[len(b.problems)-1:]
	}
	return tree, b.problems
}

func (b *treeBuilder) fail(at config.Position, message string) {
	b.problems = append(b.problems, config.Problem{File: b.source.File, Position: at, Message: message})
}

var (
	unquotedInBraces = regexp.MustCompile(`[{\[].*[ ,\[]\$\{`)
	noBreakSpace     = regexp.MustCompile(`^([ -]*|[^#]*:)\x{a0}`)
)

func (b *treeBuilder) syntaxError(err error, text []byte) {
	at := config.Position{Line: 1, Column: 1}
	message := err.Error()
	if load, ok := errors.AsType[*yaml.LoadError](err); ok {
		at = config.Position{Line: max(load.Mark.Line, 1), Column: max(load.Mark.Column, 1)}
		message = load.Message
	}
	lines := strings.Split(string(text), "\n")
	if at.Line <= len(lines) {
		line := lines[at.Line-1]
		// Text pasted from a web page has these. YAML notices one only on a later line.
		noBreak := slices.IndexFunc(lines[:at.Line], noBreakSpace.MatchString)
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			message += "; indent with spaces, not tabs"
		case noBreak >= 0:
			message += fmt.Sprintf("; line %d has a no-break space (U+00A0), so retype its spaces", noBreak+1)
		case slices.ContainsFunc(lines[:at.Line], func(line string) bool { return strings.HasPrefix(line, "```") }):
			message += "; remove the ``` lines around the policy"
		case unquotedInBraces.MatchString(line):
			message += `; inside {} or [], write "${NAME}" in quotes`
		case strings.Contains(line, " *") || strings.Contains(line, "[*"):
			message += `; write a pattern that starts with * in quotes, like "*"`
		}
	}
	b.fail(at, "not valid YAML: "+message)
}

func positionOf(n *yaml.Node) config.Position {
	return config.Position{Line: n.Line, Column: n.Column}
}

func (b *treeBuilder) build(y *yaml.Node, depth int) *config.Node {
	n := &config.Node{Position: positionOf(y), Shape: config.Empty}
	b.values++
	b.text += len(y.Value)
	if !b.tooLarge && (b.values > maxValues || depth > maxDepth || b.text > maxTextBytes) {
		b.tooLarge = true
		b.fail(n.Position, fmt.Sprintf("with its aliases expanded the policy has over %d values, %d levels or %d MiB of text",
			maxValues, maxDepth, maxTextBytes>>20))
	}
	if !b.tooLarge && y.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(y.ShortTag(), "!!") {
		// The tag is not quoted: it may be a password that starts with !.
		b.fail(n.Position, "a value that starts with ! is a YAML tag, and keeptil has none; put it in quotes, or write ${NAME} for a variable")
	}
	switch {
	case b.tooLarge:
	case y.Kind == yaml.AliasNode:
		return b.build(y.Alias, depth+1)
	case y.Kind == yaml.SequenceNode:
		n.Shape = config.List
		for _, child := range y.Content {
			n.Children = append(n.Children, b.build(child, depth+1))
		}
	case y.Kind == yaml.MappingNode:
		n.Shape = config.Mapping
		b.buildMapping(n, y, depth)
	case y.ShortTag() != "!!null":
		n.Shape = config.Scalar
		n.Quoted = y.Style != 0
		b.expand(n, y.Value)
	default:
		n.Text = y.Value // so that null differs from a blank
	}
	return n
}

func (b *treeBuilder) buildMapping(n *config.Node, y *yaml.Node, depth int) {
	seen := map[string]config.Position{}
	var merged []*config.Node
	for pair := range slices.Chunk(y.Content, 2) {
		key := pair[0]
		child := b.build(pair[1], depth+1)
		first, duplicate := seen[key.Value]
		switch {
		case b.tooLarge:
			return
		case key.ShortTag() == "!!merge" && child.Shape == config.List:
			merged = append(merged, child.Children...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, child)
		case key.Kind != yaml.ScalarNode || key.Value == "":
			b.fail(positionOf(key), "a key must be plain text")
		case duplicate:
			b.fail(positionOf(key), fmt.Sprintf("duplicate name %q; the first is on line %d", key.Value, first.Line))
		default:
			child.Key = key.Value
			child.KeyPosition = positionOf(key)
			seen[child.Key] = child.KeyPosition
			n.Children = append(n.Children, child)
		}
	}
	for _, from := range merged {
		if from.Shape != config.Mapping {
			b.fail(from.Position, "<< can only merge keys and values")
			continue
		}
		for _, child := range from.Children {
			if _, overridden := seen[child.Key]; !overridden {
				seen[child.Key] = child.KeyPosition
				n.Children = append(n.Children, child)
			}
		}
	}
}

var variable = regexp.MustCompile(`\$\$\{|\$\{(?:[A-Za-z_]\w*\})?`)

// expand runs after parsing, so that a variable's value is never read as YAML.
func (b *treeBuilder) expand(n *config.Node, text string) {
	n.Text = variable.ReplaceAllStringFunc(text, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			b.fail(n.Position, "a variable is written ${NAME}, with no default; write $${ for the characters themselves")
			return match
		}
		name := match[2 : len(match)-1]
		value, set := b.source.LookupEnv(name)
		n.Variables = append(n.Variables, name)
		if !set {
			n.Unset = append(n.Unset, name)
		}
		return value
	})
}
