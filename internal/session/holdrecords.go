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

// Each change to a hold's row goes with a record. It starts from what the log says, so that it never signs a forged row.

func (e *Env) signedHold(ctx context.Context, tx state.Tx, id string) (audit.OneHold, error) {
	publicKey, err := e.publicKey(ctx, tx)
	if err != nil {
		return audit.OneHold{}, err
	}
	return audit.ReadHold(ctx, tx, publicKey, id)
}

// RecordHold stores a new hold, with its record.
func (e *Env) RecordHold(ctx context.Context, tx state.Tx, h state.Hold) error {
	record, err := audit.RecordOf(ctx, tx, audit.Hold, h)
	if err != nil {
		return err
	}
	if _, err := e.Append(ctx, tx, record, nil); err != nil {
		return err
	}
	return tx.AddHold(ctx, h)
}

// RecordRelease ends one hold, with its record. It works whatever has become of the hold's row, and writes that anew.
func (e *Env) RecordRelease(ctx context.Context, tx state.Tx, h state.Hold, reason string) (state.Hold, error) {
	signed, err := e.signedHold(ctx, tx, h.ID)
	if err := errors.Join(err, signed.Damage); err != nil {
		return h, err
	}
	if signed.Disagreement != nil && signed.Name != h.Name {
		return h, fmt.Errorf("%s; run `keeptil state repair` first", signed.Disagreement)
	}
	h = signed.Hold
	if !h.Active() {
		return h, tx.SaveHold(ctx, h)
	}
	h.ReleasedAt = e.Clock().UTC()
	h.ReleasedBy = e.Actor
	h.ReleaseReason = reason
	h.Lifted = false
	record := audit.Record{Type: audit.Release, Time: h.ReleasedAt, Store: h.Store, Identity: h.Identity, Hold: &h.Hold, Reason: reason}
	if _, err := e.appendAt(ctx, tx, record, nil); err != nil {
		return h, err
	}
	return h, tx.SaveHold(ctx, h)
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
		// All are read before the first is written, so that the log is verified once.
		var all []audit.OneHold
		for _, id := range slices.Sorted(maps.Keys(matches)) {
			signed, err := s.signedHold(ctx, tx, id)
			if err != nil {
				return err
			}
			all = append(all, signed)
		}
		for _, signed := range all {
			h, err := s.bind(ctx, tx, signed, matches[signed.ID])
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
	state.SortHolds(bound)
	return bound, nil
}

// bind resolves a new hold even if the log is damaged elsewhere, since that lets its data be saved.
func (s *Session) bind(ctx context.Context, tx state.Tx, signed audit.OneHold, match Match) (state.Hold, error) {
	h := signed.Hold
	if !h.Active() {
		return h, nil
	}
	if signed.Disagreement != nil {
		return h, fmt.Errorf("%s; run `keeptil state repair`", signed.Disagreement)
	}
	h.Pins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(h.Pins, match.Pins))))
	switch {
	case h.Unresolved != nil:
		h.Unresolved = nil
		h.Identity = s.Identity
		return h, s.recordChange(ctx, tx, audit.Resolution, h, &match.Tally)
	case h.Identity != s.Identity:
		return h, errors.New("two stores have answered for the hold, and it is on the other one")
	case slices.Equal(h.Pins, signed.Pins):
		return h, nil
	case signed.Damage != nil:
		return h, signed.Damage
	}
	return h, s.recordChange(ctx, tx, audit.Amendment, h, nil)
}

// recordChange stores a hold's new row, with its record.
func (e *Env) recordChange(ctx context.Context, tx state.Tx, kind audit.Type, h state.Hold, matched *retention.Tally) error {
	record, err := audit.RecordOf(ctx, tx, kind, h)
	if err != nil {
		return err
	}
	record.Items = matched
	if _, err := e.Append(ctx, tx, record, nil); err != nil {
		return err
	}
	return tx.SaveHold(ctx, h)
}

// FollowRename keeps `hold list` and the search for lost holds pointing at a renamed store.
func (s *Session) FollowRename(ctx context.Context) error {
	isBehind := func(h state.Hold) bool { return h.Identity == s.Identity && h.Store != s.Config.Name }
	if !slices.ContainsFunc(s.OwnHolds, isBehind) {
		return nil
	}
	return s.State.Write(ctx, func(tx state.Tx) error {
		signed, err := s.signedHolds(ctx, tx)
		if err != nil {
			return err
		}
		if err := doubtOf(signed); err != nil {
			return err
		}
		for _, h := range signed.All {
			if !isBehind(h) {
				continue
			}
			h.Store = s.Config.Name
			if h.Active() {
				err = s.recordChange(ctx, tx, audit.Amendment, h, nil)
			} else {
				err = tx.SaveHold(ctx, h)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// signOlderHolds signs the rows of an older keeptil's holds as they stand, so that from now on any change to them shows.
func (e *Env) signOlderHolds(ctx context.Context) error {
	var signed *audit.Holds
	read := func(tx state.Tx) (err error) {
		signed, err = e.signedHolds(ctx, tx)
		return err
	}
	if err := e.State.Read(ctx, read); err != nil || len(signed.Unsigned) == 0 {
		return err
	}
	return e.State.Write(ctx, func(tx state.Tx) error {
		// While any row disagrees, the others are not to be trusted either.
		if err := read(tx); err != nil || signed.Doubt != "" {
			return err
		}
		for _, h := range signed.Unsigned {
			if err := e.recordChange(ctx, tx, audit.Amendment, h, nil); err != nil {
				return err
			}
		}
		return nil
	})
}
