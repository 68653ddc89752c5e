package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// job is the side of a job in the process that gives it out.
type job struct {
	*engine.StoreRun
	*scratch
	leases *session.Leases
	queue  Queue
	spec   spec
}

// taskResult is a result with what it answers.
type taskResult struct {
	assignment
	*result
}

// workersError means that the workers could not be got to do a job, so that another would fare no better.
type workersError struct{ error }

// closedStore is a store that is only asked about its rules any more.
type closedStore struct{ retention.Store }

func (closedStore) Close() error { return nil }

// withJob first closes the store, whose file the workers may have to lock.
func (w Workers) withJob(ctx context.Context, s *engine.StoreRun, leases *session.Leases, work func(*job) error) error {
	err := s.Store.Close()
	s.Store = closedStore{s.Store}
	if err != nil {
		return err
	}
	scratch, err := openScratch(ctx, s.Policy.Engine, s.NewID())
	if err != nil {
		return err
	}
	defer scratch.bucket.Close()
	err = work(&job{StoreRun: s, queue: w.Queue, scratch: scratch, leases: leases, spec: spec{
		Format: specFormat, Claim: leases.Claim("job " + scratch.job), Run: s.Run.ID, Actor: s.Actor, PolicyHash: s.Policy.Hash,
		Store: s.Config.Name, Identity: s.Identity, Settings: s.Settings, Now: s.Run.Now,
	}})
	if err := scratch.clear(context.WithoutCancel(ctx)); err != nil {
		s.Run.Warnf("plans_left", "files that name items are left in %s: %v", scratch.folder, err)
	}
	return err
}

// carryOut returns the results that there are, in the order of the tree. Without an error, that is all of them.
func (j *job) carryOut(ctx context.Context, title string) ([]taskResult, error) {
	if len(j.spec.Assignments) == 0 {
		return nil, nil
	}
	if err := putJSON(ctx, j.scratch, specName, &j.spec); err != nil {
		return nil, errors.Join(session.Interrupted(ctx), err)
	}
	if err := j.leases.Acquire(ctx, j.spec.Claim.Name); err != nil {
		return nil, errors.Join(session.Interrupted(ctx), err)
	}
	failure := j.queue.Run(ctx, Job{ID: j.job, Title: j.spec.Run + " " + j.spec.Store + " " + title, Tasks: len(j.spec.Assignments)})
	if failure != nil {
		failure = cmp.Or(session.Interrupted(ctx), error(workersError{failure}))
	}

	// From here no worker starts a batch, whatever Workers did. Those in hand are waited for.
	ctx = context.WithoutCancel(ctx)
	err := j.State.Revoke(ctx, j.spec.Claim)
	if err == nil && j.spec.Stage != "" {
		if err = j.CheckLease(ctx); err == nil {
			err = j.leases.Await(ctx, j.Identity)
		}
	}
	failure = errors.Join(failure, err)

	var results []taskResult
	var lost error
	var walk func(path []int, assignments []assignment)
	walk = func(path []int, assignments []assignment) {
		for i, c := range assignments {
			path := append(slices.Clip(path), i)
			r, err := getJSON[result](ctx, j.scratch, resultName(path))
			if r == nil || err != nil || r.Cut {
				lost = cmp.Or(lost, err, fmt.Errorf("task %s was not done; every worker must have this state and this engine.plans", pathName(path)))
			}
			if r == nil || err != nil {
				continue
			}
			if r.Error != "" {
				failure = cmp.Or(failure, errors.New(r.Error))
			}
			results = append(results, taskResult{c, r})
			walk(path, r.Next)
			r.Next = nil
		}
	}
	walk(nil, j.spec.Assignments)
	return results, cmp.Or(failure, lost)
}
