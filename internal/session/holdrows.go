package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// The holds in force are those of the signed log. Their rows add the patterns and pins, of which the log has only digests.
// While a row disagrees with the log, nothing is deleted from any store: a changed row may once have named any of them.

// publicKey is empty for a command that has not opened the log, and cannot read its key.
func (e *Env) publicKey(ctx context.Context, tx state.Tx) (string, error) {
	if e.log == nil {
		return audit.FindPublicKey(ctx, tx, e.Policy.Audit.SigningKey)
	}
	return e.log.KeyInForce(ctx, tx)
}

func (e *Env) signedHolds(ctx context.Context, tx state.Tx) (*audit.Holds, error) {
	publicKey, err := e.publicKey(ctx, tx)
	if err != nil {
		return nil, err
	}
	return audit.ReadHolds(ctx, tx, publicKey)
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
func (e *Env) HoldsIn(ctx context.Context, tx state.Tx) ([]state.Hold, error) {
	signed, err := e.signedHolds(ctx, tx)
	if err != nil {
		return nil, err
	}
	return slices.Clone(signed.All), nil
}

// CheckHoldRows fails while a hold's row disagrees with the signed log.
func (e *Env) CheckHoldRows(ctx context.Context) error {
	return e.State.Read(ctx, func(tx state.Tx) error {
		signed, err := e.signedHolds(ctx, tx)
		if err != nil {
			return err
		}
		return doubtOf(signed)
	})
}

func doubtOf(signed *audit.Holds) error {
	if signed.Doubt == "" {
		return nil
	}
	return errors.New("nothing is deleted, since " + signed.Doubt)
}

// LoadHolds reads the holds afresh, and the people who are being erased. A disagreement with the log is no error here, so that saving goes on.
// It is noted as a failure, which the command ends with.
func (s *Session) LoadHolds(ctx context.Context) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		signed, err := s.signedHolds(ctx, tx)
		if err != nil {
			return err
		}
		if err := doubtOf(signed); err != nil {
			s.Run.Failf("hold_disagrees", "%v", err)
		}
		s.signed = signed
		s.OwnHolds = nil
		s.ended = nil
		s.Unresolved = nil
		for _, h := range signed.All {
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
		s.Run.HeldPeople = s.Run.Holds.People(s.Policy.Erasure.IgnoreCase)
		// One that disagrees cannot be resolved, and must not hold up the others.
		s.Unresolved = slices.DeleteFunc(s.Unresolved, func(h state.Hold) bool { return signed.Disputes(h.ID) })
		return s.loadErasing(ctx, tx)
	})
}

// CheckResolved comes before all that does not save data.
func (s *Session) CheckResolved() error {
	if err := cmp.Or(doubtOf(s.signed), s.checkHeldPeople()); err != nil {
		return err
	}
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

// ErrHoldsChanged means that a batch was checked under other holds, or for other requests, than those in force now.
var ErrHoldsChanged = errors.New("the store's holds changed during the run")

// Guard fails unless the leases and the holds are as the session last saw them. It goes in the transaction that it guards.
func (s *Session) Guard(ctx context.Context, tx state.Tx) error {
	if err := tx.Verify(ctx, s.Claims...); err != nil {
		return err
	}
	if err := s.guardErasing(ctx, tx); err != nil {
		return err
	}
	publicKey, err := s.publicKey(ctx, tx)
	if err != nil {
		return err
	}
	now, err := audit.RefreshHolds(ctx, tx, publicKey)
	if err == nil && now != s.signed && s.isAffectedBy(now) {
		return ErrHoldsChanged
	}
	return err
}

// isAffectedBy reports whether the holds have changed, since they were loaded, in a way that bears on this store.
func (s *Session) isAffectedBy(now *audit.Holds) bool {
	if now.Doubt != s.signed.Doubt {
		return true
	}
	loaded := map[string]state.Hold{}
	for _, h := range s.signed.All {
		loaded[h.ID] = h
	}
	own := 0
	for _, h := range now.All {
		before, known := loaded[h.ID]
		if h.Identity == s.Identity {
			own++
			if before.Identity != h.Identity || before.Active() != h.Active() || !slices.Equal(before.Pins, h.Pins) {
				return true
			}
		} else if !known && (s.mightBeBoundBy(h) || s.bearsOnSegments(h)) {
			return true
		}
	}
	return own != len(s.OwnHolds)
}
