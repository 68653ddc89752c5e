package erasure

import (
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

func searchOf(request *state.Request, store string) *state.Search {
	for i := range request.Searches {
		if request.Searches[i].Store == store {
			return &request.Searches[i]
		}
	}
	return nil
}

// leftIn counts what a search found, held or not.
func leftIn(search state.Search) (items int64) {
	for _, place := range search.Places {
		items += place.Held + place.Remaining
	}
	return items
}

// takeResults enters in a request all that a search has found of its person.
func takeResults(request *state.Request, search *people.Search) {
	// A store's error or place can quote anybody who was looked for.
	everybody := search.People()
	for _, store := range search.Policy.Stores {
		result := search.Results[store.Name]
		if result == nil {
			continue
		}
		entry := entryFor(request, search.Policy, result)
		if result.Err != nil {
			entry.Error = everybody.Redact(search.ErrorText(result.Err))
			entry.IsOutdated = false
			entry.Places = atLeast(entry.Places, redacted(result.PlacesOf(request.Name), everybody))
			continue
		}
		if result.At.Before(entry.At) && !entry.At.After(search.Clock()) { // another run has searched since
			continue
		}
		*entry = afterSearch(*entry, store, result, redacted(result.PlacesOf(request.Name), everybody))
		entry.Stays = storekit.Map(result.Stays, everybody.Redact)
		entry.NotObserved = slices.Concat(entry.NotObserved, storekit.Map(result.NotObserved, everybody.Redact), unreachable(search.Policy, store, *request))
	}
	request.NotSearched = search.NotSearched()
	for _, entry := range request.Searches {
		if slices.ContainsFunc(entry.Places, func(place state.Place) bool { return place.Remaining > 0 }) {
			request.AreCopiesGone = false
		}
	}
}

// atLeast takes in what a failed search did find. That counts against the limits, and makes nothing count as erased.
func atLeast(places, found []state.Place) []state.Place {
	for _, is := range found {
		i := slices.IndexFunc(places, func(was state.Place) bool { return was.Place == is.Place })
		if i < 0 {
			places = append(places, is)
		} else if is.Held+is.Remaining > places[i].Held+places[i].Remaining {
			is.Erased = places[i].Erased
			places[i] = is
		}
	}
	return places
}

// entryFor follows a store that has been renamed.
func entryFor(request *state.Request, p *policy.Policy, result *people.Result) *state.Search {
	entry := searchOf(request, result.Store)
	if entry != nil {
		return entry
	}
	for i, other := range request.Searches {
		_, inPolicy := p.Store(other.Store)
		if !inPolicy && other.Identity != "" && other.Identity == result.Identity {
			request.Searches[i].Store = result.Store
			return &request.Searches[i]
		}
	}
	request.Searches = append(request.Searches, state.Search{Store: result.Store})
	return &request.Searches[len(request.Searches)-1]
}

const entriesChanged = "its `personal` key changed while the request was open, so what only the earlier one found may be left"

// afterSearch counts as erased what the search before found, and this one did not.
// That holds only if both looked for the same: under a changed `personal` key, an item may merely be out of sight.
func afterSearch(before state.Search, store policy.Store, result *people.Result, places []state.Place) state.Search {
	after := state.Search{Store: store.Name, Identity: result.Identity, At: result.At, Entries: store.PersonalDigest(), Places: places}
	isSame := before.At.IsZero() || before.Entries == after.Entries
	if !isSame && leftIn(before) > 0 || slices.Contains(before.NotObserved, entriesChanged) {
		after.NotObserved = []string{entriesChanged}
	}
	// An item that a rule has moved, as to an archive, has left one place and is not erased.
	gone := max(leftIn(before)-leftIn(after), 0)
	for _, was := range before.Places {
		i := slices.IndexFunc(after.Places, func(place state.Place) bool { return place.Place == was.Place })
		if i < 0 && was.Erased+was.Held+was.Remaining == 0 {
			continue
		}
		if i < 0 {
			i = len(after.Places)
			after.Places = append(after.Places, state.Place{Place: was.Place})
		}
		is := &after.Places[i]
		is.Erased += was.Erased
		if isSame {
			fewer := min(max(was.Held+was.Remaining-is.Held-is.Remaining, 0), gone)
			is.Erased += fewer
			gone -= fewer
		}
	}
	return after
}

// redacted takes the values out of the texts. Places that differed only by those become one.
func redacted(places []state.Place, everybody retention.People) (clean []state.Place) {
	for _, place := range places {
		name := everybody.Redact(place.Place)
		i := slices.IndexFunc(clean, func(other state.Place) bool { return other.Place == name })
		if i < 0 {
			i = len(clean)
			clean = append(clean, state.Place{Place: name})
		}
		clean[i].Held += place.Held
		clean[i].Remaining += place.Remaining
		clean[i].KeptBy = append(clean[i].KeptBy, place.KeptBy...)
		clean[i].BlockedBy = append(clean[i].BlockedBy, storekit.Map(place.BlockedBy, everybody.Redact)...)
	}
	return clean
}

// unreachable says which of a store's entries could not have found anything, whatever the stores have.
func unreachable(p *policy.Policy, store policy.Store, request state.Request) (sentences []string) {
	if store.Personal == nil {
		return nil
	}
	reachable := people.Reachable(p.Stores, people.IdentifiersOf(request.Person().Values))
	for _, entry := range store.Personal.Entries {
		sentence := "the records that are found by " + strings.Join(entry.Finds, " or ") + ", which the request neither gave nor could learn"
		isReachable := slices.ContainsFunc(entry.Finds, func(identifier string) bool { return slices.Contains(reachable, identifier) })
		if !isReachable && !slices.Contains(sentences, sentence) {
			sentences = append(sentences, sentence)
		}
	}
	return sentences
}
