package engine

import (
	"context"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// intent is a batch that is recorded and has no outcome yet.
type intent struct {
	record audit.Record
	batch  retention.Batch
	rule   *RuleReport
	// kept turned out to be blocked after all. The log counts it as skipped, and the report as blocked.
	kept retention.Batch
}

// intend makes the intent durable, if the lease and the holds are as they were when the batch was checked.
//
// This closes the race with `hold add`. Both write to the state, so one comes first. If it is the hold,
// the intent fails here and the batch is checked again. If it is the intent, `hold add` sees it open and waits.
func (r *stageRun) intend(ctx context.Context, rule *RuleReport, batch retention.Batch) (*intent, error) {
	batch.Watermarks = nil
	in := &intent{batch: batch, rule: rule, record: audit.Record{
		Type: audit.Intent, Run: r.Run.ID, Store: r.Config.Name, Identity: r.Identity,
		Stage: rule.Stage, Rule: rule.Rule, Action: rule.Action, Items: new(batch.Tally()), Facts: r.withFacts(batch.Facts),
	}}
	err := r.State.Write(ctx, func(tx state.Tx) error {
		if err := r.Guard(ctx, tx); err != nil {
			return err
		}
		seq, err := r.Append(ctx, tx, in.record, &batch)
		if err != nil {
			return err
		}
		in.record, err = audit.Get(ctx, tx, seq)
		if err != nil {
			return err
		}
		return tx.OpenIntent(ctx, seq, r.Identity)
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}
