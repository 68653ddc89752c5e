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
	Match  Pattern   `json:"match"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	// Pins are the stable ids that the pattern resolved to when the hold was placed.
	Pins []string `json:"pins,omitempty"`
}

// Spans reports whether t lies between From and To, both included. An unknown time does.
func (h Hold) Spans(t time.Time) bool {
	return t.IsZero() || !t.Before(h.From) && (h.To.IsZero() || !t.After(h.To))
}

// HasPeriod reports whether the hold has a From or a To.
func (h Hold) HasPeriod() bool { return !h.From.IsZero() || !h.To.IsZero() }

// Overlaps reports whether a name's time, or any moment in which it was current, lies in the hold's period.
func (h Hold) Overlaps(name Name) bool {
	wasCurrentAtStart := name.Time.Before(h.From) && name.Until.After(h.From)
	return h.Spans(name.Time) || wasCurrentAtStart
}

// Pinned reports whether the hold resolved to the given stable id.
func (h Hold) Pinned(id string) bool { return slices.Contains(h.Pins, id) }

// Matches reports whether the hold's pattern or pins reach a name, whatever its time.
func (h Hold) Matches(name Name) bool {
	if name.Pin != "" && h.Pinned(name.Pin) {
		return true
	}
	if name.IgnoreCase {
		return h.Match.MatchIgnoringCase(name.Text)
	}
	return h.Match.Match(name.Text)
}

// Covers reports whether the hold keeps an item. It is the one matcher, for live items and archived records alike.
func (h Hold) Covers(names ...Name) bool {
	for _, name := range names {
		if h.Overlaps(name) && h.Matches(name) {
			return true
		}
	}
	return false
}

// Marker is a hold's trace in the store itself. It stops a keeptil that lacks the hold's state.
type Marker struct {
	ID   string
	Name string
}
