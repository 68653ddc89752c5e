package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// A new hold is unresolved: it has its store's name and address, but not yet the store's identity or any pins.
// Whoever next opens that store to write resolves it. Until then nothing is deleted from a store that might be that one.

// holdFact is the fact of a resolution record that has the hold's id.
const holdFact = "hold"

// targetOf finds the policy's store that an unresolved hold was placed on.
func (e *Engine) targetOf(h state.Hold) (policy.Store, bool) {
	for _, store := range e.Policy.Stores {
		if addressOf(store) == h.Unresolved.Address {
			return store, true
		}
	}
	store, found := e.Policy.Store(h.Store)
	return store, found && store.Kind == h.Kind
}

func (s *session) isTargetOf(h state.Hold) bool {
	target, found := s.targetOf(h)
	return addressOf(s.config) == h.Unresolved.Address || found && sameAddress(target, s.config)
}

// mightBeBoundBy includes a verb's store, which may be the hold's at another address.
func (s *session) mightBeBoundBy(h state.Hold) bool {
	if !h.Active() || h.Unresolved == nil || h.Kind != s.config.Kind {
		return false
	}
	return s.isTargetOf(h) || h.Unresolved.LastIdentity == s.identity || !s.hasAddress(s.config)
}

// UnresolvedHolds returns the holds in force whose stores have not answered for them, by the names of those stores.
func (e *Engine) UnresolvedHolds(ctx context.Context) (map[string][]state.Hold, error) {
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
func (e *Engine) ResolveHolds(ctx context.Context, config policy.Store) error {
	if err := e.openLog(ctx); err != nil {
		return err
	}
	return e.withSession(ctx, config, true, &StoreReport{}, func(s *session) error {
		s.run.ID = e.newID()
		if err := s.resolveHolds(ctx); err != nil {
			return err
		}
		return s.checkResolved()
	})
}

// resolveHolds resolves and enforces each new hold on the store. One that fails is left in s.unresolvable.
func (s *session) resolveHolds(ctx context.Context) error {
	for _, h := range s.unresolved {
		if s.unresolvable[h.ID] != nil {
			continue
		}
		if !s.isTargetOf(h) {
			s.unresolvable[h.ID] = fmt.Errorf("this may be its store, %s, which has not answered since the hold was placed; apply that store first", h.Store)
			continue
		}
		match, err := s.store.Resolve(ctx, s.run, h.Hold)
		if err != nil {
			s.unresolvable[h.ID] = err
			continue
		}
		if _, err := s.bind(ctx, h.ID, match); err != nil {
			return err
		}
		if err := s.enforceAgain(ctx, h.ID); err != nil {
			return fmt.Errorf("hold %s: %w", h.Name, err)
		}
	}
	return nil
}

// checkResolved comes before all that does not save data.
func (s *session) checkResolved() error {
	if len(s.unresolved) == 0 {
		return nil
	}
	h := s.unresolved[0]
	cause := s.unresolvable[h.ID]
	if cause == nil {
		return errHoldsChanged
	}
	// The cause is only text here: the store's refusal of the hold is no misuse of this command.
	return fmt.Errorf("nothing is deleted until legal hold %q is resolved, or placed anew and released: %s", h.Name, cause.Error())
}

// hasNewUnresolved reports whether a hold has been recorded for this store since the holds were loaded.
func (s *session) hasNewUnresolved(ctx context.Context, tx state.Tx) (bool, error) {
	unresolved, err := tx.UnresolvedHolds(ctx)
	return slices.ContainsFunc(unresolved, func(h state.Hold) bool {
		return s.mightBeBoundBy(h) && !slices.ContainsFunc(s.unresolved, func(loaded state.Hold) bool { return loaded.ID == h.ID })
	}), err
}

// bind ties a hold to this store and adds to its pins. A run and `hold add` may both do it.
func (s *session) bind(ctx context.Context, id string, match retention.Match) (h state.Hold, err error) {
	err = s.State.Write(ctx, func(tx state.Tx) error {
		if h, err = tx.Hold(ctx, id); err != nil || !h.Active() {
			return err
		}
		if h.Unresolved != nil {
			h.Unresolved, h.Identity = nil, s.identity
			record := audit.Record{Type: audit.Resolution, Store: h.Store, Identity: s.identity, Items: &match.Tally, Facts: map[string]string{holdFact: id}}
			if _, err := s.append(ctx, tx, record, nil); err != nil {
				return err
			}
		}
		if h.Identity != s.identity {
			return errors.New("two stores have answered for the hold, and it is on the other one")
		}
		h.Pins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.Pins, match.Pins))))
		return tx.ResolveHold(ctx, h)
	})
	return h, err
}

// enforceAgain loads the holds afresh, and tells the store of one unless it has been released meanwhile.
func (s *session) enforceAgain(ctx context.Context, id string) error {
	if err := s.loadHolds(ctx); err != nil {
		return err
	}
	for _, h := range s.holds {
		if h.ID == id && h.Active() {
			return s.store.Enforce(ctx, s.run, h.Hold)
		}
	}
	return nil
}
