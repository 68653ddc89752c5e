package legalhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Releasing says which parts of a hold to end.
type Releasing struct {
	Name, Reason string
	// Store, if set, chooses the parts on that store, and Matches those that have one of these patterns, letter for letter.
	Store   string
	Matches []string
	// IDs, if set, choose the very parts. Two parts can have the same store and pattern.
	IDs []string
	// Confirm, if set, sees the parts before they end. Its error ends the release.
	Confirm func([]state.Hold) error
}

// choose returns the parts that the request names.
func (r Releasing) choose(e *session.Env, all []state.Hold) ([]state.Hold, error) {
	name := strings.TrimSpace(r.Name)
	parts := named(all, name)
	if len(parts) == 0 {
		others := storekit.Map(storekit.Filter(all, state.Hold.Active), func(h state.Hold) string { return h.Name })
		return nil, retention.Usagef("no hold named %q is in force%s", name, retention.Suggest(name, others))
	}
	store := strings.TrimSpace(r.Store)
	if len(heldPersons(parts)) > 0 && (len(r.Matches)+len(r.IDs) > 0 || e.InPolicy(store)) {
		return nil, retention.Usagef("hold %s is on a person, so the next run would add those parts again; release all of it", name)
	}
	chosen := storekit.Filter(parts, func(h state.Hold) bool { return store == "" || h.Store == store })
	if len(chosen) == 0 {
		return nil, retention.Usagef("hold %s has no part on store %q, so nothing was released; it has %s", name, store, describeParts(parts))
	}
	chosen, err := withIDs(chosen, r.IDs)
	if err != nil || len(r.Matches) == 0 {
		return chosen, err
	}
	patternOf := func(h state.Hold) string { return strings.TrimSpace(h.Match.String()) }
	present := map[string]bool{}
	for _, h := range chosen {
		present[patternOf(h)] = true
	}
	wanted := map[string]bool{}
	for _, match := range r.Matches {
		match = strings.TrimSpace(match)
		if !present[match] {
			return nil, retention.Usagef("hold %s has no part with the very pattern %q, so nothing was released; it has %s", name, match, describeParts(chosen))
		}
		wanted[match] = true
	}
	return storekit.Filter(chosen, func(h state.Hold) bool { return wanted[patternOf(h)] }), nil
}

// Release ends a hold, or some of its parts. A store that cannot be reached is told by its next apply.
func Release(ctx context.Context, e *session.Env, request Releasing) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	confirmed, err := request.confirm(ctx, e)
	if err != nil {
		return nil, err
	}
	var released, remaining []state.Hold
	err = e.State.Write(ctx, func(tx state.Tx) error {
		all, err := e.HoldsIn(ctx, tx)
		if err != nil {
			return err
		}
		chosen, err := request.choose(e, all)
		if err != nil {
			return err
		}
		if request.Confirm != nil && slices.ContainsFunc(chosen, func(h state.Hold) bool { return !confirmed.Has(h.ID) }) {
			return errors.New("the hold was extended while the question was open, so nothing was released")
		}
		ending := session.HoldsOf(chosen)
		remaining = storekit.Filter(named(all, strings.TrimSpace(request.Name)), func(h state.Hold) bool { return !ending.Has(h.ID) })
		released, err = releaseAll(ctx, e, tx, chosen, request.Reason)
		return err
	})
	if err != nil {
		return nil, err
	}
	report := &Report{Holds: Uncounted(released)}
	if len(remaining) > 0 {
		report.Notes.Add(retention.Note{Level: retention.Info, Topic: "parts_remain",
			Text: fmt.Sprintf("hold %s stays in force for %s", remaining[0].Name, describeParts(remaining))})
	}
	for _, ofStore := range byStore(released) {
		lift(ctx, e, ofStore, &report.Notes)
	}
	if err := e.EraseReleasedPatterns(ctx); err != nil {
		report.Notes.Add(retention.Note{Level: retention.Warning, Topic: "pattern_stays",
			Text: fmt.Sprintf("A pattern that names an erased person may stay in the state for now (%s). Run `keeptil apply` once that is mended.", e.ErrorText(err))})
	}
	return report, nil
}

// confirm returns the parts that Confirm has agreed to.
func (r Releasing) confirm(ctx context.Context, e *session.Env) (retention.Holds, error) {
	if r.Confirm == nil {
		return retention.Holds{}, nil
	}
	all, err := e.Holds(ctx)
	if err != nil {
		return retention.Holds{}, err
	}
	chosen, err := r.choose(e, all)
	if err != nil {
		return retention.Holds{}, err
	}
	return session.HoldsOf(chosen), r.Confirm(chosen)
}

func releaseAll(ctx context.Context, e *session.Env, tx state.Tx, rows []state.Hold, reason string) (released []state.Hold, err error) {
	for _, h := range rows {
		h, err = e.RecordRelease(ctx, tx, h, reason)
		if err != nil {
			return nil, err
		}
		released = append(released, h)
	}
	return released, nil
}

// lift tells one store of its releases.
func lift(ctx context.Context, e *session.Env, released []state.Hold, notes *retention.Notes) {
	err := withStoreOf(ctx, e, released[0], session.ReadWrite, notes, func(s *session.Session) error {
		s.Run.ID = e.NewID()
		if s.CopiesTo() != "" {
			s.Run.Infof("copies_go", "the next apply of store %s deletes the copies in archive %s that no other hold or obligation keeps", s.Config.Name, s.CopiesTo())
		}
		// Lifting gives items back to the server's expiry, and a hold whose reach is not known may need them.
		if err := cmp.Or(s.CheckResolved(), s.CheckMarkers(ctx)); err != nil {
			return err
		}
		return s.Lift(ctx, released)
	})
	if err != nil {
		notes.Add(retention.Note{Level: retention.Warning, Topic: "not_lifted",
			Text: fmt.Sprintf("The hold's marker will stay in store %s for now (%s). Run `keeptil apply` there once that is mended.", released[0].Store, e.ErrorText(err))})
	}
}

// RemoveMarker releases a hold whose state is lost, by taking its markers out of a store.
func RemoveMarker(ctx context.Context, e *session.Env, config policy.Store, name, reason string) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	report := &Report{}
	var notes retention.Notes
	err := e.WithSession(ctx, config, session.ReadWrite, &notes, func(s *session.Session) error {
		markers, err := s.ForeignMarkers(ctx)
		if err != nil {
			return err
		}
		for _, marker := range markers {
			if strings.TrimSpace(marker.Name) != strings.TrimSpace(name) {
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
			if err := s.LiftMarkers(ctx, retention.NewHolds(h)); err != nil {
				return err
			}
			report.Holds = append(report.Holds, Status{Hold: state.Hold{
				Hold: h, Store: config.Name, Kind: config.Kind, Identity: s.Identity,
				ReleasedAt: e.Clock().UTC(), ReleasedBy: e.Actor, ReleaseReason: reason,
			}})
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
