package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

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

var errHoldsChanged = errors.New("the store's holds changed during the run")

// intend makes the intent durable, if the lease and the holds are as they were when the batch was checked.
//
// This closes the race with `hold add`. Both write to the state, so one comes first. If it is the hold,
// the intent fails here and the batch is checked again. If it is the intent, `hold add` sees it open and waits.
func (r *stageRun) intend(ctx context.Context, rule *RuleReport, batch retention.Batch) (*intent, error) {
	batch.Watermarks = nil
	in := &intent{batch: batch, rule: rule, record: audit.Record{
		Type: audit.Intent, Run: r.run.ID, Store: r.config.Name, Identity: r.identity,
		Stage: rule.Stage, Rule: rule.Rule, Action: rule.Action, Items: new(batch.Tally()), Facts: r.tagged(batch.Facts),
	}}
	err := r.State.Write(ctx, func(tx state.Tx) error {
		if err := r.guard(ctx, tx); err != nil {
			return err
		}
		seq, err := r.append(ctx, tx, in.record, &batch)
		if err != nil {
			return err
		}
		if in.record, err = audit.Get(ctx, tx, seq); err != nil {
			return err
		}
		return tx.OpenIntent(ctx, seq, r.identity)
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (r *stageRun) guard(ctx context.Context, tx state.Tx) error {
	if err := tx.Verify(ctx, r.claims...); err != nil {
		return err
	}
	version, err := tx.HoldsVersion(ctx, r.identity)
	if err != nil {
		return err
	}
	added, err := r.hasNewUnresolved(ctx, tx)
	if err == nil && (added || version != r.holdsVersion) {
		return errHoldsChanged
	}
	return err
}

// closeIntent records an outcome. It needs no lease: what happened must be written down whoever holds it now.
func (s *session) closeIntent(ctx context.Context, intent audit.Record, done retention.Batch, outcome Outcome, settled bool) error {
	record := audit.Record{
		Type: audit.Outcome, Run: intent.Run, Store: intent.Store, Identity: intent.Identity,
		Stage: intent.Stage, Rule: intent.Rule, Action: intent.Action, Intent: &intent.Seq,
		Done: &outcome.Done, Failed: &outcome.Failed, Skipped: &outcome.Skipped, Settled: settled, Facts: done.Facts,
	}
	// A segment's time is that of its archiving, which says nothing of the data's age.
	if (intent.Action == retention.Delete || intent.Action == retention.Unlink) && intent.Stage != expiryStage {
		record.Oldest, record.Newest = oldest(done), newest(done)
	}
	var items *retention.Batch
	if outcome.Done.Items > 0 && outcome.Done.Items != intent.Items.Items {
		items = &done
	}
	return s.State.Write(ctx, func(tx state.Tx) error {
		if _, err := s.append(ctx, tx, record, items); err != nil {
			return err
		}
		return errors.Join(forgetExpired(ctx, tx, intent.Stage, done), tx.CloseIntent(ctx, intent.Seq))
	})
}

func oldest(batch retention.Batch) (first time.Time) {
	for _, item := range batch.Items {
		if !item.Time.IsZero() && (first.IsZero() || item.Time.Before(first)) {
			first = item.Time.UTC()
		}
	}
	return first
}

func newest(batch retention.Batch) (last time.Time) {
	for _, item := range batch.Items {
		if item.Time.After(last) {
			last = item.Time.UTC()
		}
	}
	return last
}

func (s *session) openIntents(ctx context.Context) (records []audit.Record, err error) {
	err = s.State.Read(ctx, func(tx state.Tx) error {
		open, err := tx.OpenIntents(ctx, s.identity)
		for i := 0; err == nil && i < len(open); i++ {
			var record audit.Record
			record, err = audit.Get(ctx, tx, open[i])
			records = append(records, record)
		}
		return err
	})
	return records, err
}

// settle finds out, by looking, what became of the intents that a dead run left open. It needs the lease.
func (s *session) settle(ctx context.Context) error {
	if recoverer, ok := retention.As[retention.Recoverer](s.store); ok {
		if err := recoverer.Recover(ctx, s.run); err != nil {
			return fmt.Errorf("undo what an earlier run left half done: %w", err)
		}
	}
	return s.settleThose(ctx, func(audit.Record) bool { return true })
}

func (s *session) settleThose(ctx context.Context, chosen func(audit.Record) bool) error {
	records, err := s.openIntents(ctx)
	if err != nil {
		return err
	}
	for _, record := range records {
		if !chosen(record) {
			continue
		}
		if err := s.settleOne(ctx, record); err != nil {
			return fmt.Errorf("settle the open intent %d of run %s: %w", record.Seq, record.Run, err)
		}
	}
	return nil
}

func (s *session) settleOne(ctx context.Context, record audit.Record) error {
	stage, err := s.stage(record.Stage)
	if err != nil {
		return err
	}
	var batch retention.Batch
	err = s.State.Read(ctx, func(tx state.Tx) (err error) {
		batch, err = audit.Items(ctx, tx, record)
		return err
	})
	if err != nil {
		return err
	}
	left, err := s.retry(ctx, batch, stage.Look)
	if err != nil {
		return err
	}
	done := batch.Without(left)
	s.run.Infof("settled", "run %s left a batch of %s open: %d of its %d items were done", record.Run, record.Rule, done.Tally().Items, batch.Tally().Items)
	return s.closeIntent(ctx, record, done, Outcome{Done: done.Tally(), Skipped: left.Tally()}, true)
}
