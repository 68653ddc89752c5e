package inspect

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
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

// traceHistory finds the item in the lists of the batches that were seen to be done. It goes back until no list is left.
func (in inspection) traceHistory(ctx context.Context, story *Story, selects retention.Selector) error {
	return in.State.Read(ctx, func(tx state.Tx) error {
		oldestList, err := tx.OldestItemList(ctx)
		if err != nil {
			return err
		}
		for r, err := range in.doneBatches(ctx, tx) {
			if err != nil {
				return err
			}
			batch, err := doneItems(ctx, tx, r)
			if errors.Is(err, audit.ErrItemsExpired) {
				story.ListsSince = cmp.Or(story.ListsSince, r.Time)
				if r.Seq < oldestList {
					break
				}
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
		slices.Reverse(story.History)
		return nil
	})
}

// doneBatches yields the outcomes that saw some of the store's items done, newest first.
func (in inspection) doneBatches(ctx context.Context, tx state.Tx) iter.Seq2[audit.Record, error] {
	return func(yield func(audit.Record, error) bool) {
		before := int64(math.MaxInt64)
		for {
			seqs, err := tx.DoneBatches(ctx, in.Identity, before)
			if err != nil {
				yield(audit.Record{}, err)
			}
			if len(seqs) == 0 {
				return
			}
			for _, seq := range seqs {
				r, err := audit.Get(ctx, tx, seq)
				isWanted := r.Identity == in.Identity && session.IsDoneBatch(r)
				if (err != nil || isWanted) && !yield(r, err) {
					return
				}
				before = seq
			}
		}
	}
}

// doneItems reads the intent's list if all its items were done, and else the outcome's own.
func doneItems(ctx context.Context, tx state.Tx, outcome audit.Record) (retention.Batch, error) {
	if outcome.Digest != "" {
		return audit.Items(ctx, tx, outcome)
	}
	intent, err := audit.Get(ctx, tx, *outcome.Intent)
	if err != nil {
		return retention.Batch{}, err
	}
	return audit.Items(ctx, tx, intent)
}

// Selector finds an item in the batches of a plan or of the audit log. archived are its records in the archives.
func Selector(ctx context.Context, s *session.Session, name string, archived []retention.Record) (retention.Selector, error) {
	if s.Features.Trace != nil {
		return s.Features.Trace(ctx, s.Run, name, archived)
	}
	return retention.SelectByName(s.Store.Stages(), name), nil
}
