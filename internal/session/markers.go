package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ForeignHoldError is a marker whose hold this state does not have, so that nobody here knows what it covers.
type ForeignHoldError struct{ retention.Marker }

func (e ForeignHoldError) Error() string {
	return fmt.Sprintf("the store carries the marker of legal hold %q, which this state does not know, so nothing is deleted; "+
		"run keeptil with the policy and state that placed the hold", e.Name)
}

// ForeignMarkers returns the store's markers that are not those of this state's holds.
func (s *Session) ForeignMarkers(ctx context.Context) ([]retention.Marker, error) {
	markers, err := s.Markers(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the hold markers: %w", err)
	}
	markers = s.unknownAmong(markers)
	if len(markers) == 0 {
		return nil, nil
	}
	// They may be ours, placed after the holds were loaded.
	fresh := *s
	err = fresh.LoadHolds(ctx)
	return fresh.unknownAmong(markers), err
}

func (s *Session) unknownAmong(markers []retention.Marker) []retention.Marker {
	markers = storekit.Filter(markers, func(marker retention.Marker) bool { return !s.Run.Holds.Has(marker.ID) })
	if len(markers) == 0 {
		return nil
	}
	known := map[string]bool{}
	for _, h := range slices.Concat(s.OwnHolds, s.ended) {
		known[h.ID] = true
	}
	return storekit.Filter(markers, func(marker retention.Marker) bool { return !known[marker.ID] })
}

// CheckMarkers fails with a ForeignHoldError if the store has a marker that this state does not know.
func (s *Session) CheckMarkers(ctx context.Context) error {
	foreign, err := s.ForeignMarkers(ctx)
	if err != nil || len(foreign) == 0 {
		return err
	}
	return ForeignHoldError{foreign[0]}
}

// EnforceHolds tells the store of all the holds in force, again in every run: after a restore or a crash, and for new items.
func (s *Session) EnforceHolds(ctx context.Context) error {
	return s.enforce(ctx, func(state.Hold) bool { return true })
}

// EnforceAgain loads the holds afresh, and tells the store of some, unless they have been released meanwhile.
func (s *Session) EnforceAgain(ctx context.Context, holds retention.Holds) error {
	if err := s.LoadHolds(ctx); err != nil {
		return err
	}
	return s.enforce(ctx, func(h state.Hold) bool { return holds.Has(h.ID) })
}

func (s *Session) enforce(ctx context.Context, chosen func(state.Hold) bool) error {
	active := storekit.Filter(s.OwnHolds, state.Hold.Active)
	holds := HoldsOf(storekit.Filter(active, chosen))
	if s.Features.Enforce == nil || holds.Len() == 0 {
		return nil
	}
	if s.CopiesTo() == "" {
		return holdsFailed(holds, s.Features.Enforce(ctx, s.Run, holds, nil))
	}
	copier, err := s.newHoldCopier(ctx)
	if err != nil { // the markers and the server's expiry cannot wait for the archive
		return holdsFailed(holds, errors.Join(fmt.Errorf("copy the held items: %w", err), s.Features.Enforce(ctx, s.Run, holds, nil)))
	}
	err = s.Features.Enforce(ctx, s.Run, holds, copier)
	unwritten := copier.Flush()
	if !errors.Is(err, unwritten) {
		err = errors.Join(err, unwritten)
	}
	// A lost segment may have had the copies of any hold.
	if err == nil && holds.Len() == len(active) {
		err = s.settleCopyLedger(ctx, copier.ledger)
	}
	return holdsFailed(holds, err)
}

// CopiesTo names the archive that has the copies of the store's held items. It is empty if none are made.
func (s *Session) CopiesTo() string {
	if !s.Features.CopiesHeld {
		return ""
	}
	return s.Run.HoldArchive
}

// HoldsOf takes the holds out of their rows.
func HoldsOf(rows []state.Hold) retention.Holds {
	return retention.NewHolds(storekit.Map(rows, func(h state.Hold) retention.Hold { return h.Hold })...)
}

// holdsFailed names the holds that an error is about.
func holdsFailed(holds retention.Holds, err error) error {
	if err == nil {
		return nil
	}
	names := storekit.Map(holds.All(), func(h retention.Hold) string { return h.Name })
	slices.Sort(names)
	return fmt.Errorf("hold %s: %w", storekit.FirstFew(slices.Compact(names)), err)
}

// LiftReleased tells the store of the releases that it has missed.
func (s *Session) LiftReleased(ctx context.Context) error {
	markers, err := s.Markers(ctx)
	if err != nil {
		return err
	}
	marked := map[string]bool{}
	for _, marker := range markers {
		marked[marker.ID] = true
	}
	return s.Lift(ctx, storekit.Filter(slices.Concat(s.OwnHolds, s.ended), func(h state.Hold) bool {
		return !h.Active() && (marked[h.ID] || h.Identity == s.Identity && !h.Lifted)
	}))
}

// Lift tells the store of some releases, and notes in the state that it has been told of its own.
func (s *Session) Lift(ctx context.Context, released []state.Hold) error {
	if len(released) == 0 {
		return nil
	}
	if err := s.LiftMarkers(ctx, HoldsOf(released)); err != nil {
		return err
	}
	return s.State.Write(ctx, func(tx state.Tx) error {
		for _, h := range released {
			if h.Identity != s.Identity {
				continue
			}
			if err := tx.MarkLifted(ctx, h.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

// Markers returns none for a kind with no safe place for them.
func (s *Session) Markers(ctx context.Context) ([]retention.Marker, error) {
	if s.Features.Markers == nil {
		return nil, nil
	}
	return s.Features.Markers(ctx)
}

// LiftMarkers undoes in the store what some holds did there, and changes nothing in the state.
func (s *Session) LiftMarkers(ctx context.Context, released retention.Holds) error {
	if s.Features.Lift == nil {
		return nil
	}
	return holdsFailed(released, s.Features.Lift(ctx, s.Run, released))
}
