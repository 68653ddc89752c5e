package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// job is the side of a job in the process that gives it out.
type job struct {
	*session
	*shelf
	leases *Leases
	order  order
}

// taskResult is a result with what it answers.
type taskResult struct {
	chore
	*result
}

// workersError means that the workers could not be got to do a job, so that another would fare no better.
type workersError struct{ error }

// closedStore is a store that is only asked about its rules any more.
type closedStore struct{ retention.Store }

func (c closedStore) Unwrap() any { return c.Store }
func (closedStore) Close() error  { return nil }

// withJob first closes the store, whose file the workers may have to lock.
func (s *session) withJob(ctx context.Context, leases *Leases, work func(*job) error) error {
	err := s.store.Close()
	if s.store = (closedStore{s.store}); err != nil {
		return err
	}
	shelf, err := s.openShelf(ctx, s.newID())
	if err != nil {
		return err
	}
	defer shelf.bucket.Close()
	err = work(&job{session: s, shelf: shelf, leases: leases, order: order{
		Format: orderFormat, Claim: leases.holder.Claim("job " + shelf.job), Run: s.run.ID, Actor: s.Actor, PolicyHash: s.Policy.Hash,
		Store: s.config.Name, Identity: s.identity, Settings: s.settings, Now: s.run.Now,
	}})
	if err := shelf.clear(context.WithoutCancel(ctx)); err != nil {
		s.run.Warnf("plans_left", "files that name items are left in %s: %v", shelf.folder, err)
	}
	return err
}

// carryOut returns the results that there are, in the order of the tree. Without an error, that is all of them.
func (j *job) carryOut(ctx context.Context, title string) ([]taskResult, error) {
	if len(j.order.Chores) == 0 {
		return nil, nil
	}
	if err := putJSON(ctx, j.shelf, orderName, &j.order); err != nil {
		return nil, errors.Join(interrupted(ctx), err)
	}
	if err := j.leases.Acquire(ctx, j.order.Claim.Name); err != nil {
		return nil, errors.Join(interrupted(ctx), err)
	}
	failure := j.Workers.Run(ctx, Job{ID: j.job, Title: j.order.Run + " " + j.order.Store + " " + title, Tasks: len(j.order.Chores)})
	if failure != nil {
		failure = cmp.Or(interrupted(ctx), error(workersError{failure}))
	}

	// From here no worker starts a batch, whatever Workers did. Those in hand are waited for.
	ctx = context.WithoutCancel(ctx)
	err := j.State.Revoke(ctx, j.order.Claim)
	if err == nil && j.order.Stage != "" {
		if err = j.checkLease(ctx); err == nil {
			err = j.leases.await(ctx, j.identity)
		}
	}
	failure = errors.Join(failure, err)

	var results []taskResult
	var lost error
	var walk func(path []int, chores []chore)
	walk = func(path []int, chores []chore) {
		for i, c := range chores {
			path := append(slices.Clip(path), i)
			r, err := getJSON[result](ctx, j.shelf, resultName(path))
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
	walk(nil, j.order.Chores)
	return results, cmp.Or(failure, lost)
}
