package retention

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// Who is one value of an identifier, such as email=someone@example.com.
//
// The policy makes up the identifiers. One that starts with OwnIdentifier is a kind's own, such as the ids of
// the runs that have a person's tag. It is learnt and recorded like any other, and only the store that taught it sees it.
type Who struct{ Identifier, Value string }

// OwnIdentifier starts the identifiers that no policy can name.
const OwnIdentifier = "@"

// Person is someone who is looked for, with all that is known of them.
type Person struct {
	// ID is that of the request or the hold which names them.
	ID     string
	Values []Who
}

// PersonValue is a value, and a person who has it.
type PersonValue struct {
	Person string
	Who
}

// People are all those that one pass over a store looks for. Asking them about a value costs the same for a thousand as for one.
// They never change, and the zero value has nobody.
type People struct {
	persons    []Person
	ignoreCase []string
	having     map[Who][]PersonValue
	values     map[string][]string
	words      func() *wordIndex
}

// NewPeople leaves out the values that are blank. The identifiers in ignoreCase are compared in lower case.
func NewPeople(ignoreCase []string, persons ...Person) People {
	ps := People{persons: persons, ignoreCase: ignoreCase, having: map[Who][]PersonValue{}, values: map[string][]string{}}
	for _, person := range persons {
		for _, who := range person.Values {
			ps.add(person.ID, ps.Fold(who))
		}
	}
	for _, values := range ps.values {
		slices.Sort(values)
	}
	ps.words = sync.OnceValue(func() *wordIndex { return newWordIndex(ps) })
	return ps
}

func (ps People) add(person string, who Who) {
	others := ps.having[who]
	isRepeat := len(others) > 0 && others[len(others)-1].Person == person
	if who.IsBlank() || isRepeat {
		return
	}
	if len(others) == 0 {
		ps.values[who.Identifier] = append(ps.values[who.Identifier], who.Value)
	}
	ps.having[who] = append(others, PersonValue{Person: person, Who: who})
}

// IsBlank reports whether the value is one that many records share, and that names nobody.
func (w Who) IsBlank() bool { return strings.TrimSpace(w.Value) == "" }

// Len is the number of persons.
func (ps People) Len() int { return len(ps.persons) }

// All lists the persons. The caller must not change the slice.
func (ps People) All() []Person { return slices.Clip(ps.persons) }

// Identifiers lists those that somebody has a value of.
func (ps People) Identifiers() []string { return slices.Sorted(maps.Keys(ps.values)) }

// Values lists everybody's values of an identifier, in order and folded, for narrowing a query.
// The server's idea of equality may be wider than ours, so Having has the last word.
func (ps People) Values(identifier string) []string { return slices.Clip(ps.values[identifier]) }

// IgnoresCase reports whether an identifier's values are compared in lower case.
func (ps People) IgnoresCase(identifier string) bool {
	return slices.Contains(ps.ignoreCase, identifier)
}

// Fold spells a value as it is compared.
func (ps People) Fold(who Who) Who {
	if ps.IgnoresCase(who.Identifier) {
		who.Value = strings.ToLower(who.Value)
	}
	return who
}

// Having is the one comparison of a record's value with the people. The caller must not change the slice.
func (ps People) Having(identifier, value string) []PersonValue {
	return slices.Clip(ps.having[ps.Fold(Who{Identifier: identifier, Value: value})])
}

// Know reports whether each of some persons has all of some values already. A record may be erased only once that
// is so of what it teaches, since nothing else may lead to those values afterwards.
func (ps People) Know(whose []PersonValue, learnt []Who) bool {
	for _, who := range learnt {
		knowing := ps.Having(who.Identifier, who.Value)
		for _, one := range whose {
			isOne := func(other PersonValue) bool { return other.Person == one.Person }
			if !who.IsBlank() && !slices.ContainsFunc(knowing, isOne) {
				return false
			}
		}
	}
	return true
}
