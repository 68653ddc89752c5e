package lakefs

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/httpjson"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

type branchesApplier struct {
	*store
	run retention.Run
}

func (s branches) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := branchesApplier{s.store, run}
	return retention.Applier{Check: a.Check, Act: a.Act}, nil
}

// current returns a branch's head and staged changes as they are now; no head if it is gone.
func (r *repository) current(ctx context.Context, branch string) (now branchDates, err error) {
	// In this order, a commit between the two reads shows in the second.
	now.Staged, _, err = r.staged(ctx, branch)
	if err != nil && !r.Vanished(ctx, branch, err) {
		return now, err
	}
	now.Head, err = r.Head(ctx, branch)
	return now, err
}

func (a branchesApplier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locateToChange(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	rule, item := a.config.ruleFor(r, at.Branch), batch.Items[0]
	now, err := r.current(ctx, at.Branch)
	if err != nil || rule == nil || now.Head == "" {
		return batch.With(nil), err
	}
	planned := batch.Facts["head"]
	if now.Head != planned {
		if same, err := r.onlyCleanedSince(ctx, planned, now.Head); err != nil || !same {
			return batch.With(nil), err
		}
		item.Version = strings.Replace(item.Version, planned, now.Head, 1)
		batch.Facts = r.headFacts(now.Head)
	}
	// A branch of this name and head may have been made again since the plan, which a later scan will have noticed.
	remembered, known, err := storekit.LoadOneJSON[branchDates](ctx, a.run.Memos, r.datesKey(at.Branch))
	if err != nil {
		return batch, err
	}
	if _, stale := rule.stale(remembered, a.run.Now); !known || !stale {
		return batch.With(nil), nil
	}
	remembered.Staged = now.Staged
	guards := &branchGuards{repository: r, run: a.run}
	status, err := guards.status(ctx, rule, at.Branch, remembered)
	item = status.decide(item, a.run.Now)
	if r.Vanished(ctx, at.Branch, err) || err == nil && item.Status == retention.Due && item.Version != now.version() {
		return batch.With(nil), nil
	}
	return batch.With([]retention.Item{item}), err
}

// onlyCleanedSince reports whether all that moved a branch was the objects stage, which runs before this one.
func (r *repository) onlyCleanedSince(ctx context.Context, earlier, head string) (bool, error) {
	commits, err := r.Log(ctx, head, api.MaxPage)
	i := slices.IndexFunc(commits, func(c api.Commit) bool { return c.ID == earlier || c.Metadata[history.RoleKey] != history.Cleanup })
	return i >= 0 && commits[i].ID == earlier, err
}

// Act starts the restore window before it deletes, so that no crash leaves the data unprotected.
func (a branchesApplier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locate(batch)
	if err != nil {
		return batch, err
	}
	head := api.Ref{Name: at.Branch, Commit: batch.Facts["head"]}
	if err := r.recordDeletion(ctx, a.run, head); err != nil {
		return batch, err
	}
	// The delete takes no condition, so look again as late as can be.
	now, err := r.current(ctx, at.Branch)
	if err != nil || now.version() != batch.Items[0].Version {
		return batch.With(nil), errors.Join(err, storekit.Forget(ctx, a.run.Memos, r.deletionKey(head)))
	}
	err = r.DeleteBranch(ctx, at.Branch)
	if httpjson.ChangedNothing(err) {
		return batch, errors.Join(err, storekit.Forget(ctx, a.run.Memos, r.deletionKey(head)))
	}
	if err != nil {
		return batch, err
	}
	return batch, storekit.Forget(ctx, a.run.Memos, r.datesKey(at.Branch))
}
