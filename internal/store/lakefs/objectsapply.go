package lakefs

import (
	"context"
	"errors"
	"strconv"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// objectsApplier gathers a group's batches, and removes their objects in one commit.
type objectsApplier struct {
	*store
	run retention.Run
	// current is the group that is being staged, or the one that was committed last.
	current *cleanup
	// dirtyGroup is one whose branch has stayed dirty, so that its other batches need not wait again.
	dirtyGroup string
}

func (s objects) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := &objectsApplier{store: s.store, run: run}
	return retention.Applier{Check: a.Check, Act: a.Act, Commit: a.Commit, Committed: a.Committed, Close: a.Close}, nil
}

// Check lists the branch itself, not its head: a rewrite with the same content shows nowhere else.
func (a *objectsApplier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := a.locateToChange(batch)
	if err != nil || r == nil {
		return batch.With(nil), err
	}
	var obstacle string
	err = retry.Do(ctx, whileBusy, func() (err error) {
		obstacle, err = r.obstacleToCleanup(ctx, at.Branch, a.run.ID)
		if err == nil && obstacle == reasonDirty(at.Branch) && a.dirtyGroup != batch.Group {
			return retry.Busy(errors.New(obstacle))
		}
		return err
	})
	a.dirtyGroup = ""
	if obstacle == reasonDirty(at.Branch) {
		a.dirtyGroup = batch.Group
	}
	if err == nil || retry.IsBusy(err) {
		batch, err = r.unchanged(ctx, at.Branch, batch, r.objectDecider(ctx, a.run, at.Branch, obstacle))
	}
	if r.Vanished(ctx, at.Branch, err) {
		return batch.With(nil), nil
	}
	return batch, err
}

func (a *objectsApplier) isCurrent(group string) bool {
	return a.current != nil && a.current.group == group
}

// enter makes the batch's group the current one.
func (a *objectsApplier) enter(ctx context.Context, batch retention.Batch) error {
	r, at, err := a.locate(batch)
	if err != nil || a.isCurrent(batch.Group) {
		return err
	}
	err = a.Close(ctx)
	a.current = &cleanup{
		repository: r, target: at.Branch, group: batch.Group, rule: a.run.Store + "/" + batch.Rule,
		planned: spill.Set{Combine: spareWins}, work: workBranch{repository: r, run: a.run.ID},
	}
	return err
}

// Act only notes the paths. The work branch is made at Commit, from the head as it is then.
func (a *objectsApplier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := a.enter(ctx, batch); err != nil {
		return batch, err
	}
	c := a.current
	for _, item := range batch.Items {
		planned, err := strconv.ParseUint(item.Version, 16, 64)
		if err == nil {
			err = c.planned.Add([]byte(c.repository.pathOf(item)), plannedValue(planned))
		}
		if err != nil {
			return batch, err
		}
	}
	return batch, nil
}

func (a *objectsApplier) Commit(ctx context.Context, group string) (map[string]string, error) {
	if !a.isCurrent(group) { // nothing was staged
		return nil, nil
	}
	c := a.current
	err := c.commit(ctx)
	facts := map[string]string{"repository": c.repository.Name}
	if c.merged != "" {
		facts["commit"] = c.merged
	}
	return facts, errors.Join(err, c.work.discard(ctx))
}

func (a *objectsApplier) Committed(_ context.Context, staged retention.Batch) (retention.Batch, error) {
	if !a.isCurrent(staged.Group) {
		return staged, nil
	}
	c := a.current
	var items []retention.Item
	cursor := c.planned.Cursor()
	for _, item := range staged.Items {
		value, found, err := cursor.Get([]byte(c.repository.pathOf(item)))
		switch {
		case err != nil:
			return staged, err
		case found && isSpared(value) || c.nothingLeft:
		case c.stayedDirty:
			items = append(items, item.Block(reasonDirty(c.target)))
		default:
			items = append(items, item)
		}
	}
	return staged.With(items), nil
}

func (a *objectsApplier) Close(ctx context.Context) error {
	c := a.current
	a.current = nil
	if c == nil {
		return nil
	}
	return errors.Join(c.work.discard(ctx), c.planned.Close())
}
