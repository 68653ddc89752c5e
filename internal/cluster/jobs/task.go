package jobs

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// task is a worker's try at one assignment.
type task struct {
	*engine.StoreRun
	assignment
	spec    *spec
	scratch *scratch
	plan    *engine.StorePlan
	result  result
	again   bool
}

var jobID = regexp.MustCompile(`^[\w-]+$`)

// Work does one task of a job that some run put on the queue. Its error means that another try should be made,
// and names no item. What went wrong in the store is part of the result, which goes in the scratch space.
func Work(ctx context.Context, e *engine.Engine, given Task) (next Next, err error) {
	if !jobID.MatchString(given.Job) || len(given.Path) == 0 {
		return next, errors.New("this is no task of keeptil's")
	}
	if err := e.OpenLog(ctx); err != nil {
		return next, err
	}
	t := &task{again: given.Again}
	t.scratch, err = openScratch(ctx, e.Policy.Engine, given.Job)
	if err != nil {
		return next, err
	}
	defer t.scratch.bucket.Close()
	if err := t.find(ctx, given.Path); err != nil {
		return next, err
	}
	defer t.scratch.clearIfEnded(context.WithoutCancel(ctx))
	if t.spec.Format != specFormat || t.spec.PolicyHash != e.Policy.Hash {
		return next, fmt.Errorf("worker %s has another policy file or another keeptil than the run", e.Actor)
	}
	name := given.Job + "/" + pathName(given.Path)
	var own []state.Claim
	if t.spec.Stage != "" {
		// While a task has this lease no other try at it begins, and neither does another run on the store.
		leases, err := e.NewLeases(ctx, t.spec.Run)
		if err != nil {
			return next, err
		}
		defer leases.Close(ctx) // else it is free when its connection ends
		own = []state.Claim{leases.Claim(state.Under(t.spec.Identity, name))}
		if err := leases.Await(ctx, own[0].Name); err != nil {
			return next, err
		}
	}
	earlier, err := getJSON[result](ctx, t.scratch, resultName(given.Path))
	if err != nil {
		return next, err
	}
	if earlier != nil {
		return earlier.next(), nil
	}
	if over, err := e.HasEnded(ctx, t.spec.Claim); over || err != nil {
		return Next{Stop: true}, err
	}
	failure := t.try(ctx, e, name, own)

	stopping := ctx.Err() != nil
	ctx = context.WithoutCancel(ctx)
	if failure != nil && (stopping || errors.Is(failure, state.ErrLeaseLost)) {
		t.result.Cut, err = e.HasEnded(ctx, t.spec.Claim)
		if !t.result.Cut {
			return next, errors.Join(err, fmt.Errorf("worker %s was stopped, or lost its lease", e.Actor))
		}
	} else if failure != nil {
		t.result.Error = e.ErrorText(failure)
		t.result.Next = nil
	}
	if t.result.Cut && own == nil {
		return Next{Stop: true}, nil // nobody waits for a scan
	}
	if err := putJSON(ctx, t.scratch, resultName(given.Path), &t.result); err != nil {
		return next, err
	}
	if t.result.Error != "" { // as in one process, the rest of the stage is left
		err = e.State.Revoke(ctx, t.spec.Claim)
	}
	return t.result.next(), err
}

// find reads the job's spec, and the assignment at a path.
func (t *task) find(ctx context.Context, path []int) (err error) {
	missing := fmt.Errorf("the task is not in %s: its run has ended, or has another engine.plans", t.scratch.folder)
	t.spec, err = getJSON[spec](ctx, t.scratch, specName)
	if err != nil {
		return err
	}
	if t.spec == nil {
		return missing
	}
	assignments := t.spec.Assignments
	if len(path) > 1 {
		parent, err := getJSON[result](ctx, t.scratch, resultName(path[:len(path)-1]))
		if err != nil {
			return err
		}
		if parent == nil {
			return missing
		}
		assignments = parent.Next
	}
	i := path[len(path)-1]
	if i < 0 || i >= len(assignments) {
		return missing
	}
	t.assignment = assignments[i]
	return nil
}

func (t *task) claim() state.Claim {
	claim := t.spec.Claim
	claim.Alive = true // a run that is killed deletes no more
	return claim
}

func (t *task) try(ctx context.Context, e *engine.Engine, name string, own []state.Claim) error {
	config, found := e.Policy.Store(t.spec.Store)
	if !found {
		return fmt.Errorf("the policy of worker %s has no such store", e.Actor)
	}
	t.result.Report = engine.StoreReport{Name: config.Name, Identity: t.spec.Identity}
	t.plan = &engine.StorePlan{Report: &t.result.Report, Settings: t.spec.Settings}
	defer func() { t.result.Rules = t.plan.Rules }()
	onBehalf := *e
	onBehalf.Actor = t.spec.Actor
	onBehalf.OnProgress = nil
	return onBehalf.WithStore(ctx, config, session.Mode(t.spec.Stage != ""), t.plan.Report, func(s *engine.StoreRun) error {
		if err := errors.Join(s.CheckSkew(), s.CheckUnchanged(t.plan)); err != nil {
			return fmt.Errorf("on worker %s: %w", e.Actor, err)
		}
		t.StoreRun = s
		s.Run.ID = t.spec.Run
		s.EraseOnlyFor(t.spec.Erasing)
		if t.spec.Now.Before(s.Run.Now) {
			s.Run.Now = t.spec.Now
		}
		if t.spec.Stage == "" {
			return t.scan(ctx)
		}
		// The batch in hand may save its memos after the job has ended.
		s.WorkUnder(own...)
		s.Claims = append(own, t.claim())
		s.Facts = map[string]string{taskFact: name, workerFact: e.Actor}
		return t.apply(ctx)
	})
}

// partOfStage is a stage that scans only a task's part, and is opened only for its share.
type partOfStage struct {
	retention.Stage
	task *task
}

func (p partOfStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	t := p.task
	return p.task.Features.Spread.ScanPart(ctx, run, p.Info().Name, t.Part, retention.Worker{Scratch: t.scratch, Delegate: func(part retention.Part) {
		t.result.Next = append(t.result.Next, assignment{Verb: scanPart, Part: part})
	}}, emit)
}

func (p partOfStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	return spreadOfStage(p.task.StoreRun, p.Info().Name).OpenShare(ctx, run, p.Stage, p.task.Prepared, p.task.scratch)
}
