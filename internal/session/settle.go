package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// CloseIntent records an outcome. It needs no lease: what happened must be written down whoever holds it now.
func (s *Session) CloseIntent(ctx context.Context, intent audit.Record, done retention.Batch, outcome retention.Outcome, settled bool) error {
	record := audit.Record{
		Type: audit.Outcome, Run: intent.Run, Store: intent.Store, Identity: intent.Identity,
		Stage: intent.Stage, Rule: intent.Rule, Action: intent.Action, Intent: &intent.Seq,
		Done: &outcome.Done, Failed: &outcome.Failed, Skipped: &outcome.Skipped, Settled: settled, Facts: done.Facts,
	}
	stage, err := s.Stage(intent.Stage)
	if err != nil {
		return err
	}
	erases := stage.Info().Erases
	// A segment's time is that of its archiving, which says nothing of the data's age. An erased record's time is the person's.
	if (intent.Action == retention.Delete || intent.Action == retention.Unlink) && !IsArchiveStage(intent.Stage) && !erases {
		record.Oldest = oldest(done)
		record.Newest = newest(done)
	}
	var items *retention.Batch
	if outcome.Done.Items > 0 && outcome.Done.Items != intent.Items.Items && !erases {
		items = &done
	}
	return s.State.Write(ctx, func(tx state.Tx) error {
		if _, err := s.Append(ctx, tx, record, items); err != nil {
			return err
		}
		// The list says whose records went, and was needed only until now.
		if erases {
			if err := errors.Join(tx.DropItemList(ctx, intent.Seq), tx.PurgeBy(ctx, s.Clock())); err != nil {
				return err
			}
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

// OpenIntents returns the store's intents that have no outcome, oldest first.
func (s *Session) OpenIntents(ctx context.Context) (records []audit.Record, err error) {
	err = s.State.Read(ctx, func(tx state.Tx) error {
		open, err := tx.OpenIntents(ctx, s.Identity)
		for i := 0; err == nil && i < len(open); i++ {
			var record audit.Record
			record, err = audit.Get(ctx, tx, open[i])
			records = append(records, record)
		}
		return err
	})
	return records, err
}

// Settle finds out, by looking, what became of the intents that a dead run left open. It needs the lease.
func (s *Session) Settle(ctx context.Context) error {
	if s.Features.Recover != nil {
		if err := s.Features.Recover(ctx, s.Run); err != nil {
			return fmt.Errorf("undo what an earlier run left half done: %w", err)
		}
	}
	s.settleMerges(ctx)
	return s.SettleThose(ctx, func(audit.Record) bool { return true })
}

// SettleThose settles only the chosen intents, and undoes nothing.
func (s *Session) SettleThose(ctx context.Context, chosen func(audit.Record) bool) error {
	records, err := s.OpenIntents(ctx)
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

// Finish keeps the items that a broken Act got done from being planned, and so counted, a second time.
func (s *Session) Finish(ctx context.Context, done retention.Batch) error {
	if s.Features.Finish == nil {
		return nil
	}
	_, err := s.RunStep(ctx, done, func(ctx context.Context, done retention.Batch) (retention.Batch, error) {
		return done, s.Features.Finish(ctx, s.Run, done)
	})
	return err
}

func (s *Session) settleOne(ctx context.Context, record audit.Record) error {
	stage, err := s.Stage(record.Stage)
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
	left, err := s.RunStep(ctx, batch, stage.Look)
	if err != nil {
		return err
	}
	done := batch.Without(left)
	if err := s.Finish(ctx, done); err != nil {
		return err
	}
	s.Run.Infof("settled", "run %s left a batch of %s open: %d of its %d items were done", record.Run, record.Rule, done.Tally().Items, batch.Tally().Items)
	return s.CloseIntent(ctx, record, done, retention.Outcome{Done: done.DoneTally(), Skipped: left.Tally()}, true)
}
