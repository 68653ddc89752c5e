package erasure

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// finish drops keeptil's own copies for the requests that have nothing left to erase, and ends those of which nothing is held.
//
// It takes three steps, and a kill between them loses nothing. The copies go while the identifiers are still there to find them.
// Then the identifiers go. The request is done only once the bytes of both have left the state's free pages and the workers' scratch space.
func finish(ctx context.Context, e *session.Env, since time.Time) error {
	r, err := newReporter(ctx, e)
	if err != nil {
		return err
	}
	isReady := func(request state.Request) bool {
		isStale := func(store policy.Store) bool { return wasSearchedBefore(request, store, since) }
		return r.isFinished(request) && !slices.ContainsFunc(r.stores, isStale)
	}
	requests, err := openRequests(ctx, e)
	if err != nil {
		return err
	}
	ready := storekit.Filter(requests, isReady)
	isEmpty := func(request state.Request) bool { return r.report(request).Total().Held == 0 }
	if err := forgetInMemos(ctx, e, storekit.Filter(ready, isEmpty)); err != nil {
		return err
	}
	copies, err := findOwnCopies(ctx, e, ready)
	if err != nil {
		return err
	}
	err = e.State.Write(ctx, func(tx state.Tx) error {
		var current []state.Request
		for _, earlier := range ready {
			request, err := named(ctx, tx, earlier.Name)
			if err != nil {
				return err
			}
			if isReady(*request) && len(request.Values) == len(earlier.Values) && !copies.inUse[request.Name] {
				current = append(current, *request)
			}
		}
		erased := peopleOf(e, storekit.Filter(current, isEmpty))
		holds, err := holdsNaming(ctx, e, tx, erased)
		if err != nil {
			return err
		}
		if err := e.ErasePatterns(ctx, tx, holds); err != nil {
			return err
		}
		inForce := namesInForce(holds, erased)
		for _, request := range current {
			request.OwnCopies += copies.counts[request.Name]
			request.AreCopiesGone = true
			if isEmpty(request) {
				request.NamedByHolds = inForce[request.Name]
				request.Values = nil
				request.IsPurging = true
			}
			if err := errors.Join(tx.SaveRequest(ctx, request), tx.PurgeBy(ctx, r.now)); err != nil {
				return err
			}
		}
		return copies.drop(ctx, tx)
	})
	if err != nil {
		return err
	}
	return endPurged(ctx, e)
}

// endPurged purges the state and the scratch space, and ends the requests that waited for just that.
func endPurged(ctx context.Context, e *session.Env) error {
	requests, err := openRequests(ctx, e)
	if err != nil {
		return err
	}
	// Only what was dropped before this purge began is gone with it.
	purging := storekit.Filter(requests, func(request state.Request) bool { return request.IsPurging })
	isPurged, err := e.State.PurgeNow(ctx, e.Clock())
	if err != nil || !isPurged {
		return err
	}
	obstacles, scratchErr := eraseScratch(ctx, e, purging)
	err = e.State.Write(ctx, func(tx state.Tx) error {
		for _, earlier := range purging {
			request, err := named(ctx, tx, earlier.Name)
			if err != nil {
				return err
			}
			if request.HasEnded() {
				continue
			}
			noteScratch(request, obstacles[request.Name])
			if obstacles[request.Name] != "" {
				if err := tx.SaveRequest(ctx, *request); err != nil {
					return err
				}
				continue
			}
			request.IsPurging = false
			request.DoneAt = e.Clock().UTC()
			if err := record(ctx, e, tx, request, audit.Record{Done: &retention.Tally{Items: itemsOf(*request), Unsized: true}}, eventDone); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(scratchErr, err)
}
