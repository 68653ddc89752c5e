package engine

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/keeptil/keeptil/internal/retention"
)

// A stage is cut into about wantedShares, and into more where those would be over maxShareItems.
const (
	wantedShares  = 32
	maxShareItems = 200_000
)

// applyOnWorkers is stageRun.apply by way of Workers.
func (a *applying) applyOnWorkers(ctx context.Context, s *session, plan *storePlan, info retention.StageInfo, batches iter.Seq2[retention.Batch, error]) error {
	var due int64
	for _, rule := range plan.Rules {
		if rule.Stage == info.Name {
			due += rule.Due.Items
		}
	}
	s.progress(Progress{Store: s.config.Name, Stage: info.Name + " on workers", Total: due})
	cut := cutter{size: min(due/wantedShares, maxShareItems)}
	spreader, spreads := s.spreader()
	if spreads = spreads && info.Name != expiryStage; spreads && !info.Ordered {
		cut.sharing = spreader.Sharing(info.Name)
	}
	var done retention.Tally
	give := func(title string, chores func(*job) ([]chore, error), after func([]taskResult) error) error {
		return s.withJob(ctx, a.leases, func(j *job) (err error) {
			j.order.Stage, j.order.Since = info.Name, a.since
			if j.order.Chores, err = chores(j); err != nil {
				return err
			}
			results, err := j.carryOut(ctx, title)
			j.gather(plan, results)
			return errors.Join(err, after(results))
		})
	}
	err := give(info.Name, func(j *job) ([]chore, error) { return cut.chores(ctx, j, batches) }, func(results []taskResult) error {
		for _, r := range results {
			for _, rule := range r.Rules {
				done.Add(rule.Done)
			}
		}
		return s.run.Memos.Save(context.WithoutCancel(ctx), cut.passed(results))
	})
	if _, finishes := retention.As[retention.Finisher](s.store); !spreads || !finishes || ctx.Err() != nil {
		return cmp.Or(err, interrupted(ctx))
	}
	last := func(*job) ([]chore, error) { return []chore{{Verb: finish, Done: done}}, nil }
	if _, lost := errors.AsType[workersError](err); lost {
		return err
	}
	return errors.Join(err, give(info.Name+" finish", last, func([]taskResult) error { return nil }))
}

// cutter puts a stage's batches on the shelf, as shares.
type cutter struct {
	sharing retention.Sharing
	size    int64
	shares  []share
}

// share is what the run keeps of a share. A watermark vouches for all that came before it, which no one worker can.
type share struct {
	watermarks map[string]string
	given      bool
}

func (c *cutter) chores(ctx context.Context, j *job, batches iter.Seq2[retention.Batch, error]) (chores []chore, err error) {
	_, prepares := retention.As[retention.Preparer](j.store)
	var open *spool
	var last retention.Batch
	var items int64
	begin := func() (err error) {
		c.shares, items = append(c.shares, share{watermarks: map[string]string{}}), 0
		open, err = newSpool(j.State.Dir())
		return err
	}
	end := func() (err error) {
		defer open.file.Close()
		next := chore{Verb: applyShare, Share: len(c.shares) - 1}
		if c.sharing == retention.Unshared {
			next.Verb = applyWhole // a stage is opened even with nothing due
		} else if items == 0 {
			return nil
		}
		c.shares[next.Share].given = true
		next.Batches, err = j.putSpool(ctx, open)
		switch n := len(chores) - 1; {
		case !prepares || next.Verb == applyWhole:
			chores = append(chores, next)
		case n >= 0 && chores[n].Scope == last.Scope:
			chores[n].Then = append(chores[n].Then, next)
		default:
			chores = append(chores, chore{Verb: prepare, Scope: last.Scope, Then: []chore{next}})
		}
		return err
	}
	if err := begin(); err != nil {
		return nil, err
	}
	for batch, err := range batches {
		due := batch.Only(retention.Due)
		if err = errors.Join(err, interrupted(ctx)); err == nil && items > 0 && len(due.Items) > 0 && c.mayCut(last, batch, items, prepares) {
			if err := end(); err != nil {
				return nil, err
			} else if err := begin(); err != nil {
				return nil, err
			}
		}
		if c.sharing != retention.Unshared {
			if due.Watermarks = nil; batch.Group == "" {
				maps.Copy(c.shares[len(c.shares)-1].watermarks, batch.Watermarks)
			}
		}
		if err == nil {
			err = open.add(due)
		}
		if err != nil {
			return nil, errors.Join(err, open.file.Close())
		}
		if len(due.Items) > 0 {
			items, last = items+due.Tally().Items, batch
		}
	}
	err = end()
	return chores, err
}

func (c *cutter) mayCut(last, next retention.Batch, items int64, prepares bool) bool {
	switch {
	case c.sharing == retention.Unshared || last.Group != "" && last.Group == next.Group:
		return false
	case last.Scope != next.Scope && (prepares || c.sharing == retention.ByScope):
		return true
	}
	return c.sharing == retention.ByBatch && items >= c.size
}

// passed returns the watermarks up to the first share in which something due was left undone.
func (c *cutter) passed(results []taskResult) map[string]string {
	whole := map[int]bool{}
	for _, r := range results {
		if r.Verb == applyShare {
			whole[r.Share] = !r.Behind && !r.next().Stop
		}
	}
	watermarks := map[string]string{}
	for i, share := range c.shares {
		if share.given && !whole[i] {
			break
		}
		maps.Copy(watermarks, share.watermarks)
	}
	return watermarks
}
