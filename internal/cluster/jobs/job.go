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

// job is a job as the run that gives it out sees it.
type job struct {
	*engine.StoreRun
	*scratch
	leases *session.Leases
	queue  Queue
	spec   spec
}

// taskResult is a task's assignment with its result.
type taskResult struct {
	assignment
	*result
}

// workersError is a failure of the queue itself, after which there is no use in giving it another job.
type workersError struct{ error }

// closedStore stands for a store that has been closed. It can still list its stages, and closing it again does nothing.
type closedStore struct{ retention.Store }

func (closedStore) Close() error { return nil }

// withJob first closes the store, whose file the workers may have to lock.
func (w Workers) withJob(ctx context.Context, s *engine.StoreRun, leases *session.Leases, work func(*job) error) error {
	err := s.Store.Close()
	s.Store = closedStore{s.Store}
	if err != nil {
		return err
	}
	id, err := s.BeginJob(ctx, leases)
	if err != nil {
		return errors.Join(session.Interrupted(ctx), err)
	}
	scratch, err := openScratch(ctx, s.Policy.Engine, id)
	if err != nil {
		return err
	}
	defer scratch.bucket.Close()
	err = work(&job{StoreRun: s, queue: w.Queue, scratch: scratch, leases: leases, spec: spec{
		Format: specFormat, Claim: leases.Claim("job " + scratch.job), Run: s.Run.ID, Actor: s.Actor, PolicyHash: s.Policy.Hash,
		Store: s.Config.Name, Identity: s.Identity, Settings: s.Settings, Now: s.Run.Now, Erasing: s.Erasing(),
	}})
	if err := scratch.clear(context.WithoutCancel(ctx)); err != nil {
		s.Run.Warnf("plans_left", "Files that name items will stay in %s (%v). Delete them by hand.", scratch.folder, err)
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

	// Once the claim is revoked no worker starts a batch, whatever the queue did. The store's lease is free when they have finished those in hand.
	ctx = context.WithoutCancel(ctx)
	err := j.State.Revoke(ctx, j.spec.Claim)
	if err == nil && j.spec.Stage != "" {
		err = j.CheckLease(ctx)
		if err == nil {
			err = j.leases.Await(ctx, j.Identity)
		}
	}
	failure = errors.Join(failure, err)

	var collected collection
	j.collect(ctx, nil, j.spec.Assignments, &collected)
	return collected.results, cmp.Or(failure, collected.failure, collected.lost)
}

// collection is what came of a job's tasks.
type collection struct {
	results []taskResult
	// failure is the first task's own error, and lost tells of the first task that has no result.
	failure, lost error
}

// collect reads the results of the assignments under a path, and of all that those led to.
func (j *job) collect(ctx context.Context, parent []int, assignments []assignment, into *collection) {
	for i, assigned := range assignments {
		path := append(slices.Clip(parent), i)
		r, err := getJSON[result](ctx, j.scratch, resultName(path))
		if r == nil || err != nil || r.Cut {
			into.lost = cmp.Or(into.lost, err, fmt.Errorf("task %s was not done; every worker must have this state and this engine.plans", pathName(path)))
		}
		if r == nil || err != nil {
			continue
		}
		if r.Error != "" {
			into.failure = cmp.Or(into.failure, errors.New(r.Error))
		}
		into.results = append(into.results, taskResult{assigned, r})
		j.collect(ctx, path, r.Next, into)
		r.Next = nil
	}
}
