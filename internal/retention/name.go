package retention

import (
	"slices"
	"strings"
	"time"
)

// Name is one of the names that a hold can reach an item by: its own, a former one, or a parent's.
type Name struct {
	Text string
	// Pin is the stable id of what has the name, if it has one. A hold remembers
	// the pins of the names that it matches when it is placed, and so outlasts a rename.
	Pin string
	// Time is compared with a hold's period. A zero time is in every period.
	Time time.Time
	// Until is for a version, such as a snapshot, that was current from Time on. It is when the next one took
	// its place, or StillCurrent. A hold's period keeps what was current at any moment in it. Zero means an instant.
	Until time.Time
	// IgnoreCase is set in a store whose names are not case-sensitive.
	IgnoreCase bool
}

// StillCurrent is the Until of a version that nothing has replaced.
var StillCurrent = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)

// Is reports whether the name is the given text.
func (n Name) Is(text string) bool {
	return n.Text == text || n.IgnoreCase && strings.EqualFold(n.Text, text)
}

// Names are all of an item's names, its own first.
type Names []Name

// Named gives the names of an item that has only one.
func Named(text string, at time.Time) Names { return Names{{Text: text, Time: at}} }

// Own returns the item's own name.
func (ns Names) Own() Name {
	if len(ns) == 0 {
		return Name{}
	}
	return ns[0]
}

// Has reports whether one of the names is the given text.
func (ns Names) Has(text string) bool {
	return slices.ContainsFunc(ns, func(name Name) bool { return name.Is(text) })
}
