package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// ForeignHoldError is a marker whose hold this state does not have, so that nobody here knows what it covers.
type ForeignHoldError struct{ retention.Marker }

func (e ForeignHoldError) Error() string {
	return fmt.Sprintf("the store carries the marker of legal hold %q, which this state does not know, so nothing is deleted; "+
		"run keeptil with the policy and state that placed the hold", e.Name)
}

// Knows reports whether a marker is that of one of this state's holds.
func (s *Session) Knows(marker retention.Marker) bool {
	return slices.ContainsFunc(slices.Concat(s.OwnHolds, s.ended), func(h state.Hold) bool { return h.ID == marker.ID })
}

// CheckMarkers fails with a ForeignHoldError if the store has a marker that this state does not know.
func (s *Session) CheckMarkers(ctx context.Context) error {
	markers, err := s.Markers(ctx)
	if err != nil {
		return fmt.Errorf("read the hold markers: %w", err)
	}
	for _, marker := range markers {
		if s.Knows(marker) {
			continue
		}
		// It may be one of ours that was placed after the holds were loaded.
		fresh := *s
		if err := fresh.LoadHolds(ctx); err != nil {
			return err
		}
		if !fresh.Knows(marker) {
			return ForeignHoldError{marker}
		}
	}
	return nil
}

// EnforceHolds tells the store of each hold in force, again in every run: after a restore or a crash, and for new items.
func (s *Session) EnforceHolds(ctx context.Context) (failures error) {
	for _, h := range s.OwnHolds {
		if !h.Active() {
			continue
		}
		if err := s.enforce(ctx, h.Hold); err != nil {
			failures = errors.Join(failures, fmt.Errorf("hold %s: %w", h.Name, err))
		}
		if EndsSaving(failures) {
			break
		}
	}
	return failures
}

// LiftReleased tells the store of the releases that it has missed.
func (s *Session) LiftReleased(ctx context.Context) error {
	markers, err := s.Markers(ctx)
	if err != nil {
		return err
	}
	for _, h := range slices.Concat(s.OwnHolds, s.ended) {
		marked := slices.ContainsFunc(markers, func(m retention.Marker) bool { return m.ID == h.ID })
		switch {
		case h.Active():
		case h.Identity == s.Identity && !h.Lifted:
			err = s.Lift(ctx, h.Hold)
		case marked:
			err = s.LiftMarker(ctx, h.Hold)
		}
		if err != nil {
			return fmt.Errorf("hold %s: %w", h.Name, err)
		}
	}
	return nil
}

// Lift tells the store of a release, and notes in the state that it has been told.
func (s *Session) Lift(ctx context.Context, h retention.Hold) error {
	if err := s.LiftMarker(ctx, h); err != nil {
		return err
	}
	return s.State.Write(ctx, func(tx state.Tx) error { return tx.MarkLifted(ctx, h.ID) })
}

// Markers returns none for a kind with no safe place for them.
func (s *Session) Markers(ctx context.Context) ([]retention.Marker, error) {
	if s.Features.Markers == nil {
		return nil, nil
	}
	return s.Features.Markers(ctx)
}

func (s *Session) enforce(ctx context.Context, hold retention.Hold) error {
	if s.Features.Enforce == nil {
		return nil
	}
	return s.Features.Enforce(ctx, s.Run, retention.NewHolds(hold), nil)
}

// LiftMarker undoes in the store what a hold did there, and changes nothing in the state.
func (s *Session) LiftMarker(ctx context.Context, hold retention.Hold) error {
	if s.Features.Lift == nil {
		return nil
	}
	return s.Features.Lift(ctx, s.Run, retention.NewHolds(hold))
}
