package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// LoadHolds reads the holds afresh.
func (s *Session) LoadHolds(ctx context.Context) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		all, err := tx.Holds(ctx)
		if err != nil {
			return err
		}
		s.OwnHolds = nil
		s.ended = nil
		s.Unresolved = nil
		for _, h := range all {
			switch {
			case h.Identity == s.Identity:
				s.OwnHolds = append(s.OwnHolds, h)
			case !h.Active():
				s.ended = append(s.ended, h)
			case s.mightBeBoundBy(h):
				s.Unresolved = append(s.Unresolved, h)
			}
		}
		var inForce []retention.Hold
		for _, h := range slices.Concat(s.OwnHolds, s.Unresolved) {
			// A hold that is only perhaps on this store stops deletion, but must not have its items copied or changed.
			if h.Active() && (h.Unresolved == nil || s.isTargetOf(h)) {
				inForce = append(inForce, h.Hold)
			}
		}
		s.Run.Holds = retention.NewHolds(inForce...)
		s.holdsVersion, err = tx.HoldsVersion(ctx, s.Identity)
		return err
	})
}

// Holds returns every hold, released ones too.
func (e *Env) Holds(ctx context.Context) (holds []state.Hold, err error) {
	err = e.State.Read(ctx, func(tx state.Tx) error {
		holds, err = e.HoldsIn(ctx, tx)
		return err
	})
	return holds, err
}

// HoldsIn is Holds inside a transaction.
func (e *Env) HoldsIn(ctx context.Context, tx state.Tx) ([]state.Hold, error) { return tx.Holds(ctx) }

// CheckResolved comes before all that does not save data.
func (s *Session) CheckResolved() error {
	if len(s.Unresolved) == 0 {
		return nil
	}
	h := s.Unresolved[0]
	cause := s.unresolvable[h.ID]
	if cause == nil {
		return ErrHoldsChanged
	}
	// The cause is only text here: the store's refusal of the hold is no misuse of this command.
	return fmt.Errorf("nothing is deleted until legal hold %q is resolved, or placed anew and released: %s", h.Name, cause.Error())
}

// hasNewUnresolved reports whether a hold has been recorded for this store since the holds were loaded.
func (s *Session) hasNewUnresolved(ctx context.Context, tx state.Tx) (bool, error) {
	unresolved, err := tx.UnresolvedHolds(ctx)
	return slices.ContainsFunc(unresolved, func(h state.Hold) bool {
		return s.mightBeBoundBy(h) && !slices.ContainsFunc(s.Unresolved, func(loaded state.Hold) bool { return loaded.ID == h.ID })
	}), err
}

// Bind ties a hold to this store and adds to its pins. A run and `hold add` may both do it.
func (s *Session) Bind(ctx context.Context, id string, match Match) (state.Hold, error) {
	bound, err := s.BindAll(ctx, map[string]Match{id: match})
	if err != nil {
		return state.Hold{}, err
	}
	return bound[0], nil
}

// BindAll is Bind for many holds, by their ids, in one transaction. It returns them oldest first.
func (s *Session) BindAll(ctx context.Context, matches map[string]Match) (bound []state.Hold, err error) {
	err = s.State.Write(ctx, func(tx state.Tx) error {
		for _, id := range slices.Sorted(maps.Keys(matches)) {
			h, err := s.bind(ctx, tx, id, matches[id])
			if err != nil {
				return err
			}
			bound = append(bound, h)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(bound, func(a, b state.Hold) int { return a.PlacedAt.Compare(b.PlacedAt) })
	return bound, nil
}

func (s *Session) bind(ctx context.Context, tx state.Tx, id string, match Match) (state.Hold, error) {
	h, err := tx.Hold(ctx, id)
	if err != nil || !h.Active() {
		return h, err
	}
	if h.Unresolved != nil {
		h.Unresolved = nil
		h.Identity = s.Identity
		record := audit.Record{Type: audit.Resolution, Store: h.Store, Identity: s.Identity, Items: &match.Tally, Facts: map[string]string{HoldFact: id}}
		if _, err := s.Append(ctx, tx, record, nil); err != nil {
			return h, err
		}
	}
	if h.Identity != s.Identity {
		return h, errors.New("two stores have answered for the hold, and it is on the other one")
	}
	h.Pins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.Pins, match.Pins))))
	return h, tx.ResolveHold(ctx, h)
}

// ErrHoldsChanged means that a batch was checked under other holds than those in force now.
var ErrHoldsChanged = errors.New("the store's holds changed during the run")

// Guard fails unless the leases and the holds are as the session last saw them. It goes in the transaction that it guards.
func (s *Session) Guard(ctx context.Context, tx state.Tx) error {
	if err := tx.Verify(ctx, s.Claims...); err != nil {
		return err
	}
	version, err := tx.HoldsVersion(ctx, s.Identity)
	if err != nil {
		return err
	}
	added, err := s.hasNewUnresolved(ctx, tx)
	if err == nil && (added || version != s.holdsVersion) {
		return ErrHoldsChanged
	}
	return err
}

// RecordHold stores a new hold, with its record.
func (e *Env) RecordHold(ctx context.Context, tx state.Tx, h state.Hold) error {
	record := audit.Record{Type: audit.Hold, Store: h.Store, Identity: h.Unresolved.LastIdentity, Hold: new(h.Hold), Reason: h.Reason}
	if _, err := e.Append(ctx, tx, record, nil); err != nil {
		return err
	}
	return tx.AddHold(ctx, h)
}

// RecordRelease ends one hold, with its record.
func (e *Env) RecordRelease(ctx context.Context, tx state.Tx, h state.Hold, reason string) (state.Hold, error) {
	h.ReleasedAt = e.Clock().UTC()
	h.ReleasedBy = e.Actor
	h.ReleaseReason = reason
	logged := h.Hold
	logged.Pins = nil // they name items, which the log must not
	if _, err := e.Append(ctx, tx, audit.Record{Type: audit.Release, Store: h.Store, Identity: h.Identity, Hold: &logged, Reason: reason}, nil); err != nil {
		return h, err
	}
	return h, tx.ReleaseHold(ctx, h)
}

// FollowRename keeps `hold list` and the search for lost holds pointing at a renamed store.
func (s *Session) FollowRename(ctx context.Context) error {
	if !slices.ContainsFunc(s.OwnHolds, func(h state.Hold) bool { return h.Store != s.Config.Name }) {
		return nil
	}
	return s.State.Write(ctx, func(tx state.Tx) error { return tx.RenameHeldStore(ctx, s.Identity, s.Config.Name) })
}
