package engine

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// task is a worker's try at one chore.
type task struct {
	*session
	chore
	order  *order
	shelf  *shelf
	plan   *storePlan
	result result
	again  bool
}

var jobID = regexp.MustCompile(`^[\w-]+$`)

// Work does one task of a job that some run gave to Workers. Its error means that another try should be made,
// and names no item. What went wrong in the store is part of the result, which goes on the shelf.
func (e *Engine) Work(ctx context.Context, given Task) (next Next, err error) {
	if !jobID.MatchString(given.Job) || len(given.Path) == 0 {
		return next, errors.New("this is no task of keeptil's")
	}
	if err := e.openLog(ctx); err != nil {
		return next, err
	}
	t := &task{again: given.Again}
	if t.shelf, err = e.openShelf(ctx, given.Job); err != nil {
		return next, err
	}
	defer t.shelf.bucket.Close()
	if err := t.find(ctx, given.Path); err != nil {
		return next, err
	}
	if t.order.Format != orderFormat || t.order.PolicyHash != e.Policy.Hash {
		return next, fmt.Errorf("worker %s has another policy file or another keeptil than the run", e.Actor)
	}
	name := given.Job + "/" + pathName(given.Path)
	var own []state.Claim
	if t.order.Stage != "" {
		// While a task has this lease no other try at it begins, and neither does another run on the store.
		leases, err := e.NewLeases(ctx, t.order.Run)
		if err != nil {
			return next, err
		}
		defer leases.Close(ctx) // else it is free when its connection ends
		own = []state.Claim{leases.holder.Claim(state.Under(t.order.Identity, name))}
		if err := leases.await(ctx, own[0].Name); err != nil {
			return next, err
		}
	}
	if earlier, err := getJSON[result](ctx, t.shelf, resultName(given.Path)); err != nil {
		return next, err
	} else if earlier != nil {
		return earlier.next(), nil
	}
	if over, err := t.jobIsOver(ctx, e.State); over || err != nil {
		return Next{Stop: true}, err
	}
	failure := t.try(ctx, e, name, own)

	stopping, ctx := ctx.Err() != nil, context.WithoutCancel(ctx)
	if failure != nil && (stopping || errors.Is(failure, state.ErrLeaseLost)) {
		if t.result.Cut, err = t.jobIsOver(ctx, e.State); !t.result.Cut {
			return next, errors.Join(err, fmt.Errorf("worker %s was stopped, or lost its lease", e.Actor))
		}
	} else if failure != nil {
		t.result.Error, t.result.Next = e.describe(failure), nil
	}
	if t.result.Cut && own == nil {
		return Next{Stop: true}, nil // nobody waits for a scan, or would clear its result away
	}
	if err := putJSON(ctx, t.shelf, resultName(given.Path), &t.result); err != nil {
		return next, err
	}
	if t.result.Error != "" { // as in one process, the rest of the stage is left
		err = e.State.Revoke(ctx, t.order.Claim)
	}
	return t.result.next(), err
}

// find reads the job's order, and the chore at a path.
func (t *task) find(ctx context.Context, path []int) (err error) {
	missing := fmt.Errorf("the task is not in %s: its run has ended, or has another engine.plans", t.shelf.folder)
	if t.order, err = getJSON[order](ctx, t.shelf, orderName); err != nil {
		return err
	} else if t.order == nil {
		return missing
	}
	chores := t.order.Chores
	if len(path) > 1 {
		parent, err := getJSON[result](ctx, t.shelf, resultName(path[:len(path)-1]))
		if err != nil {
			return err
		} else if parent == nil {
			return missing
		}
		chores = parent.Next
	}
	i := path[len(path)-1]
	if i < 0 || i >= len(chores) {
		return missing
	}
	t.chore = chores[i]
	return nil
}

func (t *task) claim() state.Claim {
	claim := t.order.Claim
	claim.Alive = true // a run that is killed deletes no more
	return claim
}

func (t *task) jobIsOver(ctx context.Context, db *state.DB) (bool, error) {
	err := db.Read(ctx, func(tx state.Tx) error { return tx.Verify(ctx, t.claim()) })
	if errors.Is(err, state.ErrLeaseLost) {
		return true, nil
	}
	return false, err
}

func (t *task) try(ctx context.Context, e *Engine, name string, own []state.Claim) error {
	config, found := e.Policy.Store(t.order.Store)
	if !found {
		return fmt.Errorf("the policy of worker %s has no such store", e.Actor)
	}
	t.result.Report = StoreReport{Name: config.Name, Identity: t.order.Identity}
	t.plan = &storePlan{Report: &t.result.Report, Settings: t.order.Settings}
	defer func() { t.result.Rules = t.plan.Rules }()
	onBehalf := *e
	onBehalf.Actor, onBehalf.OnProgress = t.order.Actor, nil
	return onBehalf.withSession(ctx, config, t.order.Stage != "", t.plan.Report, func(s *session) error {
		if err := errors.Join(s.checkSkew(), s.matches(t.plan)); err != nil {
			return fmt.Errorf("on worker %s: %w", e.Actor, err)
		}
		if t.session, s.run.ID = s, t.order.Run; t.order.Now.Before(s.run.Now) {
			s.run.Now = t.order.Now
		}
		if t.order.Stage == "" {
			return t.scan(ctx)
		}
		// The batch in hand may save its memos after the job has ended.
		s.workUnder(own...)
		s.claims, s.tags = append(own, t.claim()), map[string]string{taskFact: name, workerFact: e.Actor}
		return t.apply(ctx)
	})
}

// partOfStage is a stage that scans only a task's part, and is opened only for its share.
type partOfStage struct {
	retention.Stage
	task     *task
	spreader retention.Spreader
}

func (p partOfStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	t := p.task
	return p.spreader.ScanPart(ctx, run, p.Info().Name, t.Part, retention.Desk{Shelf: t.shelf, Delegate: func(part retention.Part) {
		t.result.Next = append(t.result.Next, chore{Verb: scanPart, Part: part})
	}})
}

func (p partOfStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	return p.spreader.OpenShare(ctx, run, p.Stage, p.task.Prepared, p.task.shelf)
}
