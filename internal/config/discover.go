package config

import (
	"context"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// Discover looks at an address that the user gave to init, and changes nothing there.
// It returns no drafts and no error for an address that is not of its kind; a file's path is absolute.
// It reads a bounded sample, so that it is quick on a large store.
type Discover func(ctx context.Context, address string, at Environment) ([]Draft, error)

// Environment is what Discover works with: the folder that paths start from, the variables, and the time.
type Environment struct {
	Source
	Clock retention.Clock
}

// Draft is one store of a first policy.
type Draft struct {
	// Name is a suggestion, such as "memory".
	Name string
	// Text is the store's keys as unindented YAML, without kind. It must validate as it is, and again with every line that starts with
	// Guess taken in. Only rules that the store has already are in force. What comes from the store goes through Quote or Comment.
	// Secrets are written as ${NAME}, and the names are listed in Variables.
	Text      string
	Variables []string
}

// Guess starts a line of YAML that is only a suggestion. It follows the line's indentation.
const Guess = "#? "

// Quote writes any text as one YAML value, which is not taken for a variable.
func Quote(text string) string { return strconv.Quote(strings.ReplaceAll(text, "${", "$${")) }

// Comment writes any text as one line of comment.
func Comment(text string) string { return "# " + retention.Printable(text) }
