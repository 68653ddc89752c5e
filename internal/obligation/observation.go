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
const otherPins = "other pins"

// HeldNeighbour is the pin of data that no hold names, and that stays because it shares a file with some that is held.
const HeldNeighbour = "held data in the same file"

// Observation sums up what was seen under one rule. Each Sighting is the oldest of its group, with the group's count.
type Observation struct {
	Time time.Time `json:"time"`
	retention.Method
	// Error says why the store could not be read.
	Error string `json:"error,omitempty"`
	// Oldest leaves out what is held. Its count is its own.
	Oldest *retention.Sighting `json:"oldest"`
	// Overdue and Pinned have a group for each pin. Pinned items are not overdue yet.
	Overdue []retention.Sighting `json:"overdue"`
	Pinned  []retention.Sighting `json:"pinned"`
	// Exceptions would be overdue but for a legal hold.
	Exceptions []retention.Sighting `json:"lawful_exceptions"`
	Unreadable *retention.Sighting  `json:"unreadable,omitempty"`

	cutoff time.Time
}

// NewObservation starts one against a window.
func NewObservation(now time.Time, window retention.Duration) *Observation {
	none := []retention.Sighting{}
	return &Observation{Time: now, cutoff: window.Before(now), Overdue: none, Pinned: none, Exceptions: none}
}

// Cutoff is the time from before which an item is overdue.
func (o *Observation) Cutoff() time.Time { return o.cutoff }

// See takes one sighting.
func (o *Observation) See(s retention.Sighting) {
	s.Count = max(s.Count, 1)
	switch overdue := s.Time.Before(o.cutoff); {
	case s.Hold != "":
		if s.Pin = ""; overdue {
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
func group(groups []retention.Sighting, s retention.Sighting) []retention.Sighting {
	at := slices.IndexFunc(groups, func(g retention.Sighting) bool { return g.Pin == s.Pin && g.Hold == s.Hold })
	if at < 0 && len(groups) >= maxGroups && s.Hold == "" {
		s.Pin = otherPins
		at = slices.IndexFunc(groups, func(g retention.Sighting) bool { return g.Pin == s.Pin })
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
	slices.SortStableFunc(groups, func(a, b retention.Sighting) int { return a.Time.Compare(b.Time) })
	return groups
}

// Sightings lists all that the observation names.
func (o *Observation) Sightings() []retention.Sighting {
	all := slices.Concat(o.Overdue, o.Pinned, o.Exceptions)
	for _, s := range []*retention.Sighting{o.Oldest, o.Unreadable} {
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

func (o *Observation) judge(window retention.Duration, runs *Runs) Judgement {
	j := Judgement{Verdict: Met}
	if len(o.Overdue) > 0 {
		first := o.Overdue[0]
		j = Judgement{Verdict: Breached, Culprit: first.Pin, Reason: fmt.Sprintf("%d overdue, the oldest being %s from %s",
			o.OverdueItems(), first.Item, retention.FormatTime(first.Time))}
		if first.Pin != "" {
			j.Reason += ", kept by " + first.Pin
		} else if runs.Late {
			j.Culprit, j.Reason = runs.Setting, j.Reason+"; "+runs.String()
		}
	}
	if o.Error != "" {
		j.worsen(Judgement{Verdict: Unknown, Reason: "it could not be read: " + o.Error})
	}
	if s := o.Unreadable; s != nil {
		j.worsen(Judgement{Verdict: Unknown, Reason: fmt.Sprintf("%d with a time that cannot be read, such as %s", s.Count, s.Item), Culprit: s.Pin})
	}
	if len(o.Pinned) > 0 {
		first := o.Pinned[0]
		j.worsen(Judgement{Verdict: AtRisk, Culprit: first.Pin, Date: reached(window, first.Time), Reason: fmt.Sprintf("%s is kept by %s", first.Item, first.Pin)})
	}
	if runs.Late {
		start := o.Time
		if o.Oldest != nil {
			start = o.Oldest.Time
		}
		j.worsen(Judgement{Verdict: AtRisk, Culprit: runs.Setting, Date: reached(window, start), Reason: runs.String()})
	}
	j.Basis = Observed
	return j
}
