package engine

import (
	"context"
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

// syncHolds brings the store in line with the state: after a restore, a crash, or a release while it was down.
func (s *session) syncHolds(ctx context.Context) error {
	// Before anything is lifted: another state's hold may need the same items.
	if err := s.checkMarkers(ctx); err != nil {
		return err
	}
	markers, err := s.store.Markers(ctx)
	if err != nil {
		return err
	}
	for _, h := range slices.Concat(s.holds, s.ended) {
		marked := slices.ContainsFunc(markers, func(m retention.Marker) bool { return m.ID == h.ID })
		switch {
		case h.Active():
			err = s.store.Enforce(ctx, s.run, h.Hold)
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
		identity, atHand := seen[h.Store]
		named, inPolicy := e.Policy.Store(h.Store)
		switch {
		case !h.Active() || adHoc && !atHand:
		case identity == "" && inPolicy && named.Kind == h.Kind: // its store is there, and this run leaves it alone
		case e.storeOf(ctx, h, seen) == "":
			lost = append(lost, fmt.Sprintf("%q (placed on %s store %s)", h.Name, h.Kind, h.Store))
		}
	}
	if len(lost) == 0 {
		return "", nil
	}
	return "legal hold " + strings.Join(slices.Compact(lost), ", ") + " can no longer be matched to any store in the policy; " +
		"bring that store back, or place a new hold where the data is now and release this one", nil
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
