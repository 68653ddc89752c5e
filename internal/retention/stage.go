package retention

import (
	"context"
	"strings"
)

// Stage is one step of a store's retention.
type Stage interface {
	Info() StageInfo
	// Scan only reads the store, and hands each batch to emit. An error discards the store's whole plan.
	Scan(ctx context.Context, run Run, emit Emit) error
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
	// Erases is set for a stage that erases Run.Erasing. It comes before the store's other stages, and is left out of a plan while there is nobody.
	Erases bool
	Rules  []Rule
	// Names gives the names of a batch's item, without I/O. The engine checks them against the holds after the kind
	// has, and explain finds the item in the audit log by them. It is nil where the items tell no names, as files do.
	Names func(Batch, Item) Names
}

// Rule is one line of a plan.
type Rule struct {
	// Name is unique in the store, and does not include the store's name.
	Name   string
	Action Action
	// Summary says what the rule selects and where its settings came from.
	Summary string
	Limits  Limits
	// Archive names the archive that the rule's items go to before the action; see Applier.Export.
	Archive string
	// Harmless is set for a rule that removes no data, so that the store's limits do not count it.
	// A rule that rewrites or archives never does.
	Harmless bool
	// Rescues is set for a harmless rule that keeps the server from expiring data too soon. Its batches go
	// before all others, so that neither a limit nor a broken archive stops them. Its stage is opened twice.
	Rescues bool
}

// Step takes a batch and returns a part of it. The engine verifies that it is only a part.
type Step = func(ctx context.Context, batch Batch) (Batch, error)

// Applier acts on planned batches. Check and Act are required, and the rest may be nil.
type Applier struct {
	// Check decides each item again, with run.Holds, and writes nothing. It drops
	// what is gone, changed or no longer due, and marks what is now held or blocked.
	Check Step
	// Export is for a stage in which some rule has an Archive. The engine calls it after Check, writes the
	// segment, reads it back, and only then records the intent. If the archive fails, nothing more is done to the store.
	//
	// Export adds the batch's items to the segment, and changes nothing. It returns those that it added
	// whole, with Version and Data set so that Act can spare whatever differs from what was added.
	// Act gets exactly that batch. An item to be deleted needs at least as many records as its Count.
	// After a Transient error, or when the holds change, Export is called again with a new segment.
	// A rule whose action is Archive needs no Export if its Act writes through Run.Copy.
	Export func(ctx context.Context, batch Batch, to Segment) (Batch, error)
	// Act is called once the intent is durable. It returns the items that it told the store to act on.
	Act Step
	// Commit is for batches with a Group, which Act only stages. It makes them take effect
	// together, and returns facts for the audit log. Look then tells what happened to each batch.
	Commit func(ctx context.Context, group string) (facts map[string]string, err error)
	// Committed is for a Commit that can leave out some of what was staged. It returns what became of a staged
	// batch, as Check would: without the items that were spared, and with those that did not get in marked as blocked.
	Committed Step
	// Close frees what Open took, and drops a group that was not committed. Whatever else it changes has a line in the plan.
	Close func(ctx context.Context) error
}

// Saves reports whether the rule only keeps data from being lost. Nothing that stops deletion stops such a rule.
func (r Rule) Saves() bool { return r.Rescues || r.Action == Archive }

// RuleName is how a rule is known outside its store.
func RuleName(store, rule string) string { return store + "/" + rule }

// IsLineOf reports whether a line of a plan, such as "events.archive", belongs to one of a Config's RuleNames.
func IsLineOf(line, rule string) bool { return line == rule || strings.HasPrefix(line, rule+".") }

// SelectByName selects the items that their stage's Names give a name.
func SelectByName(stages []Stage, name string) Selector {
	namesIn := map[string]func(Batch, Item) Names{}
	for _, stage := range stages {
		info := stage.Info()
		namesIn[info.Name] = info.Names
	}
	return func(stage string, batch Batch) Batch {
		names := namesIn[stage]
		return batch.Keep(func(item Item) bool { return names != nil && names(batch, item).Has(name) })
	}
}
