package retention

import (
	"context"
	"time"
)

// Standing is where an item is on its way out.
type Standing string

// The standings, in their order.
const (
	Live         Standing = "live"         // in use, and not past any rule
	Expired      Standing = "expired"      // past its rule or no longer current, and still reachable
	Unreferenced Standing = "unreferenced" // nothing reaches it, and its bytes are still there
	Gone         Standing = "gone"         // not found, which is also true of what never was there
)

// Keeper is one thing that keeps an item.
type Keeper struct {
	// Kind is a stable word: hold, branch, tag, snapshot, rule, run and so on.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Until is when it lets go by itself; zero if it does not.
	Until time.Time `json:"until,omitzero"`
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

// Explainer is a Store that can say why an item is still there. It only reads.
// The name is one that a hold could match, taken literally. One of the wrong form is a UsageError that shows the right one.
type Explainer interface {
	Explain(ctx context.Context, run Run, name string) (Explanation, error)
}

// Tracer is an Explainer whose item lists can have an item under another name, such as a range or a parent, which only its archived records tell.
type Tracer interface {
	// Trace returns the part of a batch that has some of the records. They come without their Data.
	Trace(batch Batch, records []Record) Batch
}
