package mongodb

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

type applier struct {
	*store
	run    retention.Run
	judges map[string]*judge
	// putBack are the conversations that were half deleted and are whole again.
	putBack []retention.Item
	last    lastCheck
}

// lastCheck is what the last Check found due, and when it began.
type lastCheck struct {
	at    time.Time
	due   retention.Batch
	units []*unit
}

// fresh is how old a check may be for Act to go by it. Recording an intent takes a few milliseconds.
const fresh = 500 * time.Millisecond

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.keepIdentity(ctx); err != nil {
		return nil, err
	}
	return &applier{store: s.store, run: run, judges: map[string]*judge{}}, nil
}

// Close fails the run for what was put back. Nothing is lost, but for a moment readers could miss the messages.
func (a *applier) Close(context.Context) error {
	if len(a.putBack) > 0 {
		a.run.Failf("put_back", "%s changed while being deleted, or did not go; all was put back whole, such as %s",
			counted(len(a.putBack), "conversation"), a.putBack[0].ID)
	}
	return nil
}

func (a *applier) judgeOf(ctx context.Context, batch retention.Batch) (*judge, error) {
	i := slices.IndexFunc(a.Rules, func(r *rule) bool { return r.Name == batch.Rule && string(r.Collection) == batch.Scope })
	if i < 0 {
		return nil, fmt.Errorf("the policy has no rule %s on %s", batch.Rule, batch.Scope)
	}
	if a.judges[batch.Rule] == nil {
		j, err := a.judge(ctx, a.run, a.Rules[i])
		if err == nil {
			j.deleting, err = a.db.deletingByID(ctx)
		}
		if err != nil {
			return nil, retryable(err)
		}
		a.judges[batch.Rule] = j
	}
	return a.judges[batch.Rule], nil
}

func (a *applier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	j, err := a.judgeOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	at := a.run.Clock()
	units, checked, err := j.recheck(ctx, batch)
	if a.last = (lastCheck{}); err == nil {
		a.last = lastCheck{at, checked.Only(retention.Due), units}
	}
	return checked, err
}

// recall reads a batch once more, unless it was checked a moment ago and the delete's own condition covers all that decides.
// That is not so where a document's content bears on a hold, a parent or what an archive has of it.
func (a *applier) recall(ctx context.Context, j *judge, batch retention.Batch) ([]*unit, retention.Batch, error) {
	last := a.last
	a.last = lastCheck{}
	if j.rule.isPlain() && len(a.run.Holds) == 0 && a.run.Clock().Sub(last.at).Abs() < fresh && batch.SameItems(last.due) {
		return last.units, batch, nil
	}
	return j.recheck(ctx, batch)
}

// Act gives no transient error after a write: a second try would take what the first deleted for someone else's work.
func (a *applier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	j, err := a.judgeOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	if len(j.rule.Children) > 0 {
		return a.cascade(ctx, j, batch)
	}
	units, checked, err := a.recall(ctx, j, batch)
	if err != nil {
		return batch, err
	}
	acted := checked.Only(retention.Due)
	deleted, err := j.deleteOwn(ctx, units)
	if err != nil || deleted == int64(len(units)) {
		return acted, err
	}
	// The condition spared some. Those that are still due were not spared but kept, which is a failure for Look to find.
	left, err := stage{a.store}.Look(ctx, acted)
	if err == nil {
		_, checked, err = j.reread(ctx, left, nil)
	}
	if err != nil {
		return acted, fmt.Errorf("look at what the delete left: %v", err) //nolint:errorlint // it must not count as transient
	}
	return acted.Without(left.Without(checked)), nil
}

// deleteOwn deletes the units' own documents, if the rule still selects them and they are still old.
func (j *judge) deleteOwn(ctx context.Context, units []*unit) (int64, error) {
	members := make([]member, len(units))
	for i, u := range units {
		members[i] = u.own
	}
	counts, err := inShares(members, func(share []member) (int64, error) {
		return j.delete(ctx, j.rule.Collection, j.rule.Time, j.rule.selects(), share)
	})
	var deleted int64
	for _, count := range counts {
		deleted += count
	}
	return deleted, err
}

// delete removes documents by their ids, and has the server test each again as it does so.
func (j *judge) delete(ctx context.Context, name collectionName, f timeField, condition bson.D, members []member) (int64, error) {
	var deleted int64
	for chunk := range slices.Chunk(members, documentsAtOnce) {
		var ids, times []value
		for _, m := range chunk {
			ids, times = append(ids, m.id), append(times, m.time)
		}
		query := and(among(idField, ids), condition, f.stillOld(j.cutoff, times))
		result, err := j.db.in(name).DeleteMany(ctx, query, j.deleting)
		if err != nil {
			return deleted, fmt.Errorf("delete from %s: %w", name, err)
		}
		deleted += result.DeletedCount
	}
	return deleted, nil
}
