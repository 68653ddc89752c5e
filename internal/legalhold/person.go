package legalhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A hold on a person is an ordinary hold with many parts. A store that finds people by their fields gets a part for each
// value, and one that finds them by their items' names gets its patterns with the values filled in. The first store with
// a `personal` key has a part for every value, so the signed parts are all that is needed to know who is held.

// heldPerson is one hold on a person.
type heldPerson struct {
	// wording has all but the pattern.
	wording retention.Hold
	person  retention.Person
}

// heldPersons reads the persons out of the parts in force.
func heldPersons(all []state.Hold) (held []heldPerson) {
	for _, h := range storekit.Filter(all, state.Hold.Active) {
		who, isPerson := h.Who()
		if !isPerson {
			continue
		}
		wording := retention.Hold{Name: h.Name, Owner: h.Owner, Reason: h.Reason, From: h.From, To: h.To}
		i := slices.IndexFunc(held, func(other heldPerson) bool { return wordingOf(other.wording) == wordingOf(wording) })
		if i < 0 {
			i = len(held)
			held = append(held, heldPerson{wording: wording, person: retention.Person{ID: h.ID}})
		}
		held[i].person.Values = append(held[i].person.Values, session.OwnedBy(h.Store, who))
	}
	return held
}

// partsIn gives the parts that hold the person in one store.
func (h heldPerson) partsIn(e *session.Env, store policy.Store) (parts []retention.Hold, err error) {
	seen := e.PeopleIn(store.Name, []retention.Person{h.person})
	first := slices.IndexFunc(e.Policy.Stores, func(other policy.Store) bool { return other.Personal != nil })
	isFirst := e.Policy.Stores[first].Name == store.Name
	var patterns []string
	if store.Personal.HoldPatterns != nil {
		patterns = store.Personal.HoldPatterns(seen)
	}
	for _, identifier := range seen.Identifiers() {
		isOwn := strings.HasPrefix(identifier, retention.OwnIdentifier)
		isField := store.Personal.HoldPatterns == nil && people.FindsBy(store, []string{identifier})
		if !isFirst && !isOwn && !isField {
			continue
		}
		for _, value := range seen.Values(identifier) {
			patterns = append(patterns, retention.PersonPattern(retention.Who{Identifier: identifier, Value: value}))
		}
	}
	for _, pattern := range patterns {
		part := h.wording
		part.Match, err = retention.ParsePattern(pattern)
		if err != nil {
			return nil, errors.New("one of the person's values cannot be written as a pattern")
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// record stores the parts that are missing, without contacting any store.
func (h heldPerson) record(ctx context.Context, e *session.Env, isNew bool) error {
	for _, store := range e.Policy.Stores {
		if store.Personal == nil {
			continue
		}
		parts, err := h.partsIn(e, store)
		if err == nil && len(parts) > 0 {
			err = (&placing{Env: e, config: store, onlyExtends: !isNew}).record(ctx, parts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// maxHeldValues bounds the parts that one person's hold has in a store.
const maxHeldValues = 10_000

// learn adds to some holds all that the stores teach of their persons. It returns, by store, why a hold may not reach all that it should there.
func learn(ctx context.Context, e *session.Env, held []heldPerson) (map[string]error, error) {
	doubts := map[string]error{}
	search := people.Search{Env: e, OnlyTeachers: true, Persons: storekit.Map(held, func(h heldPerson) retention.Person { return h.person })}
	nameOf := func(person retention.Person) string {
		return held[slices.IndexFunc(held, func(h heldPerson) bool { return h.person.ID == person.ID })].wording.Name
	}
	doubt := func(identifiers []string, err error) {
		reachable := people.Reachable(e.Policy.Stores, identifiers)
		for _, store := range e.Policy.Stores {
			if people.FindsBy(store, reachable) {
				doubts[store.Name] = fmt.Errorf("nothing is deleted, since a legal hold on a person may reach further here than is known: %w", err)
			}
		}
	}
	search.Accepts = func(person retention.Person, learnt []retention.Who) bool {
		if len(person.Values)+len(learnt) <= maxHeldValues {
			return true
		}
		doubt(people.IdentifiersOf(slices.Concat(person.Values, learnt)), fmt.Errorf("hold %s leads to over %d values; hold whole stores instead, and release it", nameOf(person), maxHeldValues))
		return false
	}
	search.OnLearnt = func(ctx context.Context, learnt map[string][]retention.Who) (err error) {
		for i, person := range search.Persons {
			held[i].person = person
			if len(learnt[person.ID]) > 0 {
				err = errors.Join(err, held[i].record(ctx, e, false))
			}
		}
		return err
	}
	if err := search.Run(ctx, people.Everywhere); err != nil {
		return nil, err
	}
	for _, store := range e.Policy.Stores {
		result := search.Results[store.Name]
		if result != nil && result.Err != nil {
			doubt(people.Taught(store), fmt.Errorf("store %s could not be searched: %s", store.Name, search.People().Redact(e.ErrorText(result.Err))))
		}
	}
	return doubts, nil
}

// FollowPeople comes before a run. It extends the holds on people to their new identifiers, and to new stores and entries.
// It returns, by store, why nothing may be deleted there.
func FollowPeople(ctx context.Context, e *session.Env) (map[string]error, error) {
	all, err := e.Holds(ctx)
	held := heldPersons(all)
	// While the rows disagree with the log nothing is deleted anyway, and nothing must be signed on their word.
	if err != nil || len(held) == 0 || e.CheckHoldRows(ctx) != nil {
		return nil, err
	}
	for _, h := range held {
		if err := h.record(ctx, e, false); err != nil {
			return nil, err
		}
	}
	return learn(ctx, e, held)
}

// AddPerson places a hold on a person, in every store that has a `personal` key. wording has all but the pattern.
// As with Add, the hold is recorded before any store is contacted, and there is a report whenever it is in force.
func AddPerson(ctx context.Context, e *session.Env, wording retention.Hold, who []retention.Who) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	wording.Name = strings.TrimSpace(wording.Name)
	held := []heldPerson{{wording: wording, person: retention.Person{ID: wording.Name, Values: who}}}
	if err := held[0].record(ctx, e, true); err != nil {
		return nil, err
	}
	doubts, failures := learn(ctx, e, held)
	report := &Report{Holds: []Status{}, Matched: &retention.Tally{}}
	for _, store := range e.Policy.Stores {
		if store.Personal == nil {
			report.Notes.Add(retention.Note{Level: retention.Warning, Topic: "no_personal_key", Text: fmt.Sprintf(
				"The hold will keep nothing in store %s, which has no `personal` key. Add that key if the person has data there.", store.Name)})
			continue
		}
		parts, err := held[0].partsIn(e, store)
		if err == nil && len(parts) > 0 {
			var ofStore *Report
			ofStore, err = Add(ctx, e, store, parts...)
			report.join(ofStore)
		}
		failures = errors.Join(failures, err)
	}
	if len(doubts) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(doubts)))
		failures = errors.Join(failures, fmt.Errorf("hold %s is recorded, but in store %s %w", wording.Name, first, doubts[first]))
	}
	if failures != nil { // the cause is only text here, so that it cannot look like a refusal
		return report, errors.New(failures.Error())
	}
	return report, nil
}

// join adds one store's report, which may be nil. Many of a person's patterns match nothing, which is no cause for a warning.
func (r *Report) join(other *Report) {
	if other == nil {
		return
	}
	r.Holds = append(r.Holds, other.Holds...)
	r.InFlight = append(r.InFlight, other.InFlight...)
	if r.Matched != nil && other.Matched != nil {
		r.Matched.Add(*other.Matched)
	} else {
		r.Matched = nil
	}
	r.Archived = sum(r.Archived, other.Archived)
	r.Copied = sum(r.Copied, other.Copied)
	for _, note := range other.Notes {
		if !slices.Contains([]string{"matched_nothing", "already_held", "existing_name"}, note.Topic) {
			r.Notes.Add(note)
		}
	}
}

func sum(a, b *int64) *int64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}
