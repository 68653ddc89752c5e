package inspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxKeepers keeps the story of a name with very many parts short.
const maxKeepers = 50

// Explanation is what the findings of one name add up to.
type Explanation struct {
	// Standing is that of its part which is furthest from gone.
	Standing retention.Standing `json:"standing"`
	Rules    []string           `json:"rules"`
	// Time is what its age counts from.
	Time   time.Time          `json:"time,omitzero"`
	KeptBy []retention.Keeper `json:"kept_by"`
	// Earliest is the soonest that all its bytes can go from the store as things stand; zero when they cannot, or are gone.
	Earliest time.Time `json:"earliest,omitzero"`
	Details  []string  `json:"details,omitempty"`
}

func (e *Explanation) keepForGood(keeper retention.Keeper) {
	e.KeptBy = append(e.KeptBy, keeper)
	e.Earliest = time.Time{}
}

// Fold adds up the findings that have a name.
type Fold struct {
	name string
	now  time.Time
	// own are the findings whose own name it is. Without any, the name is a parent's or a former one, and the others count.
	own, others *Explanation
	// remnant counts only when there is nothing else of the item. One is enough to say that it is still there.
	remnant *retention.Finding
}

// NewFold starts on a name.
func NewFold(name string, now time.Time) *Fold { return &Fold{name: name, now: now} }

// Add takes a finding, whose keepers include the holds that name it.
func (f *Fold) Add(finding retention.Finding) {
	switch {
	case finding.Remnant && finding.Names.Has(f.name):
		f.remnant = cmp.Or(f.remnant, &finding)
	case finding.Names.Own().Is(f.name):
		f.own = f.merge(f.own, finding)
	case finding.Names.Has(f.name):
		f.others = f.merge(f.others, finding)
	}
}

// Explanation is the sum of all that was added.
func (f *Fold) Explanation() Explanation {
	sum := *cmp.Or(f.own, f.others, nothingFound())
	if sum.Standing == retention.Gone && f.remnant != nil {
		return *f.merge(&sum, *f.remnant)
	}
	return sum
}

func nothingFound() *Explanation {
	return &Explanation{Standing: retention.Gone, Rules: []string{}, KeptBy: []retention.Keeper{}}
}

func (f *Fold) merge(e *Explanation, finding retention.Finding) *Explanation {
	if e == nil {
		e = nothingFound()
	}
	for _, rule := range finding.Rules {
		if rule != "" && !slices.Contains(e.Rules, rule) {
			e.Rules = append(e.Rules, rule)
		}
	}
	e.Details = append(e.Details, finding.Details...)
	if finding.Standing == retention.Gone {
		return e
	}

	earliest := finding.Earliest(f.now)
	isFirst := e.Standing == retention.Gone
	if isFirst || earliest.IsZero() || !e.Earliest.IsZero() && earliest.After(e.Earliest) {
		e.Earliest = earliest.UTC()
	}
	start := cmp.Or(finding.Times.LastActivity, finding.Times.Created, finding.Times.Deleted).UTC()
	if slices.Index(retention.Standings, finding.Standing) < slices.Index(retention.Standings, e.Standing) {
		e.Standing = finding.Standing
		e.Time = cmp.Or(start, e.Time)
	}
	e.Time = cmp.Or(e.Time, start)
	for _, keeper := range finding.Keepers {
		e.addKeeper(keeper)
	}
	return e
}

// addKeeper lists a keeper once, with the latest time to which it keeps any part.
func (e *Explanation) addKeeper(keeper retention.Keeper) {
	keeper.Until = keeper.Until.UTC()
	i := slices.IndexFunc(e.KeptBy, func(k retention.Keeper) bool { return k.Kind == keeper.Kind && k.Name == keeper.Name })
	switch {
	case i < 0 && (len(e.KeptBy) < maxKeepers || keeper.Kind == retention.ByHold):
		e.KeptBy = append(e.KeptBy, keeper)
	case i >= 0 && !e.KeptBy[i].Until.IsZero() && keeper.Keeps(e.KeptBy[i].Until):
		e.KeptBy[i] = keeper
	}
}
