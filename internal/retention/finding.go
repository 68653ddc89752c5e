package retention

import (
	"slices"
	"time"
)

// Query narrows an inspection, so that a store can use its indexes. At most one field is set, and the zero Query asks for everything.
//
// A query never changes what is said of an item. A store may report more than was asked for, since the engine filters.
type Query struct {
	// Name asks for what has this name, taken literally. A name of the wrong form is a UsageError that shows the right one.
	Name string
	// Holds ask for what any of them covers. One pass over the store must serve them all.
	Holds Holds
	// Deadline asks for what bears on a gone_within obligation.
	Deadline *Deadline
}

// ForHolds reports whether the query asks for what some holds cover.
func (q Query) ForHolds() bool { return q.Holds.Len() > 0 }

// Selects reports whether a finding is one that the query asks for.
func (q Query) Selects(f Finding) bool {
	switch {
	case q.Name != "":
		return f.Names.Has(q.Name)
	case q.ForHolds():
		return q.Holds.Cover(f.Names...)
	case q.Deadline != nil:
		return f.Under(q.Deadline.Rule)
	}
	return true
}

// Deadline asks, of one rule's data, for the oldest item that is not held, and for all items
// that are overdue, have no readable time, or have a keeper that is not the rule's own window.
type Deadline struct {
	// Rule is one of RuleNames, or empty for the data that no rule covers.
	Rule string
	From Start
	// Cutoff is the start of the obligation's window: what is from before it is overdue.
	Cutoff time.Time
}

// Standing is where an item is on its way out.
type Standing string

// The standings.
const (
	Live         Standing = "live"         // in use, and not past any rule
	Expired      Standing = "expired"      // past its rule or no longer current, and still reachable
	Unreferenced Standing = "unreferenced" // nothing reaches it, and its bytes are still there
	Gone         Standing = "gone"         // not found, which is also true of what never was there
)

// Standings are in the order in which an item passes through them.
var Standings = []Standing{Live, Expired, Unreferenced, Gone}

// Finding is something that is physically there: one item, a part of one, or several items that are alike.
//
// Items are alike when they have the same rules, keepers and holds (each hold, not only each name), and are on the same side
// of the query's cutoff. Under the zero Query they must have the same times too. A finding that stands for several
// has the names, times and keepers of the oldest.
// A query for a Name that is not there may get a Gone finding, for the sake of its Rules and Details.
type Finding struct {
	// Names start with the item's own. They have every name by which the query or one of run.Holds reaches it.
	Names Names
	// Rules are those of RuleNames that cover it.
	Rules    []string
	Standing Standing
	// Times are when its clocks started. One that cannot be told is zero, which makes a verdict unknown.
	Times Times
	// MayBeYounger are the clocks for which Times has only the earliest that they can have started.
	// The item is in time while that is, and after that its verdict is unknown.
	MayBeYounger []Start
	// MayBeOlder lists the clocks for which Times has only the latest possible start.
	// Such a time can show that the item is overdue, but never that it is not.
	MayBeOlder []Start
	// Current is set while it has not been deleted, overwritten or expired, so that no clock from deleted has started.
	Current bool
	// Count is how many things it stands for; 0 means one.
	Count int64
	// Bytes is the size of all of them, nil where unknown.
	Bytes *int64
	// Part is set for a piece of an item that other findings count, such as a table's file. A hold's count leaves it out.
	Part bool
	// Remnant is set for a part that is meant to stay when the rules have taken the rest, such as the event that says how a run ended.
	// explain goes by it only when nothing else is left.
	Remnant bool
	// Keepers are all that keep its bytes now. A store leaves out the holds that name it, which the engine adds.
	// The engine drops those whose time is over.
	Keepers []Keeper
	// Expires is when the server removes it by itself, whatever keeps it; zero if it does not.
	Expires time.Time
	// Details are sentences for explain. They hold no payload, and are needed only for a query by Name.
	Details []string
}

// Under reports whether a rule covers the finding. The empty rule has what no other covers.
func (f Finding) Under(rule string) bool {
	return slices.Contains(f.Rules, rule) || rule == "" && len(f.Rules) == 0
}

// Tally counts the things that the finding stands for.
func (f Finding) Tally() (tally Tally) {
	tally.Count(Item{Count: f.Count, Bytes: f.Bytes})
	return tally
}

// Earliest is the soonest that its bytes can go as things stand, and no sooner than now. It is zero when they cannot.
func (f Finding) Earliest(now time.Time) time.Time {
	var earliest time.Time
	if len(f.Rules) > 0 {
		earliest = FreeAt(f.Keepers, now)
	}
	if f.Expires.IsZero() || !earliest.IsZero() && earliest.Before(f.Expires) {
		return earliest
	}
	return Latest(f.Expires, now)
}

// Method says how a store was looked at.
type Method struct {
	// How is a phrase such as "listed the bucket, and read every commit".
	How string `json:"how"`
	// NotObserved are the places where a copy could be unseen, such as "replicas".
	NotObserved []string `json:"not_observed,omitempty"`
}
