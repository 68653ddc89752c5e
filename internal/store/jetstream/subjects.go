package jetstream

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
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

// overlaps reports whether some subject fits both the filter and other, which is a filter only if wild is set.
func (f subjectFilter) overlaps(other string, wild bool) bool {
	for rest := string(f); ; {
		ours, ourRest, weGoOn := strings.Cut(rest, ".")
		theirs, theirRest, theyGoOn := strings.Cut(other, ".")
		switch {
		case ours == ">" || wild && theirs == ">":
			return true
		case ours != theirs && ours != "*" && (!wild || theirs != "*"):
			return false
		case !weGoOn || !theyGoOn:
			return weGoOn == theyGoOn
		}
		rest, other = ourRest, theirRest
	}
}

// includes reports whether every subject that fits other fits the filter.
func (f subjectFilter) includes(other string) bool {
	ours, theirs := strings.Split(string(f), "."), strings.Split(other, ".")
	for i := range min(len(ours), len(theirs)) {
		if ours[i] == ">" {
			return true
		} else if theirs[i] == ">" || ours[i] != "*" && ours[i] != theirs[i] {
			return false
		}
	}
	return len(ours) == len(theirs)
}

// subjectFilters select every subject when there are none.
type subjectFilters []subjectFilter

func (fs subjectFilters) match(subject string) bool {
	return len(fs) == 0 || slices.ContainsFunc(fs, func(f subjectFilter) bool { return f.overlaps(subject, false) })
}

// include reports whether each of some filters lies within one of these.
func (fs subjectFilters) include(others ...string) bool {
	return len(fs) == 0 || !slices.ContainsFunc(others, func(other string) bool {
		return !slices.ContainsFunc(fs, func(f subjectFilter) bool { return f.includes(other) })
	})
}

func (fs subjectFilters) String() string {
	var texts []string
	for _, f := range slices.Sorted(slices.Values(fs)) {
		texts = append(texts, string(f))
	}
	return strings.Join(texts, ", ")
}
