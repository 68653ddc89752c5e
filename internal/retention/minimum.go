package retention

import (
	"slices"
	"time"
)

// Minimum is a keep_at_least obligation, as it bears on one open store.
//
// No rule or verb may take the last copy of data that a minimum still covers. Data that goes to an archive
// first is never the last copy, and the engine keeps the archive's segments for as long as the minimum asks.
type Minimum struct {
	Obligation string
	// Config is the policy's store that the obligation covers. It is the same system as the open
	// store, but a verb has other rules than the policy, and so has a second store on that system.
	Config Config
	// Rule is one of that Config's RuleNames. It is empty when the obligation covers the whole store.
	Rule   string
	From   Start
	Length Duration
}

// Times are the moments at which an item's clocks started. Of several things, give the latest.
// A time that is not known is left zero, and keeps the item under a minimum that counts from it.
type Times struct {
	Created, LastActivity time.Time
	// Deleted is when the item stopped being current. For a current item, that is when the rule would take it.
	Deleted time.Time
}

// Start returns the time at which one of the clocks started.
func (t Times) Start(from Start) time.Time {
	switch from {
	case FromLastActivity:
		return t.LastActivity
	case FromDeleted:
		return t.Deleted
	}
	return t.Created
}

// Keeps reports whether the minimum forbids an item to go at the given time.
func (m Minimum) Keeps(times Times, goes time.Time) bool {
	start := times.Start(m.From)
	return start.IsZero() || m.Length.After(start).After(goes)
}

// Reason is what an item that the minimum keeps is blocked with.
func (m Minimum) Reason() string {
	return "obligation " + m.Obligation + " (keep_at_least " + m.Length.String() + ")"
}

// Minimums are all the minimums on a store.
type Minimums []Minimum

// Where returns the minimums for which applies is true.
func (ms Minimums) Where(applies func(Minimum) bool) Minimums {
	return slices.DeleteFunc(slices.Clone(ms), func(m Minimum) bool { return !applies(m) })
}

// Keeping returns the first minimum that forbids an item to go at the given time.
func (ms Minimums) Keeping(times Times, goes time.Time) (Minimum, bool) {
	for _, m := range ms {
		if m.Keeps(times, goes) {
			return m, true
		}
	}
	return Minimum{}, false
}

// Keepers lists the minimums that forbid an item to go now.
func (ms Minimums) Keepers(times Times, now time.Time) []Keeper {
	var keepers []Keeper
	for _, m := range ms {
		keeper := Keeper{Kind: ByObligation, Name: m.Obligation}
		start := times.Start(m.From)
		if !start.IsZero() {
			keeper.Until = m.Length.After(start)
		}
		if keeper.Keeps(now) && !slices.Contains(keepers, keeper) {
			keepers = append(keepers, keeper)
		}
	}
	return keepers
}
