package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Shape is what a Node holds.
type Shape string

// The shapes, named as messages name them.
const (
	Empty   Shape = "nothing"
	Scalar  Shape = "a single value"
	List    Shape = "a list"
	Mapping Shape = "keys and values"
)

// Node is a value in the policy file, with aliases and variables resolved.
type Node struct {
	Position
	Shape Shape
	// Key and KeyPosition are set on the children of a Mapping.
	Key         string
	KeyPosition Position
	Text        string
	// Quoted is set on a Scalar that YAML takes as text whatever it looks like.
	Quoted   bool
	Children []*Node
	// Variables are the environment variables that Text was made from; Unset are the missing ones.
	Variables, Unset []string
	// Sensitive is set, once the node has been decoded, if its Text may have a secret.
	Sensitive bool
}

// Child returns the value under a key or a list's index, or nil. So does a nil node.
func (n *Node) Child(key string) *Node {
	if n == nil {
		return nil
	}
	for i, child := range n.Children {
		if n.ChildKey(i) == key {
			return child
		}
	}
	return nil
}

// ChildKey is the part of a path that leads to one of the node's children.
func (n *Node) ChildKey(i int) string {
	if n.Shape == List {
		return strconv.Itoa(i)
	}
	return n.Children[i].Key
}

// Results is all that reading a section has turned up.
type Results struct {
	Problems Problems
	// Unset are problems only for a command that needs this section.
	Unset Problems
	// Settings holds each value that was read, by its path, in one spelling and without secrets.
	Settings map[string]string
	// Windows are the paths of the settings that keep more data the larger they are.
	Windows  map[string]bool
	Secrets  Scrubber
	Archives []ArchiveUse
}

// Source is where a policy came from.
type Source struct {
	File string
	// Dir is what relative paths start from.
	Dir       string
	LookupEnv func(name string) (string, bool)
	// OnDecode, if set, sees the type that each section is read into. The JSON Schema is made from those.
	OnDecode func(path string, into reflect.Type)
}

// Section is a part of the policy that is being read.
type Section struct {
	Source
	*Results
	node *Node
	path string
	// faulty holds the paths that already have a problem, so that one mistake is reported once.
	faulty map[string]bool
	// shared are keys at this level that another reader takes. They are still offered for a misspelt one.
	shared []string
}

// NewSection starts reading node, which stands at the given key path.
func NewSection(source Source, path string, node *Node) *Section {
	return &Section{Source: source, Results: &Results{Settings: map[string]string{}, Windows: map[string]bool{}}, node: node, path: path, faulty: map[string]bool{}}
}

// Reading returns a section that reads another node at the same path, into the same Results.
func (s *Section) Reading(node *Node, shared []string) *Section {
	next := *s
	next.node = node
	next.shared = shared
	return &next
}

// Abs resolves a path from the policy.
func (s *Section) Abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(s.Dir, path)
}

// KeyFile resolves the path of a file that has a key or a certificate, if one is given. It refuses
// the file's content in its place, since the error of opening that would print a private key.
func (s *Section) KeyFile(path string, file *string) {
	const nkeySeedLength = 58
	isContent := strings.Contains(*file, "-----BEGIN") || len(*file) == nkeySeedLength && strings.HasPrefix(*file, "SU")
	if isContent {
		s.Failf(path, "must be the path of a file, not what is in it")
	} else if *file != "" {
		*file = s.Abs(*file)
	}
}

// Failf reports a problem with the value at a dotted path such as "keys.0.ttl", or with the nearest thing
// above it that exists. It is silent where the value already has a problem or comes from an unset variable.
func (s *Section) Failf(path, format string, args ...any) {
	for faulty := range s.faulty {
		if faulty == "" || path == faulty || strings.HasPrefix(path, faulty+".") || strings.HasPrefix(faulty, path+".") {
			return
		}
	}
	s.Problems = append(s.Problems, s.problem(s.nearest(path).start(), path, fmt.Sprintf(format, args...)))
}

func (s *Section) nearest(path string) *Node {
	node := s.node
	for key := range strings.SplitSeq(path, ".") {
		next := node.Child(key)
		if next == nil {
			break
		}
		node = next
	}
	return node
}

// Has reports whether the section itself has the key, whatever its value.
func (s *Section) Has(key string) bool { return s.node.Child(key) != nil }

// start is where a reader would look for the node: at its key, if its value is on the lines below.
func (n *Node) start() Position {
	if n.Key != "" && n.Shape != Scalar {
		return n.KeyPosition
	}
	return n.Position
}

func (s *Section) problem(at Position, path, message string) Problem {
	return Problem{File: s.File, Position: at, Key: joinPath(s.path, path), Message: message}
}

func (s *Section) fail(at Position, path, message string) {
	s.faulty[path] = true
	s.Problems = append(s.Problems, s.problem(at, path, message))
}

func joinPath(a, b string) string { return strings.Trim(a+"."+b, ".") }

var namePattern = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)

// CheckName says what is wrong with the name of a store, rule or obligation.
func CheckName(name string) error {
	// The length is not in the pattern, since {0,127} would take longer to compile than the rest of keeptil's start.
	if !namePattern.MatchString(name) || utf8.RuneCountInString(name) > 128 {
		return fmt.Errorf("name %q must be 1 to 128 letters, digits, _ . or -, and not start with . or -", name)
	}
	return nil
}

// Names hands out the names of a store's rules.
type Names struct {
	Section *Section
	Taken   []string
}

// Claim returns the name of the rule at path: the given one, else the path itself.
// It reports a name that is not valid or not free.
func (n *Names) Claim(path, name string) string {
	if name == "" {
		name = path
	}
	if err := CheckName(name); err != nil {
		n.Section.Failf(path+".name", "%v", err)
	} else if slices.Contains(n.Taken, name) {
		n.Section.Failf(path+".name", "duplicate name %q", name)
	}
	n.Taken = append(n.Taken, name)
	return name
}
