package retention

import (
	"context"
	"time"
)

// Inquiry asks what is still there.
type Inquiry struct {
	Rule string
	From Start
	// Cutoff is the start of the obligation's window: what is from before it is overdue.
	Cutoff time.Time
}

// Sighting is an item that is physically there, or several with the same Hold and Pin on the same side of the cutoff.
// Observe reports at least the oldest item that is not held, and all that are overdue, pinned or of unreadable time.
type Sighting struct {
	// Item is the name that holds and explain use. Of several, it is the oldest.
	Item string `json:"item"`
	// Time is when the inquiry's clock started for it; zero if that cannot be read.
	Time time.Time `json:"time,omitzero"`
	// Count is how many things it stands for; 0 means one.
	Count int64 `json:"count"`
	// Hold names a legal hold that keeps it.
	Hold string `json:"hold,omitempty"`
	// Pin names what keeps it beyond its chain until someone acts, such as "tag v1" or "unfinished run".
	Pin string `json:"pin,omitempty"`
}

// Explanation is what a store can tell of one name.
type Explanation struct {
	Standing Standing `json:"standing"`
	// Rules cover it, and are named without the store.
	Rules []string `json:"rules"`
	// Time is what its age counts from.
	Time time.Time `json:"time,omitzero"`
	// KeptBy includes the holds in run.Holds that reach it.
	KeptBy []Keeper `json:"kept_by"`
	// Earliest is the soonest that its bytes can go from the store as things stand; zero when they cannot, or are gone.
	Earliest time.Time `json:"earliest,omitzero"`
	// Details are further sentences, such as one for each version of an object. They hold no payload.
	Details []string `json:"details,omitempty"`
	// In returns the part of a batch in the audit log that is this item, or belongs to it.
	In func(stage string, batch Batch) Batch `json:"-"`
}

// Match is what a hold's pattern names in a store now.
type Match struct {
	Tally Tally
	Pins  []string
}

// ThreeAnswers is a store that has no Inspect of its own yet.
type ThreeAnswers interface {
	Resolve(ctx context.Context, run Run, hold Hold) (Match, error)
	Observe(ctx context.Context, run Run, inquiry Inquiry, see func(Sighting)) (Method, error)
	Explain(ctx context.Context, run Run, name string) (Explanation, error)
}

// InspectThree turns a store's three answers into findings.
func InspectThree(ctx context.Context, store ThreeAnswers, run Run, query Query, found func(Finding)) (Method, error) {
	switch {
	case query.Hold != nil:
		match, err := store.Resolve(ctx, run, *query.Hold)
		if match.Tally.Items > 0 {
			found(Finding{Names: Named(query.Hold.Match.Prefix(), time.Time{}), Count: match.Tally.Items})
		}
		return Method{}, err
	case query.Deadline != nil:
		return store.Observe(ctx, run, Inquiry(*query.Deadline), func(s Sighting) {
			f := Finding{Names: Named(s.Item, s.Time), Rules: []string{query.Deadline.Rule}, Count: s.Count, Times: Times{s.Time, s.Time, s.Time}}
			if s.Pin != "" {
				f.Keepers = []Keeper{{Kind: ByDoubt, Name: s.Pin}}
			}
			found(f)
		})
	}
	e, err := store.Explain(ctx, run, query.Name)
	found(Finding{Names: Named(query.Name, e.Time), Rules: e.Rules, Standing: e.Standing, Times: Times{Created: e.Time}, Keepers: e.KeptBy, Details: e.Details})
	return Method{}, err
}
