package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// The audit log's item lists and the plans kept for approval name items, and a name can be personal.
// So they are copies too, and a gone_within bounds their age.

// listBound is a gone_within on one store, as it bears on item lists.
type listBound struct {
	store, identity string
	names           func(line string) bool
	window          retention.Duration
	// cutoff is the time from before which a list must go now, since the next run could come too late for it.
	cutoff time.Time
}

func (b listBound) binds(r audit.Record) bool {
	return IsListOf(r, b.store, b.identity) && b.names(r.Line())
}

// IsListOf reports whether a record's list names the items of a store, which may have been renamed or replaced since.
func IsListOf(r audit.Record, store, identity string) bool {
	return (r.Store == store || r.Identity == identity) && !IsArchiveStage(r.Stage)
}

// IsDoneBatch reports whether a record is the outcome of an intent, and saw some of a store's own items done.
func IsDoneBatch(r audit.Record) bool {
	return r.Type == audit.Outcome && r.Intent != nil && r.Done != nil && r.Done.Items > 0 && !IsArchiveStage(r.Stage)
}

// cutoffBeforeNextRun leaves room for a run that comes late. It moves in steps, of a day for
// all but short windows, so that the state's free pages need to be purged only once in each.
func cutoffBeforeNextRun(window retention.Duration, interval time.Duration, now time.Time) time.Time {
	step := min(retention.Day, window.AtMost()/10)
	return window.Before(now.Add(interval * 3 / 2)).Truncate(step).Add(step)
}

func (e *Env) listBounds(ctx context.Context, now time.Time) ([]listBound, error) {
	var bounds []listBound
	for _, subject := range obligation.Subjects(e.Policy) {
		window := subject.Obligation.GoneWithin
		if window == nil {
			continue
		}
		identity, err := e.LastIdentity(ctx, subject.Store)
		if err != nil {
			return nil, err
		}
		cutoff := cutoffBeforeNextRun(*window, subject.Question.Interval, now)
		bounds = append(bounds, listBound{store: subject.Store.Name, identity: identity, names: subject.Lists(), window: *window, cutoff: cutoff})
	}
	return bounds, nil
}

// ExpireItemLists erases the lists and plans that are past audit.keep_items, or that would be past a gone_within at the next run.
func (e *Env) ExpireItemLists(ctx context.Context) error {
	now := e.Clock()
	keepCutoff := e.Policy.Audit.KeepItems.Before(now)
	bounds, err := e.listBounds(ctx, now)
	if err != nil {
		return err
	}
	listsErr := e.State.Write(ctx, func(tx state.Tx) error {
		for _, bound := range bounds {
			if err := bound.erase(ctx, tx, retention.Latest(bound.cutoff, keepCutoff)); err != nil {
				return err
			}
		}
		return tx.ExpireItemLists(ctx, keepCutoff)
	})
	plansErr := e.State.Write(ctx, func(tx state.Tx) error { return e.expirePlans(ctx, tx, bounds) })

	dueBy := now
	for _, bound := range bounds {
		dueBy = retention.Latest(dueBy, bound.window.After(bound.cutoff))
	}
	return errors.Join(listsErr, plansErr, e.State.Purge(ctx, dueBy))
}

// erase spares the lists of open intents, which are needed to settle them.
func (b listBound) erase(ctx context.Context, tx state.Tx, before time.Time) error {
	open, err := tx.AllOpenIntents(ctx)
	if err != nil {
		return err
	}
	var due []int64
	oldest := before
	err = audit.EachListed(ctx, tx, before, func(r audit.Record) error {
		if b.binds(r) && !slices.Contains(open, r.Seq) {
			due = append(due, r.Seq)
			oldest = slices.MinFunc([]time.Time{oldest, r.Time}, time.Time.Compare)
		}
		return nil
	})
	if err != nil || len(due) == 0 {
		return err
	}
	for _, seq := range due {
		if err := tx.DropItemList(ctx, seq); err != nil {
			return err
		}
	}
	return tx.PurgeBy(ctx, b.window.After(oldest))
}

func (e *Env) expirePlans(ctx context.Context, tx state.Tx, bounds []listBound) error {
	ids, err := tx.Plans(ctx)
	if err != nil {
		return err
	}
	cutoff := e.PlanCutoff().Truncate(time.Second)
	for _, id := range ids {
		made := TimeOfID(id)
		if !made.Before(cutoff) {
			continue
		}
		err = errors.Join(err, tx.DropPlan(ctx, id))
		for _, bound := range bounds {
			err = errors.Join(err, tx.PurgeBy(ctx, bound.window.After(made)))
		}
	}
	return err
}

// PlanCutoff is the time from before which a plan is no longer kept for approval. Someone needs
// time to approve it, so it gets a day however short keep_items is, and half of a gone_within however rare the runs are.
func (e *Env) PlanCutoff() time.Time {
	now := e.Clock()
	cutoff := slices.MinFunc([]time.Time{e.Policy.Audit.KeepItems.Before(now), now.Add(-retention.Day)}, time.Time.Compare)
	for _, subject := range obligation.Subjects(e.Policy) {
		window := subject.Obligation.GoneWithin
		if window == nil {
			continue
		}
		beforeNextRun := cutoffBeforeNextRun(*window, subject.Question.Interval, now)
		half := now.Add(-window.AtMost() / 2)
		cutoff = retention.Latest(cutoff, slices.MinFunc([]time.Time{beforeNextRun, half}, time.Time.Compare))
	}
	return cutoff
}
