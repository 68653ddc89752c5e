package jobs

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// A stage is cut into about wantedShares, and into more where those would be over maxShareItems.
const (
	wantedShares  = 32
	maxShareItems = 200_000
)

// Apply implements engine.Workers.
func (w Workers) Apply(ctx context.Context, s *engine.StoreRun, leases *session.Leases, work engine.StageWork) error {
	plan, info := work.Plan, work.Info
	var due int64
	for _, rule := range plan.Rules {
		if rule.Stage == info.Name {
			due += rule.Due.Items
		}
	}
	s.ShowProgress(session.Progress{Store: s.Config.Name, Stage: info.Name + " on workers", Total: due})
	cut := cutter{size: min(due/wantedShares, maxShareItems)}
	spread := spreadOf(s)
	spreads := spread != nil && info.Name != session.ExpiryStage
	if spreads && !info.Ordered {
		cut.sharing = spread.Sharing(info.Name)
	}
	var done retention.Tally
	give := func(title string, assignments func(*job) ([]assignment, error), after func([]taskResult) error) error {
		return w.withJob(ctx, s, leases, func(j *job) (err error) {
			j.spec.Stage, j.spec.Since = info.Name, work.Since
			j.spec.Assignments, err = assignments(j)
			if err != nil {
				return err
			}
			results, err := j.carryOut(ctx, title)
			j.gather(plan, results)
			return errors.Join(err, after(results))
		})
	}
	err := give(info.Name, func(j *job) ([]assignment, error) { return cut.assignments(ctx, j, work.Batches) }, func(results []taskResult) error {
		for _, r := range results {
			for _, rule := range r.Rules {
				done.Add(rule.Done)
			}
		}
		return s.Run.Memos.Save(context.WithoutCancel(ctx), cut.passed(results))
	})
	if !spreads || spread.Finish == nil || ctx.Err() != nil {
		return cmp.Or(err, session.Interrupted(ctx))
	}
	last := func(*job) ([]assignment, error) { return []assignment{{Verb: finish, Done: done}}, nil }
	if _, lost := errors.AsType[workersError](err); lost {
		return err
	}
	return errors.Join(err, give(info.Name+" finish", last, func([]taskResult) error { return nil }))
}

// cutter puts a stage's batches in the scratch space, as shares.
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

func (c *cutter) assignments(ctx context.Context, j *job, batches iter.Seq2[retention.Batch, error]) (assignments []assignment, err error) {
	prepares := j.Features.Spread != nil && j.Features.Spread.Prepare != nil
	var open *engine.Spool
	var last retention.Batch
	var items int64
	begin := func() (err error) {
		c.shares, items = append(c.shares, share{watermarks: map[string]string{}}), 0
		open, err = engine.NewSpool(j.State.Dir())
		return err
	}
	end := func() (err error) {
		defer open.Close()
		next := assignment{Verb: applyShare, Share: len(c.shares) - 1}
		if c.sharing == retention.Unshared {
			next.Verb = applyWhole // a stage is opened even with nothing due
		} else if items == 0 {
			return nil
		}
		c.shares[next.Share].given = true
		next.Batches, err = j.putSpool(ctx, open)
		switch n := len(assignments) - 1; {
		case !prepares || next.Verb == applyWhole:
			assignments = append(assignments, next)
		case n >= 0 && assignments[n].Scope == last.Scope:
			assignments[n].Then = append(assignments[n].Then, next)
		default:
			assignments = append(assignments, assignment{Verb: prepare, Scope: last.Scope, Then: []assignment{next}})
		}
		return err
	}
	if err := begin(); err != nil {
		return nil, err
	}
	for batch, err := range batches {
		due := batch.Only(retention.Due)
		if err = errors.Join(err, session.Interrupted(ctx)); err == nil && items > 0 && len(due.Items) > 0 && c.mayCut(last, batch, items, prepares) {
			if err := end(); err != nil {
				return nil, err
			} else if err := begin(); err != nil {
				return nil, err
			}
		}
		if c.sharing != retention.Unshared {
			due.Watermarks = nil
			if batch.Group == "" {
				maps.Copy(c.shares[len(c.shares)-1].watermarks, batch.Watermarks)
			}
		}
		if err == nil {
			err = open.Add(due)
		}
		if err != nil {
			return nil, errors.Join(err, open.Close())
		}
		if len(due.Items) > 0 {
			items, last = items+due.Tally().Items, batch
		}
	}
	err = end()
	return assignments, err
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
