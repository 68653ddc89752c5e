package retention

import (
	"context"
	"iter"
	"time"
)

// Kind is one sort of system that keeptil can drive.
type Kind struct {
	Name string
	// Parse reads a store's part of the policy, and reports problems to the section.
	// It contacts nothing, and returns a Config even when there are problems.
	Parse func(*Section) Config
	// Discover may be nil.
	Discover Discover
}

// Config is a store as the policy describes it.
type Config interface {
	// Location says where the store is, without secrets.
	Location() string
	// RuleNames lists the rules, without the store's name, for obligations to refer to.
	RuleNames() []string
	Open(ctx context.Context, access Access) (Store, error)
}

// Access is how a store is opened.
type Access struct {
	// Write is false for a plan, which must work with read-only credentials.
	Write bool
	Clock Clock
	// Peers are the policy's stores of this kind. They include the store itself, unless a verb opens one outside the policy.
	Peers []Peer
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
	// Stages run in this order. They are scanned in it too, so a Scan can leave
	// what it will free on the Store for the next one to build on.
	Stages() []Stage
	Holder
	Close() error
}

// Surveyor is a Store with things to report that belong to no rule. Every plan calls it, even with no rules. It only reads.
type Surveyor interface {
	Survey(ctx context.Context, run Run) error
}

// Recoverer is a Store whose Act has several steps. Recover undoes what a dead run left half done.
// It is called under the lease, before open intents are settled, whatever the policy and its limits say.
type Recoverer interface {
	Recover(ctx context.Context, run Run) error
}

// Description is what the engine must know of a store before it trusts it.
type Description struct {
	// Identity survives a rename and another route to the store, and changes when the store is replaced.
	Identity string
	// Now is the store's clock; zero when it has none of its own.
	Now time.Time
	// Resolved holds settings that did not come from the policy file, such as a lake's own options.
	// A saved plan is refused when they change.
	Resolved map[string]string
}

// Holder is a store's side of legal holds.
type Holder interface {
	// Resolve finds what a hold matches now, and changes nothing. The hold is recorded by then, and any run may be
	// the one that asks. A UsageError refuses the hold. After another error it stays in force, and the store deletes nothing.
	Resolve(ctx context.Context, run Run, hold Hold) (Match, error)
	// Enforce leaves the hold's marker, and stops the server's own expiry of held items where it can.
	// It is called when the hold is placed and on every apply.
	Enforce(ctx context.Context, run Run, hold Hold) error
	// Lift undoes Enforce. run.Holds are the holds that remain. For a marker
	// from another state, the hold has its ID and Name, and matches everything.
	Lift(ctx context.Context, run Run, hold Hold) error
	// Markers is read before every batch, so it must be cheap. A kind with no safe place for them returns none.
	Markers(ctx context.Context) ([]Marker, error)
}

// Stage is one step of a store's retention.
type Stage interface {
	Info() StageInfo
	// Scan only reads the store. An error discards the store's whole plan.
	Scan(ctx context.Context, run Run) iter.Seq2[Batch, error]
	// Open starts acting. It is called on every apply, even with nothing due, and again when the holds change.
	Open(ctx context.Context, run Run) (Applier, error)
	// Look returns the items of a batch on which the action has not taken effect. It trusts nothing
	// but the store, and also settles batches that a crashed run, under another policy, left open.
	Look(ctx context.Context, batch Batch) (Batch, error)
}

// StageInfo describes a stage. A stage that the policy leaves out has no rules and is only ever asked to Look.
type StageInfo struct {
	Name string
	// Ordered stops the stage at the first batch that fails.
	Ordered bool
	Rules   []Rule
}

// Rule is one line of a plan.
type Rule struct {
	// Name is unique in the store, and does not include the store's name.
	Name   string
	Action Action
	// Summary says what the rule selects and where its settings came from.
	Summary string
	Limits  Limits
	// Archive names the archive that the rule's items go to before the action; see Exporter.
	Archive string
	// Harmless is set for a rule that removes no data, so that the store's limits do not count it.
	// A rule that rewrites or archives never does.
	Harmless bool
	// Rescues is set for a harmless rule that keeps the server from expiring data too soon. Its batches go
	// before all others, so that neither a limit nor a broken archive stops them. Its stage is opened twice.
	Rescues bool
}

// Applier acts on planned batches. Check and Act may only shrink a batch; the engine verifies that.
type Applier interface {
	// Check decides each item again, with run.Holds, and changes nothing. It drops
	// what is gone, changed or no longer due, and marks what is now held or blocked.
	Check(ctx context.Context, batch Batch) (Batch, error)
	// Act is called once the intent is durable. It returns the items that it told the store to act on.
	Act(ctx context.Context, batch Batch) (Batch, error)
	// Close does the stage's housekeeping, and drops a group that was not committed.
	Close(ctx context.Context) error
}

// Committer is an Applier whose grouped batches are only staged by Act, and take effect together.
type Committer interface {
	// Commit returns facts for the audit log. Look then tells what happened to each batch.
	Commit(ctx context.Context, group string) (facts map[string]string, err error)
}

// PartialCommitter is a Committer whose Commit can leave out some of what was staged.
type PartialCommitter interface {
	// Committed returns what a successful Commit made of a staged batch, as Check would: without the
	// items that it spared, and with those that it could not get in marked as blocked.
	Committed(ctx context.Context, staged Batch) (Batch, error)
}
