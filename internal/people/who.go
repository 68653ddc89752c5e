// Package people searches all the stores for some persons, and learns their other identifiers on the way.
// It only reads. Erasure, find and holds on a person all start from it.
package people

import (
	"slices"
	"strings"
	"unicode"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// maxValueBytes is far more than any address or id takes.
const maxValueBytes = 1024

// ParseWho reads IDENTIFIER=VALUE as someone typed or pasted it. Its errors never quote the value.
func ParseWho(p *policy.Policy, text string) (retention.Who, error) {
	identifier, value, hasValue := strings.Cut(text, "=")
	if !hasValue {
		return retention.Who{}, retention.Usagef("a person is given as IDENTIFIER=VALUE, such as email=someone@example.com")
	}
	return CheckWho(p, retention.Who{Identifier: identifier, Value: value})
}

// CheckWho refuses an identifier that the policy does not have, and returns the value without the space around it.
func CheckWho(p *policy.Policy, who retention.Who) (retention.Who, error) {
	who.Identifier = strings.TrimSpace(who.Identifier)
	who.Value = strings.TrimSpace(who.Value)
	known := p.Identifiers()
	switch {
	case len(known) == 0:
		return who, retention.Usagef("no store in the policy has a `personal` key, which says where people are; `keeptil init` guesses some")
	case !slices.Contains(known, who.Identifier):
		return who, retention.Usagef("the policy has no such identifier%s It has %s", retention.Suggest(who.Identifier, known), strings.Join(known, ", "))
	case who.IsBlank():
		return who, retention.Usagef("the value of %s is empty, and so names nobody", who.Identifier)
	case len(who.Value) > maxValueBytes:
		return who, retention.Usagef("the value of %s is over %d bytes", who.Identifier, maxValueBytes)
	case strings.ContainsFunc(who.Value, isInvisible):
		return who, retention.Usagef("the value of %s has an invisible character, as pasted text can, and would find nothing; type it again", who.Identifier)
	}
	return who, nil
}

// isInvisible leaves out the joiners, which some scripts need.
func isInvisible(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Cf, r) && !unicode.Is(unicode.Join_Control, r)
}

// Teaches reports whether a store's `personal` key learns anything.
func Teaches(store policy.Store) bool {
	return store.Personal != nil && slices.ContainsFunc(store.Personal.Entries, func(e retention.PersonalEntry) bool { return len(e.Learns) > 0 })
}

// FindsBy reports whether a store finds people by one of some identifiers.
func FindsBy(store policy.Store, identifiers []string) bool {
	return store.Personal != nil && slices.ContainsFunc(store.Personal.Entries, func(e retention.PersonalEntry) bool { return shares(e.Finds, identifiers) })
}

func shares(these, those []string) bool {
	return slices.ContainsFunc(these, func(one string) bool { return slices.Contains(those, one) })
}

// Reachable lists some identifiers, and all that the stores could teach from them.
func Reachable(stores []policy.Store, identifiers []string) []string {
	reached := slices.Compact(slices.Sorted(slices.Values(identifiers)))
	for before := -1; len(reached) > before; {
		before = len(reached)
		for _, store := range stores {
			for _, entry := range entriesOf(store) {
				if shares(entry.Finds, reached) {
					reached = append(reached, entry.Learns...)
				}
			}
		}
		slices.Sort(reached)
		reached = slices.Compact(reached)
	}
	return reached
}

// Taught lists the identifiers that a store learns.
func Taught(store policy.Store) (identifiers []string) {
	for _, entry := range entriesOf(store) {
		identifiers = append(identifiers, entry.Learns...)
	}
	return identifiers
}

func entriesOf(store policy.Store) []retention.PersonalEntry {
	if store.Personal == nil {
		return nil
	}
	return store.Personal.Entries
}
