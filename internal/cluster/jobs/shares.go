package jobs

import (
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// cutter cuts a stage's batches into shares, each of which one worker applies, and puts them in the scratch space.
type cutter struct {
	sharing retention.Sharing
	// prepares is set where a scope must be prepared before its shares are applied.
	prepares bool
	// size is the number of due items after which a share may end.
	size        int64
	shares      []share
	assignments []assignment

	// open has the batches of the share that is being filled, and items counts what is due in them.
	open  *engine.Spool
	items int64
	// last is the latest batch that had something due.
	last retention.Batch
}

// share is what the run itself keeps of a share. A watermark says that all before it is
// done, which no one worker can know. So the run keeps them, and saves them when the results are in.
type share struct {
	watermarks map[string]string
	// assigned is false for a share with nothing due.
	assigned bool
}

func (c *cutter) assign(ctx context.Context, j *job, batches iter.Seq2[retention.Batch, error]) ([]assignment, error) {
	if err := c.beginShare(j); err != nil {
		return nil, err
	}
	defer func() { _ = c.open.Close() }() // after endShare it is closed already
	for batch, err := range batches {
		err = errors.Join(err, session.Interrupted(ctx))
		if err != nil {
			return nil, err
		}
		if err := c.add(ctx, j, batch); err != nil {
			return nil, err
		}
	}
	err := c.endShare(ctx, j)
	return c.assignments, err
}

func (c *cutter) add(ctx context.Context, j *job, batch retention.Batch) error {
	due := batch.Only(retention.Due)
	if c.items > 0 && len(due.Items) > 0 && c.mayCutBefore(batch) {
		if err := c.endShare(ctx, j); err != nil {
			return err
		}
		if err := c.beginShare(j); err != nil {
			return err
		}
	}
	if c.sharing != retention.Unshared {
		due.Watermarks = nil
		if batch.Group == "" {
			maps.Copy(c.shares[len(c.shares)-1].watermarks, batch.Watermarks)
		}
	}
	if len(due.Items) > 0 {
		c.items += due.Tally().Items
		c.last = batch
	}
	return c.open.Add(due)
}

func (c *cutter) beginShare(j *job) error {
	spool, err := engine.NewSpool(j.State.Dir())
	if err != nil {
		return err
	}
	c.open = spool
	c.items = 0
	c.shares = append(c.shares, share{watermarks: map[string]string{}})
	return nil
}

func (c *cutter) endShare(ctx context.Context, j *job) (err error) {
	defer c.open.Close()
	next := assignment{Verb: applyShare, Share: len(c.shares) - 1}
	if c.sharing == retention.Unshared {
		next.Verb = applyWhole // a stage is opened even with nothing due
	} else if c.items == 0 {
		return nil
	}
	c.shares[next.Share].assigned = true
	next.Batches, err = j.putSpool(ctx, c.open)

	// Where a scope must be prepared, its shares wait under the one assignment that prepares it.
	previous := len(c.assignments) - 1
	switch {
	case !c.prepares || next.Verb == applyWhole:
		c.assignments = append(c.assignments, next)
	case previous >= 0 && c.assignments[previous].Scope == c.last.Scope:
		c.assignments[previous].Then = append(c.assignments[previous].Then, next)
	default:
		c.assignments = append(c.assignments, assignment{Verb: prepare, Scope: c.last.Scope, Then: []assignment{next}})
	}
	return err
}

func (c *cutter) mayCutBefore(next retention.Batch) bool {
	switch {
	case c.sharing == retention.Unshared || c.last.Group != "" && c.last.Group == next.Group:
		return false
	case c.last.Scope != next.Scope && (c.prepares || c.sharing == retention.ByScope):
		return true
	}
	return c.sharing == retention.ByBatch && c.items >= c.size
}

// passedWatermarks returns the watermarks up to the first share in which something due was left undone.
func (c *cutter) passedWatermarks(results []taskResult) map[string]string {
	whole := map[int]bool{}
	for _, r := range results {
		if r.Verb == applyShare {
			whole[r.Share] = !r.Behind && !r.next().Stop
		}
	}
	watermarks := map[string]string{}
	for i, share := range c.shares {
		if share.assigned && !whole[i] {
			break
		}
		maps.Copy(watermarks, share.watermarks)
	}
	return watermarks
}
