package jetstream

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/keeptil/keeptil/internal/storekit"
)

// subjectFilter is a subject with NATS's wildcards: * for one token, and > for all the rest.
type subjectFilter string

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *subjectFilter) UnmarshalText(text []byte) error {
	*f = subjectFilter(strings.TrimSpace(string(text)))
	tokens := strings.Split(string(*f), ".")
	for i, token := range tokens {
		partial := len(token) > 1 && strings.ContainsAny(token, "*>")
		if token == "" || partial || token == ">" && i < len(tokens)-1 || strings.ContainsFunc(token, unicode.IsSpace) {
			return fmt.Errorf("%q is not a NATS subject: * stands for one whole token and a last > for the rest, as in agent.*.events.>", text)
		}
	}
	return nil
}

// matches is not the server's own test, which would read a * or > in a message's subject as a wildcard.
func (f subjectFilter) matches(subject string) bool {
	for rest := string(f); ; {
		ours, ourRest, weGoOn := strings.Cut(rest, ".")
		theirs, theirRest, theyGoOn := strings.Cut(subject, ".")
		switch {
		case ours == ">":
			return true
		case ours != theirs && ours != "*":
			return false
		case !weGoOn || !theyGoOn:
			return weGoOn == theyGoOn
		}
		rest, subject = ourRest, theirRest
	}
}

// includes reports whether f takes every subject that another filter does.
func (f subjectFilter) includes(other string) bool {
	// A * takes one token, so only a > includes a >.
	takesMore := strings.HasSuffix("."+other, ".>") && !strings.HasSuffix("."+string(f), ".>")
	return !takesMore && f.matches(other)
}

// overlaps reports whether some subject fits both f and another filter.
func (f subjectFilter) overlaps(other string) bool {
	ours, theirs := strings.Split(string(f), "."), strings.Split(other, ".")
	for i := range min(len(ours), len(theirs)) {
		switch {
		case ours[i] == ">" || theirs[i] == ">":
			return true
		case ours[i] != theirs[i] && ours[i] != "*" && theirs[i] != "*":
			return false
		}
	}
	return len(ours) == len(theirs)
}

// isLiteralSubject is true for a subject that has no wildcard and no empty token.
func isLiteralSubject(subject string) bool {
	return !slices.ContainsFunc(strings.Split(subject, "."), func(token string) bool { return token == "" || token == "*" || token == ">" })
}

// subjectFilters select every subject when there are none.
type subjectFilters []subjectFilter

func (fs subjectFilters) match(subject string) bool {
	return len(fs) == 0 || slices.ContainsFunc(fs, func(f subjectFilter) bool { return f.matches(subject) })
}

// include reports whether each of some filters lies within one of these.
func (fs subjectFilters) include(others ...string) bool {
	return len(fs) == 0 || !slices.ContainsFunc(others, func(other string) bool {
		return !slices.ContainsFunc(fs, func(f subjectFilter) bool { return f.includes(other) })
	})
}

func (fs subjectFilters) String() string {
	texts := storekit.Map(slices.Sorted(slices.Values(fs)), func(f subjectFilter) string { return string(f) })
	return strings.Join(texts, ", ")
}
