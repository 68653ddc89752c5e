package obligation

import (
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxGroups bounds a report when every item has a pin of its own.
const maxGroups = 20

// otherPins is the group of all that are beyond maxGroups.
var otherPins = retention.Doubt("other pins")

// Example is a finding as evidence has it: one item that stands for those like it.
type Example struct {
	// Item is the name that holds and explain use. Of several, it is the oldest.
	Item string `json:"item"`
	// Time is when the obligation's clock started for it; zero if that cannot be read.
	Time  time.Time `json:"time,omitzero"`
	Count int64     `json:"count"`
	// Hold names a legal hold that keeps it.
	Hold string `json:"hold,omitempty"`
	// Pin is Keeper in words.
	Pin string `json:"pin,omitempty"`
	// Keeper keeps it past its deadline. Its Kind is empty where nothing does.
	Keeper retention.Keeper `json:"-"`
}

func (s Example) keptBy(keeper retention.Keeper) Example {
	s.Keeper = keeper
	s.Pin = keeper.String()
	return s
}

// Observation sums up what was seen under one rule. Each Example is the oldest of its group, with the group's count.
type Observation struct {
	Time time.Time `json:"time"`
	retention.Method
	// Error says why the store could not be read.
	Error string `json:"error,omitempty"`
	// Oldest leaves out what is held. Its count is its own.
	Oldest *Example `json:"oldest"`
	// Overdue and Pinned have a group for each pin. Pinned items are not overdue yet.
	Overdue []Example `json:"overdue"`
	Pinned  []Example `json:"pinned"`
	// Exceptions would be overdue but for a legal hold.
	Exceptions []Example `json:"lawful_exceptions"`
	Unreadable *Example  `json:"unreadable,omitempty"`

	from   retention.Start
	window retention.Duration
	cutoff time.Time
}

// NewObservation starts one against a window.
func NewObservation(now time.Time, from retention.Start, window retention.Duration) *Observation {
	none := []Example{}
	return &Observation{Time: now, from: from, window: window, cutoff: window.Before(now), Overdue: none, Pinned: none, Exceptions: none}
}

// Cutoff is the time from before which an item is overdue.
func (o *Observation) Cutoff() time.Time { return o.cutoff }

// See takes one finding, whose keepers include the holds that name it.
func (o *Observation) See(f retention.Finding) {
	clockStarted := o.from != retention.FromDeleted || !f.Current
	if f.Standing != retention.Gone && clockStarted {
		o.add(o.example(f))
	}
}

func (o *Observation) example(f retention.Finding) Example {
	s := Example{Item: f.Names.Own().Text, Time: f.Times.Start(o.from).UTC(), Count: max(f.Count, 1)}
	if slices.Contains(f.MayBeOlder, o.from) && !s.Time.Before(o.cutoff) {
		s.Time = time.Time{}
	}
	for _, keeper := range f.Keepers {
		if keeper.Kind == retention.ByHold {
			s.Hold = keeper.Name
			return s
		}
	}
	deadline := o.window.After(s.Time)
	if slices.Contains(f.MayBeYounger, o.from) && s.Time.Before(o.cutoff) {
		s.Time = time.Time{}
	}
	if !f.Expires.IsZero() && !f.Expires.After(deadline) {
		return s
	}
	for _, keeper := range f.Keepers {
		// A rule's window that ends too late is the arithmetic's to report.
		isWindow := keeper.Kind == retention.ByRule && !keeper.Until.IsZero()
		// Young data is often protected for a while: every run is unfinished at first.
		isEarly := keeper.Kind == retention.ByProtection && f.Standing == retention.Live
		if !isWindow && !isEarly && keeper.Keeps(deadline) {
			return s.keptBy(keeper)
		}
	}
	return s
}

func (o *Observation) add(s Example) {
	overdue := s.Time.Before(o.cutoff)
	switch {
	case s.Hold != "":
		if overdue {
			o.Exceptions = group(o.Exceptions, s)
		}
		return
	case s.Time.IsZero() && o.Unreadable == nil:
		o.Unreadable = &s
		return
	case s.Time.IsZero():
		o.Unreadable.Count += s.Count
		return
	case overdue:
		o.Overdue = group(o.Overdue, s)
	case s.Pin != "":
		o.Pinned = group(o.Pinned, s)
	}
	if o.Oldest == nil || s.Time.Before(o.Oldest.Time) {
		o.Oldest = &s
	}
}

// group keeps the groups in order, oldest first.
func group(groups []Example, s Example) []Example {
	at := slices.IndexFunc(groups, func(g Example) bool { return g.Pin == s.Pin && g.Hold == s.Hold })
	if at < 0 && len(groups) >= maxGroups && s.Hold == "" {
		s = s.keptBy(otherPins)
		at = slices.IndexFunc(groups, func(g Example) bool { return g.Pin == s.Pin })
	}
	switch {
	case at < 0:
		groups = append(groups, s)
	case s.Time.Before(groups[at].Time):
		s.Count += groups[at].Count
		groups[at] = s
	default:
		groups[at].Count += s.Count
		return groups
	}
	slices.SortStableFunc(groups, func(a, b Example) int { return a.Time.Compare(b.Time) })
	return groups
}

// Examples lists all that the observation names.
func (o *Observation) Examples() []Example {
	all := slices.Concat(o.Overdue, o.Pinned, o.Exceptions)
	for _, s := range []*Example{o.Oldest, o.Unreadable} {
		if s != nil {
			all = append(all, *s)
		}
	}
	return all
}

// OverdueItems counts them.
func (o *Observation) OverdueItems() (items int64) {
	for _, s := range o.Overdue {
		items += s.Count
	}
	return items
}

func (o *Observation) evaluate(window retention.Duration, runs *Runs) Conclusion {
	conclusion := Conclusion{Verdict: Met}
	if len(o.Overdue) > 0 {
		first := o.Overdue[0]
		conclusion = Conclusion{Verdict: Breached, Culprit: first.Pin, Reason: fmt.Sprintf("%d overdue, the oldest being %s from %s",
			o.OverdueItems(), first.Item, retention.FormatTime(first.Time))}
		if first.Pin != "" {
			conclusion.Reason += ", kept by " + first.Pin
		} else if runs.Late {
			conclusion.Culprit = runs.Setting
			conclusion.Reason += "; " + runs.String()
		}
	}
	if o.Error != "" {
		conclusion.worsen(Conclusion{Verdict: Unknown, Reason: "it could not be read: " + o.Error})
	}
	s := o.Unreadable
	if s != nil {
		conclusion.worsen(Conclusion{Verdict: Unknown, Reason: fmt.Sprintf("%d with a time that cannot be read, such as %s", s.Count, s.Item), Culprit: s.Pin})
	}
	if len(o.Pinned) > 0 {
		first := o.Pinned[0]
		conclusion.worsen(Conclusion{Verdict: AtRisk, Culprit: first.Pin, Date: reached(window, first.Time), Reason: fmt.Sprintf("%s is kept by %s", first.Item, first.Pin)})
	}
	if runs.Late {
		start := o.Time
		if o.Oldest != nil {
			start = o.Oldest.Time
		}
		conclusion.worsen(Conclusion{Verdict: AtRisk, Culprit: runs.Setting, Date: reached(window, start), Reason: runs.String()})
	}
	conclusion.Basis = Observed
	return conclusion
}
