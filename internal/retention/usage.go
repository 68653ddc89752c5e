package retention

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// UsageError is a request that cannot be carried out as it was made.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

func (e UsageError) Unwrap() error { return e.Err }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Suggest returns "; did you mean ...?" with the known word nearest to word, or nothing when none is known.
func Suggest(word string, known []string) string {
	if len(known) == 0 {
		return ""
	}
	// Comparing only the start keeps a huge word from costing much.
	word = strings.ToLower(word[:min(len(word), 100)])
	nearest := slices.MinFunc(slices.Sorted(slices.Values(known)), func(a, b string) int {
		return levenshtein.ComputeDistance(word, strings.ToLower(a)) - levenshtein.ComputeDistance(word, strings.ToLower(b))
	})
	return fmt.Sprintf("; did you mean %q?", nearest)
}

// OneOf reads a word from a fixed set in any letter case, for an UnmarshalText method.
func OneOf[T ~string](into *T, text []byte, choices ...T) error {
	words := make([]string, len(choices))
	for i, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(string(text)), string(choice)) {
			*into = choice
			return nil
		}
		words[i] = string(choice)
	}
	return fmt.Errorf("%q is not one of %s", text, strings.Join(words, ", "))
}
