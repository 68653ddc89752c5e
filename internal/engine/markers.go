package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// foreignHoldError is a marker whose hold this state does not have, so that nobody here knows what it covers.
type foreignHoldError struct{ retention.Marker }

func (e foreignHoldError) Error() string {
	return fmt.Sprintf("the store carries the marker of legal hold %q, which this state does not know, so nothing is deleted; "+
		"run keeptil with the policy and state that placed the hold", e.Name)
}

func (s *session) knows(marker retention.Marker) bool {
	return slices.ContainsFunc(slices.Concat(s.holds, s.ended), func(h state.Hold) bool { return h.ID == marker.ID })
}

func (s *session) checkMarkers(ctx context.Context) error {
	markers, err := s.store.Markers(ctx)
	if err != nil {
		return fmt.Errorf("read the hold markers: %w", err)
	}
	for _, marker := range markers {
		if s.knows(marker) {
			continue
		}
		// It may be one of ours that was placed after the holds were loaded.
		fresh := *s
		if err := fresh.loadHolds(ctx); err != nil {
			return err
		}
		if !fresh.knows(marker) {
			return foreignHoldError{marker}
		}
	}
	return nil
}

// enforceHolds tells the store of each hold in force, again in every run: after a restore or a crash, and for new items.
func (s *session) enforceHolds(ctx context.Context) (failures error) {
	for _, h := range s.holds {
		if !h.Active() {
			continue
		}
		if err := s.store.Enforce(ctx, s.run, h.Hold); err != nil {
			failures = errors.Join(failures, fmt.Errorf("hold %s: %w", h.Name, err))
		}
		if endsSaving(failures) {
			break
		}
	}
	return failures
}

// liftReleased tells the store of the releases that it has missed.
func (s *session) liftReleased(ctx context.Context) error {
	markers, err := s.store.Markers(ctx)
	if err != nil {
		return err
	}
	for _, h := range slices.Concat(s.holds, s.ended) {
		marked := slices.ContainsFunc(markers, func(m retention.Marker) bool { return m.ID == h.ID })
		switch {
		case h.Active():
		case h.Identity == s.identity && !h.Lifted:
			err = s.lift(ctx, h.Hold)
		case marked:
			err = s.store.Lift(ctx, s.run, h.Hold)
		}
		if err != nil {
			return fmt.Errorf("hold %s: %w", h.Name, err)
		}
	}
	return nil
}

func (s *session) lift(ctx context.Context, h retention.Hold) error {
	if err := s.store.Lift(ctx, s.run, h); err != nil {
		return err
	}
	return s.State.Write(ctx, func(tx state.Tx) error { return tx.MarkLifted(ctx, h.ID) })
}

// lostHolds describes the holds that match no store any more, if there are any. One of the stores at hand could
// be their store in a form that we cannot recognise. seen has their identities, empty for those that did not answer.
func (e *Engine) lostHolds(ctx context.Context, seen map[string]string, adHoc bool) (string, error) {
	holds, err := e.Holds(ctx)
	if err != nil {
		return "", err
	}
	var lost []string
	for _, h := range holds {
		_, atHand := seen[h.Store]
		if h.Active() && (atHand || !adHoc) && e.isLost(ctx, h, seen) {
			lost = append(lost, fmt.Sprintf("%q (placed on %s store %s)", h.Name, h.Kind, h.Store))
		}
	}
	if len(lost) == 0 {
		return "", nil
	}
	return "legal hold " + strings.Join(slices.Compact(lost), ", ") + " can no longer be matched to any store in the policy; " +
		"bring that store back, or place a new hold where the data is now and release this one", nil
}

func (e *Engine) isLost(ctx context.Context, h state.Hold, seen map[string]string) bool {
	if h.Unresolved != nil {
		_, found := e.targetOf(h)
		return !found
	}
	named, inPolicy := e.Policy.Store(h.Store)
	if seen[h.Store] == "" && inPolicy && named.Kind == h.Kind {
		return false // its store is there, and this run leaves it alone
	}
	return e.storeOf(ctx, h, seen) == ""
}

// storeOf returns the name that a hold's store has now. It contacts those not in seen, and adds them.
func (e *Engine) storeOf(ctx context.Context, h state.Hold, seen map[string]string) string {
	for name, identity := range seen {
		if identity == h.Identity {
			return name
		}
	}
	for _, config := range e.Policy.Stores {
		if _, asked := seen[config.Name]; asked || config.Kind != h.Kind {
			continue
		}
		seen[config.Name] = ""
		// A store that cannot be reached simply does not vouch for the hold.
		_ = e.withSession(ctx, config, false, &StoreReport{}, func(s *session) error {
			seen[config.Name] = s.identity
			return nil
		})
		if seen[config.Name] == h.Identity {
			return config.Name
		}
	}
	return ""
}
