package inspect

import (
	"context"
	"errors"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Event is an action that was seen to be done.
type Event struct {
	Time   time.Time        `json:"time"`
	Run    string           `json:"run"`
	Actor  string           `json:"actor"`
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Items  int64            `json:"items"`
	// Record is the outcome in the audit log.
	Record int64             `json:"record"`
	Facts  map[string]string `json:"facts,omitempty"`
}

// traceHistory finds the item in the lists of the batches that were seen to be done.
func (in inspection) traceHistory(ctx context.Context, story *Story, selects retention.Selector) error {
	return in.State.Read(ctx, func(tx state.Tx) error {
		batches, err := in.doneBatches(ctx, tx)
		if err != nil {
			return err
		}
		for _, done := range batches {
			r := done.outcome
			batch, err := audit.Items(ctx, tx, done.listed)
			if errors.Is(err, audit.ErrItemsExpired) {
				story.ListsSince = r.Time
				continue
			}
			if err != nil {
				return err
			}
			found := selects(r.Stage, batch).Tally().Items
			if found > 0 {
				story.History = append(story.History, Event{r.Time, r.Run, r.Actor, r.Rule, r.Action, found, r.Seq, r.Facts})
			}
		}
		return nil
	})
}

// doneBatch is an outcome, with the record whose list has the items that were done.
// That is the intent if all of them were, and else the outcome itself.
type doneBatch struct{ outcome, listed audit.Record }

func (in inspection) doneBatches(ctx context.Context, tx state.Tx) (batches []doneBatch, err error) {
	intents := map[int64]audit.Record{}
	err = audit.Each(ctx, tx, func(r audit.Record) error {
		switch {
		case r.Identity != in.Identity || session.IsArchiveStage(r.Stage):
		case r.Type == audit.Intent:
			intents[r.Seq] = r
		case r.Type == audit.Outcome && r.Intent != nil:
			done := doneBatch{outcome: r, listed: intents[*r.Intent]}
			delete(intents, *r.Intent)
			if r.Digest != "" {
				done.listed = r
			}
			if r.Done.Items > 0 {
				batches = append(batches, done)
			}
		}
		return nil
	})
	return batches, err
}

// Selector finds an item in the batches of a plan or of the audit log. archived are its records in the archives.
func Selector(ctx context.Context, s *session.Session, name string, archived []retention.Record) (retention.Selector, error) {
	if s.Features.Trace != nil {
		return s.Features.Trace(ctx, s.Run, name, archived)
	}
	return retention.SelectByName(s.Store.Stages(), name), nil
}
