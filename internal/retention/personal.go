package retention

import (
	"context"
	"encoding/json"
	"net/url"
	"strings"
	"time"
)

// ErasureRule is the line of a plan that erases people. A kind that needs more lines adds a dot and a word to it.
const ErasureRule = "erasure"

// Personal is what a store's `personal` key says. None of it contacts the store, so it also serves for one that has left the policy.
type Personal struct {
	// Entries has the identifiers of each entry.
	Entries []PersonalEntry
	// HoldPatterns gives the patterns that hold all the items of some people, their later ones too. It is nil for a kind
	// that finds people by their fields. That kind gives its items the PersonNames of Run.HeldPeople instead.
	HoldPatterns func(People) []string
	// ReadRecord tells whose an archived record is. It is nil for a kind that archives nothing. Its error leaves the record unsearched.
	ReadRecord func(People, Record) (RecordHit, error)
	// Forget, if set, removes from the store's memos whatever names people who have been erased.
	Forget func(ctx context.Context, memos Memos, erased People) error
}

// PersonalEntry is the identifiers that one entry finds records by, and those that it learns from them.
type PersonalEntry struct{ Finds, Learns []string }

// Whose says whose a record is, and what more it tells of them.
type Whose struct {
	// By are the values that it was found by. It is empty for a record of nobody who is looked for.
	By     []PersonValue
	Learnt []Who
}

// RecordHit is what a store's `personal` key makes of an archived record.
type RecordHit struct {
	Whose
	// Cleared is the record's Data with the fields of `clear` set to null. It is nil for a record that is to be deleted.
	Cleared json.RawMessage
	// IsClear is set for a record that stays, and has nothing left to clear.
	IsClear bool
}

// Search asks a store for the records of some people.
type Search struct {
	People People
	// WithData asks for one Hit for each record, with its Data.
	WithData bool
}

// Hit is a record of someone who is looked for, or several that are alike and of the same people.
//
// Of its Finding, the engine reads Names, Count, Standing and Keepers. No rule's window or reference keeps a record from
// an erasure, so the keepers are only minimums (also where a rule would archive it, but not for a `clear`), neighbours and doubts.
// A hit whose Standing is Gone only teaches: it has been cleared already, or it is something that the store needs and must stay.
type Hit struct {
	Finding
	Whose
	// Place is one of Searched.Places.
	Place string
	// Data is the record as a JSON value for a person to read, if the Search asked for it.
	Data json.RawMessage
}

// Searched says where a store looked for people. It goes into their receipts, so it has no item's name.
type Searched struct {
	// Places has those with no hit too, such as "table public.users" and "history of main.events".
	Places []string
	// Stays are sentences on what an erasure leaves in this kind of store, such as the paths in lakeFS's metadata.
	Stays []string
	// NotObserved are the places where a copy could be unseen, such as "replicas".
	NotObserved []string
}

// Mention is a number of items whose text has a value of someone who is looked for.
type Mention struct {
	// Place is as narrow as the kind can tell, such as "column note of table public.tickets".
	Place string
	Items int64
}

// personPrefix starts the name that an item has for being someone's.
const personPrefix = "@person/"

// PersonPattern is the name that an item has for being found by a folded value. It has no wildcard, so it is also a hold's pattern for that name.
func PersonPattern(who Who) string {
	return personPrefix + who.Identifier + "=" + url.PathEscape(who.Value)
}

// PersonNames gives the names by which holds on people reach an item, from the values that Run.HeldPeople found in it.
func PersonNames(by []PersonValue, at time.Time) (names Names) {
	for _, one := range by {
		names = append(names, Name{Text: PersonPattern(one.Who), Time: at})
	}
	return names
}

// Who reports whether the hold's pattern is a PersonPattern, and returns its value.
func (h Hold) Who() (Who, bool) {
	rest, isPerson := strings.CutPrefix(h.Match.String(), personPrefix)
	identifier, escaped, hasValue := strings.Cut(rest, "=")
	value, err := url.PathUnescape(escaped)
	who := Who{Identifier: identifier, Value: value}
	return who, isPerson && hasValue && err == nil && PersonPattern(who) == h.Match.String()
}

// People are those that the holds name by a PersonPattern. Each has its hold's ID.
func (hs Holds) People(ignoreCase []string) People {
	var persons []Person
	for _, h := range hs.all {
		if who, isPerson := h.Who(); isPerson {
			persons = append(persons, Person{ID: h.ID, Values: []Who{who}})
		}
	}
	return NewPeople(ignoreCase, persons...)
}
