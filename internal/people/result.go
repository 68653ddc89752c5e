package people

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Result is what one search of a store and its archives found.
type Result struct {
	Store, Identity string
	At              time.Time
	retention.Searched
	// Err means that the store may have more than was found.
	Err error

	counts map[personAt]*state.Place
}

type personAt struct{ person, place string }

// maxReasons bounds what is said of one place.
const maxReasons = 5

// count adds a hit for one of the persons whose it is. Only a hold or an obligation is a lawful reason to stay.
func (r *Result) count(person string, hit retention.Hit) {
	if hit.Standing == retention.Gone {
		return
	}
	at := personAt{person: person, place: hit.Place}
	if r.counts[at] == nil {
		r.counts[at] = &state.Place{Place: hit.Place}
	}
	place := r.counts[at]
	isHeld := false
	for _, keeper := range hit.Keepers {
		if keeper.Kind == retention.ByHold || keeper.Kind == retention.ByObligation {
			isHeld = true
			place.KeptBy = withKeeper(place.KeptBy, keeper)
		}
	}
	if isHeld {
		place.Held += hit.Tally().Items
		return
	}
	place.Remaining += hit.Tally().Items
	for _, keeper := range hit.Keepers {
		if len(place.BlockedBy) < maxReasons && !slices.Contains(place.BlockedBy, keeper.String()) {
			place.BlockedBy = append(place.BlockedBy, keeper.String())
		}
	}
}

// withKeeper has each keeper once, with the first time at which it lets go of something.
func withKeeper(keepers []retention.Keeper, keeper retention.Keeper) []retention.Keeper {
	for i, other := range keepers {
		if other.Kind != keeper.Kind || other.Name != keeper.Name {
			continue
		}
		if !keeper.Until.IsZero() && other.Keeps(keeper.Until) {
			keepers[i] = keeper
		}
		return keepers
	}
	return append(keepers, keeper)
}

// PlacesOf gives one person's counts in each place that was searched.
func (r *Result) PlacesOf(person string) (places []state.Place) {
	for _, name := range r.Places {
		place := state.Place{Place: name}
		if counted, found := r.counts[personAt{person: person, place: name}]; found {
			place = *counted
		}
		places = append(places, place)
	}
	return places
}

// listAllPlaces makes up for a kind that reported a hit in a place which it did not list, or that failed before it listed any.
func (r *Result) listAllPlaces() {
	var unlisted []string
	for at := range r.counts {
		unlisted = append(unlisted, at.place)
	}
	slices.Sort(unlisted)
	listed := r.Places
	r.Places = nil
	for _, name := range slices.Concat(listed, slices.Compact(unlisted)) {
		if !slices.Contains(r.Places, name) {
			r.Places = append(r.Places, name)
		}
	}
}
