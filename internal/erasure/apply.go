package erasure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Apply is Engine.Apply for the policy's stores, with all that people need around it.
//
// Before the run it learns what is new of those who are erased or held, and records it. After the run it searches
// again, and ends each request of which nothing is left. With no request and no hold on a person it searches nothing.
func Apply(ctx context.Context, e *engine.Engine, request engine.ApplyRequest) (*engine.Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	env := &e.Env
	requests, err := openRequests(ctx, env)
	if err != nil {
		return nil, err
	}
	isInRun := func(store policy.Store) bool {
		return slices.ContainsFunc(request.Stores, func(other policy.Store) bool { return other.Name == store.Name })
	}
	if err := search(ctx, env, requests, isInRun); err != nil {
		return nil, err
	}
	// The holds learn last, so that they know all that the requests do.
	request.Obstacles, err = legalhold.FollowPeople(ctx, env)
	if err != nil {
		return nil, err
	}
	report, err := e.Apply(ctx, request)
	if report == nil || session.Interrupted(ctx) != nil {
		return report, err
	}
	err = errors.Join(err, e.EraseReleasedPatterns(ctx))
	if len(requests) == 0 {
		return report, err
	}
	if settleErr := settle(ctx, env, isInRun); settleErr != nil {
		return report, errors.Join(err, fmt.Errorf("erasure: %w", settleErr))
	}
	var unlisted error
	report.Erasures, unlisted = summarize(ctx, env, requests)
	return report, errors.Join(err, unlisted)
}

func openRequests(ctx context.Context, e *session.Env) (requests []state.Request, err error) {
	err = e.State.Read(ctx, func(tx state.Tx) error {
		requests, err = tx.OpenRequests(ctx)
		return err
	})
	return requests, err
}

// search looks for the persons of some requests in the chosen stores, and in those whose last search does not stand.
func search(ctx context.Context, e *session.Env, requests []state.Request, chosen func(policy.Store) bool) error {
	requests = storekit.Filter(requests, func(r state.Request) bool { return len(r.Values) > 0 })
	if len(requests) == 0 {
		return nil
	}
	r, err := newReporter(ctx, e)
	if err != nil {
		return err
	}
	behind := map[string]bool{}
	for _, request := range requests {
		for _, failure := range r.failures(request) {
			behind[failure.Store] = true
		}
	}
	return newPass(e, requests).lookAndSave(ctx, func(store policy.Store) bool { return chosen(store) || behind[store.Name] })
}

// settle follows a run. A request ends only on a search of all the stores that began after the run did.
func settle(ctx context.Context, e *session.Env, isInRun func(policy.Store) bool) error {
	since := e.Clock()
	requests, err := openRequests(ctx, e)
	if err != nil {
		return err
	}
	if err := search(ctx, e, requests, isInRun); err != nil {
		return err
	}
	finished, err := finishedRequests(ctx, e)
	if err != nil {
		return err
	}
	isStale := func(store policy.Store) bool {
		return slices.ContainsFunc(finished, func(request state.Request) bool { return wasSearchedBefore(request, store, since) })
	}
	if err := search(ctx, e, finished, isStale); err != nil {
		return err
	}
	return finish(ctx, e, since)
}

func wasSearchedBefore(request state.Request, store policy.Store, since time.Time) bool {
	return searchOf(&request, store.Name).At.Before(since)
}

// finishedRequests are those that have nothing left to erase by their last searches, and still have something to end.
func finishedRequests(ctx context.Context, e *session.Env) ([]state.Request, error) {
	requests, err := openRequests(ctx, e)
	if err != nil {
		return nil, err
	}
	r, err := newReporter(ctx, e)
	if err != nil {
		return nil, err
	}
	return storekit.Filter(requests, r.isFinished), nil
}

func (r *reporter) isFinished(request state.Request) bool {
	report := r.report(request)
	total := report.Total()
	isErased := len(request.Values) > 0 && request.Waiting == "" && len(report.Failures) == 0 && total.Remaining == 0
	return isErased && len(r.stores) > 0 && (total.Held == 0 || !request.AreCopiesGone)
}

func summarize(ctx context.Context, e *session.Env, requests []state.Request) (summaries []engine.ErasureReport, err error) {
	r, err := newReporter(ctx, e)
	if err != nil {
		return nil, err
	}
	err = e.State.Read(ctx, func(tx state.Tx) error {
		for _, before := range requests {
			request, err := named(ctx, tx, before.Name)
			if err != nil {
				return err
			}
			report := r.report(*request)
			summaries = append(summaries, engine.ErasureReport{
				Name: report.Name, Status: string(report.Status), Why: report.Why(), NeedsApproval: report.Waiting != "", HasFailed: len(report.Failures) > 0,
			})
		}
		return nil
	})
	return summaries, err
}
