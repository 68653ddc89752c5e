package session

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// A new hold is unresolved: it has its store's name and address, but not yet the store's identity or any pins.
// Whoever next opens that store to write resolves it. Until then nothing is deleted from a store that might be that one.

// targetOf finds the policy's store that an unresolved hold was placed on.
func (e *Env) targetOf(h state.Hold) (policy.Store, bool) {
	for _, store := range e.Policy.Stores {
		if AddressOf(store) == h.Unresolved.Address {
			return store, true
		}
	}
	store, found := e.Policy.Store(h.Store)
	return store, found && store.Kind == h.Kind
}

func (s *Session) isTargetOf(h state.Hold) bool {
	target, found := s.targetOf(h)
	return AddressOf(s.Config) == h.Unresolved.Address || found && sameAddress(target, s.Config)
}

// mightBeBoundBy includes a verb's store, which may be the hold's at another address.
func (s *Session) mightBeBoundBy(h state.Hold) bool {
	if !h.Active() || h.Unresolved == nil || h.Kind != s.Config.Kind {
		return false
	}
	return s.isTargetOf(h) || h.Unresolved.LastIdentity == s.Identity || !s.hasAddress(s.Config)
}

// UnresolvedHolds returns the holds in force whose stores have not answered for them, by the names of those stores.
func (e *Env) UnresolvedHolds(ctx context.Context) (map[string][]state.Hold, error) {
	byStore := map[string][]state.Hold{}
	err := e.State.Read(ctx, func(tx state.Tx) error {
		holds, err := tx.UnresolvedHolds(ctx)
		for _, h := range holds {
			target, found := e.targetOf(h)
			if found {
				byStore[target.Name] = append(byStore[target.Name], h)
			}
		}
		return err
	})
	return byStore, err
}

// ResolveHolds resolves and enforces the new holds on a store, without a run.
func (e *Env) ResolveHolds(ctx context.Context, config policy.Store) error {
	if err := e.OpenLog(ctx); err != nil {
		return err
	}
	return e.WithSession(ctx, config, ReadWrite, &retention.Notes{}, func(s *Session) error {
		s.Run.ID = e.NewID()
		if err := s.ResolveNewHolds(ctx); err != nil {
			return err
		}
		return s.CheckResolved()
	})
}

// ResolveNewHolds resolves and enforces the new holds on the store. One that fails is left in s.unresolvable.
func (s *Session) ResolveNewHolds(ctx context.Context) error {
	var accepted []retention.Hold
	for _, h := range s.Unresolved {
		if s.unresolvable[h.ID] != nil {
			continue
		}
		if !s.isTargetOf(h) {
			s.unresolvable[h.ID] = fmt.Errorf("this may be its store, %s, which has not answered since the hold was placed; apply that store first", h.Store)
			continue
		}
		s.unresolvable[h.ID] = s.CheckHold(ctx, h.Hold)
		if s.unresolvable[h.ID] == nil {
			accepted = append(accepted, h.Hold)
		}
	}
	if len(accepted) == 0 {
		return nil
	}
	holds := retention.NewHolds(accepted...)
	matches, err := s.Resolve(ctx, holds)
	if err != nil {
		for _, h := range accepted {
			s.unresolvable[h.ID] = err
		}
		return nil // CheckResolved has the error, and what saves data goes on
	}
	if _, err := s.BindAll(ctx, matches.ByHold); err != nil {
		return err
	}
	return s.EnforceAgain(ctx, holds)
}
