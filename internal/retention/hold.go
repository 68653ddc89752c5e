package retention

import (
	"slices"
	"time"
)

// Hold is one legal hold on one store and pattern. A name can have several.
type Hold struct {
	// ID is unique across all states, and is what the store's marker carries.
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	Owner  string    `json:"owner"`
	Reason string    `json:"reason"`
	Match  Glob      `json:"match"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	// Pins are the stable ids that the pattern resolved to when the hold was placed.
	Pins []string `json:"pins,omitempty"`
}

// Spans reports whether t lies between From and To, both included. An unknown time does.
func (h Hold) Spans(t time.Time) bool {
	return t.IsZero() || !t.Before(h.From) && (h.To.IsZero() || !t.After(h.To))
}

// Pinned reports whether the hold resolved to the given stable id.
func (h Hold) Pinned(id string) bool { return slices.Contains(h.Pins, id) }

// Holds are all the holds on a store.
type Holds []Hold

// Covering returns the first hold that matches an item's name and time.
func (hs Holds) Covering(name string, t time.Time) (Hold, bool) {
	for _, h := range hs {
		if h.Spans(t) && h.Match.Match(name) {
			return h, true
		}
	}
	return Hold{}, false
}

// Marker is a hold's trace in the store itself. It stops a keeptil that lacks the hold's state.
type Marker struct {
	ID   string
	Name string
}

// Match is what a hold's pattern names in a store now.
type Match struct {
	Tally Tally
	Pins  []string
}
