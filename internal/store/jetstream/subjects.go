package jetstream

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/nats-server/v2/server"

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

// subjectFilters select every subject when there are none.
type subjectFilters []subjectFilter

func (fs subjectFilters) match(subject string) bool {
	return len(fs) == 0 || slices.ContainsFunc(fs, func(f subjectFilter) bool { return f.matches(subject) })
}

// include reports whether each of some filters lies within one of these.
func (fs subjectFilters) include(others ...string) bool {
	return len(fs) == 0 || !slices.ContainsFunc(others, func(other string) bool {
		return !slices.ContainsFunc(fs, func(f subjectFilter) bool { return server.SubjectMatchesFilter(other, string(f)) })
	})
}

func (fs subjectFilters) String() string {
	texts := storekit.Map(slices.Sorted(slices.Values(fs)), func(f subjectFilter) string { return string(f) })
	return strings.Join(texts, ", ")
}
