package personal

import (
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
)

// idAfterWord is a name in which a word such as "user" is followed by a separator and an id, and perhaps by more.
// The id has a digit or an @ in it, or is a subject's wildcard.
var idAfterWord = regexp.MustCompile(`^((?:[^0-9@]*?[:/._-])??(?i:(user|customer|account|member|tenant|thread|email)s?)(?:[_-][a-zA-Z]+)?([:/._-]))(.+)$`)

// GuessMatch suggests a pattern for the names that are like one. It is empty if the name seems to have nobody's id.
func GuessMatch(name string) string {
	found := idAfterWord.FindStringSubmatch(name)
	if found == nil {
		return ""
	}
	prefix, identifier, separator, rest := found[1], strings.ToLower(found[2]), found[3], found[4]
	if separator == "_" || separator == "-" { // an id may have these itself
		separator = ":"
	}
	id, _, goesOn := strings.Cut(rest, separator)
	if !strings.ContainsAny(id, "0123456789@*") {
		return ""
	}
	if strings.Contains(id, "@") {
		identifier = "email"
	}
	pattern := retention.EscapeGlob(prefix) + "{" + identifier + "}"
	if goesOn {
		pattern += separator + "*"
	}
	return pattern
}

const maxGuessedMatches = 20

// DraftMatches is a `personal` key for a first policy, commented out. It is empty where there is no pattern.
func DraftMatches(patterns []string) string {
	patterns = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(patterns))), func(pattern string) bool {
		_, err := ParsePattern(pattern)
		return err != nil || retention.Printable(pattern) != pattern
	})
	if len(patterns) == 0 {
		return ""
	}
	text := config.Guess + "personal:\n"
	for _, pattern := range patterns[:min(len(patterns), maxGuessedMatches)] {
		text += "  " + config.Guess + "- {match: " + config.Quote(pattern) + "}\n"
	}
	return text
}
