package engine

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// ReleaseHold ends every hold with the given name. A store that cannot be reached is told by its next apply.
func (e *Engine) ReleaseHold(ctx context.Context, name, reason string) (*HoldReport, error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	report := &HoldReport{}
	err := e.State.Write(ctx, func(tx state.Tx) error {
		holds, err := tx.Holds(ctx)
		if err != nil {
			return err
		}
		var others []string
		for _, h := range holds {
			if !h.Active() {
				continue
			} else if h.Name != name {
				others = append(others, h.Name)
				continue
			}
			if h, err = e.release(ctx, tx, h, reason); err != nil {
				return err
			}
			report.Holds = append(report.Holds, h)
		}
		if len(report.Holds) == 0 {
			return retention.Usagef("no hold named %q is in force%s", name, retention.Suggest(name, others))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var notes StoreReport
	seen := map[string]string{}
	for _, h := range report.Holds {
		if h.Unresolved != nil {
			continue // its store was never told of it
		}
		err := fmt.Errorf("no store in the policy answered as %s", h.Identity)
		if config, found := e.Policy.Store(e.storeOf(ctx, h, seen)); found {
			err = e.withSession(ctx, config, true, &notes, func(s *session) error {
				// Lifting gives items back to the server's expiry, and a hold whose reach is not known may need them.
				if err := s.checkMarkers(ctx); err != nil {
					return err
				}
				return s.lift(ctx, h.Hold)
			})
		}
		if err != nil {
			notes.note(retention.Note{Level: retention.Warning, Topic: "not_lifted",
				Text: fmt.Sprintf("the hold's marker stays in store %s until the next apply there: %s", h.Store, e.describe(err))})
		}
	}
	report.Notes = notes.Notes
	return report, nil
}

// release ends one hold, with its record.
func (e *Engine) release(ctx context.Context, tx state.Tx, h state.Hold, reason string) (state.Hold, error) {
	h.ReleasedAt, h.ReleasedBy, h.ReleaseReason = e.Clock().UTC(), e.Actor, reason
	logged := h.Hold
	logged.Pins = nil // they name items, which the log must not
	if _, err := e.append(ctx, tx, audit.Record{Type: audit.Release, Store: h.Store, Identity: h.Identity, Hold: &logged, Reason: reason}, nil); err != nil {
		return h, err
	}
	return h, tx.ReleaseHold(ctx, h)
}

// RemoveMarker releases a hold whose state is lost, by taking its markers out of a store.
func (e *Engine) RemoveMarker(ctx context.Context, config policy.Store, name, reason string) (*HoldReport, error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	report := &HoldReport{}
	var notes StoreReport
	err := e.withSession(ctx, config, true, &notes, func(s *session) error {
		markers, err := s.store.Markers(ctx)
		if err != nil {
			return err
		}
		for _, marker := range markers {
			if marker.Name != name || s.knows(marker) {
				continue
			}
			h := retention.Hold{ID: marker.ID, Name: marker.Name, Match: retention.Everything()}
			err := e.record(ctx, audit.Record{
				Type: audit.Release, Store: config.Name, Identity: s.identity, Hold: &h, Reason: reason,
				Facts: map[string]string{"flag": "--unsafe-marker-in"},
			})
			if err != nil {
				return err
			}
			if err := s.store.Lift(ctx, s.run, h); err != nil {
				return err
			}
			report.Holds = append(report.Holds, state.Hold{
				Hold: h, Store: config.Name, Kind: config.Kind, Identity: s.identity,
				ReleasedAt: e.Clock().UTC(), ReleasedBy: e.Actor, ReleaseReason: reason,
			})
		}
		if len(report.Holds) == 0 {
			return retention.Usagef("store %s has no marker of another state's hold named %q", config.Name, name)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	report.Notes = notes.Notes
	return report, nil
}
