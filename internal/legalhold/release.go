package legalhold

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// Release ends every hold with the given name. A store that cannot be reached is told by its next apply.
func Release(ctx context.Context, e *session.Env, name, reason string) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	report := &Report{}
	err := e.State.Write(ctx, func(tx state.Tx) error {
		holds, err := tx.Holds(ctx)
		if err != nil {
			return err
		}
		var others []string
		for _, h := range holds {
			if !h.Active() {
				continue
			}
			if h.Name != name {
				others = append(others, h.Name)
				continue
			}
			h, err = e.RecordRelease(ctx, tx, h, reason)
			if err != nil {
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
	var notes retention.Notes
	seen := map[string]string{}
	for _, h := range report.Holds {
		if h.Unresolved != nil {
			continue // its store was never told of it
		}
		err := fmt.Errorf("no store in the policy answered as %s", h.Identity)
		if config, found := e.Policy.Store(e.StoreOf(ctx, h, seen)); found {
			err = e.WithSession(ctx, config, session.ReadWrite, &notes, func(s *session.Session) error {
				// Lifting gives items back to the server's expiry, and a hold whose reach is not known may need them.
				if err := s.CheckMarkers(ctx); err != nil {
					return err
				}
				return s.Lift(ctx, h.Hold)
			})
		}
		if err != nil {
			notes.Add(retention.Note{Level: retention.Warning, Topic: "not_lifted",
				Text: fmt.Sprintf("the hold's marker stays in store %s until the next apply there: %s", h.Store, e.ErrorText(err))})
		}
	}
	report.Notes = notes
	return report, nil
}

// RemoveMarker releases a hold whose state is lost, by taking its markers out of a store.
func RemoveMarker(ctx context.Context, e *session.Env, config policy.Store, name, reason string) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	report := &Report{}
	var notes retention.Notes
	err := e.WithSession(ctx, config, session.ReadWrite, &notes, func(s *session.Session) error {
		markers, err := s.Markers(ctx)
		if err != nil {
			return err
		}
		for _, marker := range markers {
			if marker.Name != name || s.Knows(marker) {
				continue
			}
			h := retention.Hold{ID: marker.ID, Name: marker.Name, Match: retention.WholeStore()}
			err := e.Record(ctx, audit.Record{
				Type: audit.Release, Store: config.Name, Identity: s.Identity, Hold: &h, Reason: reason,
				Facts: map[string]string{"flag": "--unsafe-marker-in"},
			})
			if err != nil {
				return err
			}
			if err := s.LiftMarker(ctx, h); err != nil {
				return err
			}
			report.Holds = append(report.Holds, state.Hold{
				Hold: h, Store: config.Name, Kind: config.Kind, Identity: s.Identity,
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
	report.Notes = notes
	return report, nil
}
