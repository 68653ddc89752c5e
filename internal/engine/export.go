package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// export archives a checked batch, if its rule asks for that, and returns what may now be acted on.
func (r *stageRun) export(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	rule := r.Rule(batch.Rule)
	exports := r.applier.Export != nil
	switch {
	case rule.Archive == "" || len(batch.Items) == 0 || !exports && rule.Action == retention.Archive:
		return batch, nil
	case !exports:
		return batch, fmt.Errorf("a %s store cannot archive what rule %s removes", r.Config.Kind, rule.Name)
	}
	var exported retention.Batch
	m, err := r.WriteSegment(ctx, rule, batch, func(to retention.Segment) (err error) {
		counted := countingSegment{Segment: to, records: map[retention.ID]int64{}, margins: r.Margins, tooLarge: map[retention.ID]string{}}
		counted.archivedBefore = func(record retention.Record) (bool, error) { return r.ArchivedBefore(ctx, record) }
		exported, err = r.applier.Export(ctx, batch.With(slices.Clone(batch.Items)), counted)
		if err != nil {
			return err
		}
		if !batch.Includes(exported) {
			return session.ErrBeyondBatch
		}
		counted.blockTooLarge(exported)
		for _, item := range exported.Only(retention.Due).Items {
			removes := rule.Action == retention.Delete || rule.Action == retention.Unlink
			if removes && counted.records[item.ID] < item.Things() {
				return errors.New("the stage did not export all that it means to remove, which is a fault in keeptil")
			}
		}
		return nil
	})
	// Restored records were archived before, so a batch of them has no segment of its own.
	facts := map[string]string{audit.ArchiveFact: rule.Archive}
	if m != nil {
		facts[retention.SegmentFact] = m.Segment
	}
	maps.Copy(facts, exported.Facts)
	exported.Facts = facts
	return exported, err
}

// countingSegment counts each item's records, and leaves out those that the archive has had already.
type countingSegment struct {
	retention.Segment
	records        map[retention.ID]int64
	archivedBefore func(retention.Record) (bool, error)
	margins        session.Margins
	// tooLarge has the reason for each item that has a record over the largest size.
	tooLarge map[retention.ID]string
}

// blockTooLarge keeps the items that could be written to an archive, and never read back.
func (c countingSegment) blockTooLarge(batch retention.Batch) {
	for i, item := range batch.Items {
		reason := c.tooLarge[item.ID]
		if reason != "" && item.Status == retention.Due {
			batch.Items[i] = item.Block(reason)
		}
	}
}

func (c countingSegment) Add(record retention.Record) error {
	if err := c.margins.CheckSize(record); err != nil {
		c.tooLarge[record.Item] = err.Error()
		return nil //nolint:nilerr // the item is blocked, and the others go on
	}
	c.records[record.Item]++
	before, err := c.archivedBefore(record)
	if err != nil || before {
		return err
	}
	return c.Segment.Add(record)
}

// copyBatch is applyBatch for a rule that only archives. It changes nothing in the store, so it needs no intent.
func (r *stageRun) copyBatch(ctx context.Context, rule *RuleReport, planned retention.Batch) error {
	checked, err := r.RunStep(ctx, planned, r.applier.Check)
	due := checked.Only(retention.Due)
	kept := checked.Without(due)
	if err == nil {
		err = r.CheckLease(ctx)
	}
	if err == nil {
		due, err = r.export(ctx, due)
		kept.Items = append(kept.Items, due.Only(retention.Blocked).Items...)
	}
	if err == nil {
		due, err = r.RunStep(ctx, due.Only(retention.Due), r.applier.Act)
	}
	if err != nil {
		rule.Failed.Add(planned.Tally())
		return errors.Join(session.Interrupted(ctx), err)
	}
	r.recount(rule, kept)
	outcome := retention.Outcome{Done: due.Tally(), Skipped: planned.Without(kept).Without(due).Tally()}
	rule.Done.Add(outcome.Done)
	rule.Skipped.Add(outcome.Skipped)
	return r.Record(context.WithoutCancel(ctx), audit.Record{
		Type: audit.Outcome, Run: r.Run.ID, Store: r.Config.Name, Identity: r.Identity, Stage: rule.Stage, Rule: rule.Rule, Action: rule.Action,
		Done: &outcome.Done, Failed: &outcome.Failed, Skipped: &outcome.Skipped, Facts: r.withFacts(due.Facts),
	})
}
