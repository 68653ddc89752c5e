package retention

import (
	"context"
	"time"
)

// Config is a store as the policy describes it.
type Config interface {
	// Location says where the store is, without secrets.
	Location() string
	// RuleNames lists the rules, without the store's name, for obligations to refer to.
	RuleNames() []string
	// Lifetimes gives one for each of RuleNames, from the policy alone. It works while variables are unset.
	Lifetimes(Question) []Lifetime
	Open(ctx context.Context, access Access) (Store, error)
}

// Access is how a store is opened.
type Access struct {
	// Write is false for a plan, which must work with read-only credentials.
	Write bool
	Clock Clock
	// Peers are the policy's stores of this kind. They include the store itself, unless a verb opens one outside the policy.
	Peers []Peer
	// Footprints is for a kind that deletes files by their age, and must keep out of what the rest of the policy owns.
	Footprints Footprints
}

// Peer is a store in the policy.
type Peer struct {
	Name string
	// Config is nil while one of the store's variables is not set.
	Config Config
}

// Store is an open connection to one system. The engine opens it once to plan and again to apply.
type Store interface {
	Describe(ctx context.Context) (Description, error)
	// Inspect reports what is physically there, and what keeps it. It only reads, and trusts no watermark.
	// prove, explain and a hold's count are all worked out from it.
	Inspect(ctx context.Context, run Run, query Query, found func(Finding)) (Method, error)
	// Stages run in this order. They are scanned in it too, so a Scan can leave
	// what it will free on the Store for the next one to build on.
	Stages() []Stage
	// Features must not need the store's connection.
	Features() Features
	Close() error
}

// Description is what the engine must know of a store before it trusts it.
type Description struct {
	// Identity survives a rename and another route to the store, and changes when the store is replaced.
	Identity string
	// Unstable is set where Identity can change although the store is the same, because it comes from the store's data.
	// The store then takes over the Run.Memos and Run.Places of the one that was at its address before.
	Unstable bool
	// Now is the store's clock; zero when it has none of its own.
	Now time.Time
	// Resolved holds settings that did not come from the policy file, such as a lake's own options.
	// A saved plan is refused when they change.
	Resolved map[string]string
}

// Features are the optional parts of a store. One that is left nil is not needed, or not supported.
type Features struct {
	// CheckHold sees a new hold, and warns of what it cannot prevent in this store. It changes nothing, and reads no items.
	// A UsageError refuses the hold, as one must for a pattern that cannot match the kind's names, with the right spelling.
	// After another error the hold stays in force, and the store deletes nothing.
	CheckHold func(ctx context.Context, run Run, hold Hold) error
	// Pins is for a kind whose holds must remember more than the Pin of each name that they match now, such as
	// how one collection links to another. They are added to the Pins of the hold whose ID they are under. No Name may have one of them.
	Pins func(ctx context.Context, holds Holds) (map[string][]string, error)
	// Enforce leaves the holds' markers, stops the server's own expiry of held items that a rule covers, and copies what is held.
	// It is called with the new holds when they are placed, and with all of them on every apply, so it passes over the store at most once.
	// copies is nil unless CopiesHeld is set and the policy has an archive. A marker's failure must not stop the copies, nor the reverse.
	Enforce func(ctx context.Context, run Run, holds Holds, copies HoldCopies) error
	// CopiesHeld is set for a kind whose Enforce can copy held items.
	CopiesHeld bool
	// Bypass lists what else than keeptil can remove held items from the store, as a phrase such as "a TTL index or the application".
	Bypass string
	// Lift undoes Enforce. run.Holds are the holds that remain. For a marker
	// from another state, the hold has its ID and Name, and matches everything.
	Lift func(ctx context.Context, run Run, released Holds) error
	// NameRecords is for a kind whose archived records can be reached by more names than Record.Names gives: a parent's, a former one.
	// What a hold keeps in the store, it must keep in the archive. The namer gives every name by which one of the holds reaches a record.
	// archived walks all the store's records that can be read, and may be called any number of times before NameRecords returns.
	NameRecords func(ctx context.Context, run Run, holds Holds, archived RecordWalk) (RecordNamer, error)
	// StoredNames spares a search for one name the segments in which NameRecords could not give it to a record. It returns nil
	// where it cannot tell. own walks the records of the segments that may have the name just as it is.
	StoredNames func(ctx context.Context, run Run, name string, own RecordWalk) (StoredNames, error)
	// Markers is called before every batch, so it must be cheap.
	Markers func(ctx context.Context) ([]Marker, error)

	// Lifetimes is the Config's answer, with all that the server can add: its own settings, rates and limits.
	Lifetimes func(ctx context.Context, run Run, q Question) ([]Lifetime, error)
	// Trace is for a kind whose batches can have an item without naming it: in a range, under its parent, or as its files.
	// archived are the item's records in the archives, without their Data.
	Trace func(ctx context.Context, run Run, name string, archived []Record) (Selector, error)

	// Find reports the records of some people in all the places of the store's `personal` key, in one pass. It only reads, and
	// trusts nothing that an erasure has remembered. An entry whose table or field does not exist is an error.
	Find func(ctx context.Context, run Run, search Search, found func(Hit) error) (Searched, error)
	// FindText searches all the store's names and text for the people's values, whatever `personal` says; see People.MentionedIn.
	FindText func(ctx context.Context, run Run, people People, found func(Mention)) (Method, error)

	// Diagnose reports what belongs to no rule. Every plan calls it, even with no rules. It only reads.
	Diagnose func(ctx context.Context, run Run) error
	// Recover undoes what a dead run left half done, in a store whose Act has several steps.
	// It is called under the lease, before open intents are settled, whatever the policy and its limits say.
	Recover func(ctx context.Context, run Run) error
	// Finish is for a store that would plan an item again although Look finds it done, since Act stopped before its last step.
	// It is given the done part of a batch whose Act failed or died, before that is recorded. After an error the intent stays open.
	Finish func(ctx context.Context, run Run, done Batch) error
	// Restore takes archived records back. It is called with one chunk after another, oldest first,
	// and with only the newest version of each ID. It never changes what is in the store already.
	Restore func(ctx context.Context, run Run, records []Record, request Restoration) (Restored, error)

	// Spread lets several workers share the store's work. Without it, one worker at a time does all of it.
	Spread *Spread
}

// Selector returns the part of a stage's batch that is one item, or belongs to it.
type Selector func(stage string, batch Batch) Batch
