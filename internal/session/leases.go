package session

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

// Leases are one run's leases, renewed until they are closed.
type Leases struct {
	holder   *state.Holder
	term     time.Duration
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

// NewLeases starts a holder, which others see under the name of its run.
func (e *Env) NewLeases(ctx context.Context, run string) (*Leases, error) {
	holder, err := e.State.NewHolder(ctx, fmt.Sprintf("%s (process %d, run %s)", e.Actor, os.Getpid(), run))
	if err != nil {
		return nil, err
	}
	l := &Leases{holder: holder, term: e.Margins.Lease}
	// An interrupted run still needs its leases to finish the batch in hand.
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.renewing.Go(func() {
		ticker := time.NewTicker(l.term / 3)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				ctx, cancel := context.WithTimeout(ctx, l.term/2) // so that a stalled connection leaves time for another
				_ = holder.Renew(ctx, l.term)                     // every intent checks the lease itself
				cancel()
			}
		}
	})
	return l, nil
}

// Acquire takes a lease, or fails with a state.LeaseError.
func (l *Leases) Acquire(ctx context.Context, name string) error {
	return l.holder.Acquire(ctx, name, l.term)
}

// Claim is what a transaction checks, to be sure that a lease is still ours.
func (l *Leases) Claim(name string) state.Claim { return l.holder.Claim(name) }

// Await takes a lease as soon as nobody else has it, or any lease under it.
func (l *Leases) Await(ctx context.Context, name string) error {
	for {
		err := l.Acquire(ctx, name)
		if _, taken := errors.AsType[state.LeaseError](err); !taken {
			return err
		}
		select {
		case <-ctx.Done():
			return ErrInterrupted
		case <-time.After(l.term / 200):
		}
	}
}

// Close gives all the leases up.
func (l *Leases) Close(ctx context.Context) error {
	l.stop()
	l.renewing.Wait()
	return l.holder.Close(context.WithoutCancel(ctx))
}

// WorkUnder makes the session's later intents and memos fail once one of the leases is lost.
func (s *Session) WorkUnder(claims ...state.Claim) {
	s.Claims, s.Run.Memos = claims, s.State.Memos(s.Identity, claims...)
}

// CheckLease comes before work that has no intent to check it.
func (s *Session) CheckLease(ctx context.Context) error {
	return s.State.Read(ctx, func(tx state.Tx) error { return tx.Verify(ctx, s.Claims...) })
}

// Alone runs work while it holds the named lease. Where another has that, it fails with a state.LeaseError.
func (e *Env) Alone(ctx context.Context, name string, work func() error) error {
	leases, err := e.NewLeases(ctx, e.NewID())
	if err != nil {
		return err
	}
	err = leases.Acquire(ctx, name)
	if err == nil {
		err = work()
	}
	return errors.Join(err, leases.Close(ctx))
}

// LocationLease names the lease on a store whose identity is not known yet.
func LocationLease(store policy.Store) string { return "at " + store.Config.Location() }
