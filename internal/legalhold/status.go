package legalhold

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Status is one part of a hold, with what it keeps now. A count that was not made, or failed, is nil.
type Status struct {
	state.Hold
	// Matched is what it covers in the store.
	Matched *retention.Tally `json:"matched,omitempty"`
	// Archived counts the records that it covers among those that rules archived, and Copied among the copies that holds made.
	Archived *int64 `json:"archived,omitempty"`
	Copied   *int64 `json:"copied,omitempty"`
	// MatchesNothing is set once the store and all its segments have been read, and have nothing that it covers.
	MatchesNothing bool `json:"matches_nothing,omitempty"`
	// CopiesTo is the archive that takes its copies. Where the store has answered and there is none, only keeptil is bound.
	CopiesTo string `json:"copies_to,omitempty"`
	// Bypass is what else can remove its items from the store.
	Bypass string `json:"bypass,omitempty"`
}

// counts are what one store has said of some holds.
type counts struct {
	byHold           map[string]session.Match
	matched          *retention.Tally
	archived         *session.ArchivedMatches
	copiesTo, bypass string
}

func (c *counts) take(s *session.Session, matches session.Matches) {
	c.byHold = matches.ByHold
	c.matched = &matches.Any
	c.copiesTo = s.CopiesTo()
	c.bypass = s.Features.Bypass
}

// countArchived only warns when it fails, since the holds are in force all the same.
func (c *counts) countArchived(ctx context.Context, s *session.Session, holds retention.Holds) {
	archived, err := s.CountArchived(ctx, holds)
	if err != nil {
		s.Run.Warnf("archives_not_counted", "The archived records of store %s could not be counted (%v). Run `keeptil hold list` once the archive works.", s.Config.Name, err)
		return
	}
	if archived.Unread > 0 {
		s.Run.Warnf("archives_not_counted", "The counts leave out %s of store %s that cannot be read, and that will stay while a hold may cover them. "+
			"Run `keeptil archive verify`, and set identity_file for an encrypted archive.", storekit.Counted(archived.Unread, "segment"), s.Config.Name)
	}
	c.archived = &archived
}

func (c *counts) statuses(rows []state.Hold) []Status {
	return storekit.Map(rows, func(h state.Hold) Status {
		status := Status{Hold: h, CopiesTo: c.copiesTo, Bypass: c.bypass}
		match, counted := c.byHold[h.ID]
		if counted {
			status.Matched = &match.Tally
		}
		if c.archived != nil {
			archived := c.archived.ByHold[h.ID]
			status.Archived = &archived.Records
			status.Copied = &archived.Copies
			status.MatchesNothing = counted && c.archived.Unread == 0 && match.Tally.Items+archived.Records+archived.Copies == 0
		}
		return status
	})
}

// Uncounted gives the statuses of some rows without contacting a store.
func Uncounted(rows []state.Hold) []Status { return new(counts).statuses(rows) }

// Count asks each store once what its holds in force keep now. A store that cannot be asked is in the notes. It changes nothing.
func Count(ctx context.Context, e *session.Env, rows []state.Hold) ([]Status, retention.Notes) {
	var notes retention.Notes
	byID := map[string]Status{}
	for _, ofStore := range byStore(storekit.Filter(rows, state.Hold.Active)) {
		var c counts
		err := withStoreOf(ctx, e, ofStore[0], session.ReadOnly, &notes, func(s *session.Session) error {
			s.Run.ID = e.NewID()
			s.DropMemoWrites()
			holds := session.HoldsOf(ofStore)
			matches, err := s.Count(ctx, holds)
			if err != nil {
				return err
			}
			// A kind reports a part that it could not read in a note, and a count without that part would be too low.
			if err := notes.Err(); err != nil {
				return err
			}
			c.take(s, matches)
			c.countArchived(ctx, s, holds)
			return nil
		})
		if err != nil {
			notes = storekit.Filter(notes, func(note retention.Note) bool { return note.Level != retention.Failure })
			notes.Add(retention.Note{Level: retention.Warning, Topic: "not_counted",
				Text: fmt.Sprintf("The holds on store %s could not be counted (%s). Try again once the store works, or give --no-counts.", ofStore[0].Store, e.ErrorText(err))})
		}
		for _, status := range c.statuses(ofStore) {
			byID[status.ID] = status
		}
	}
	statuses := Uncounted(rows)
	for i, status := range statuses {
		if counted, found := byID[status.ID]; found {
			statuses[i] = counted
		}
	}
	return statuses, notes
}

// byStore groups the resolved rows by the identities of their stores. An unresolved one has no store yet.
func byStore(rows []state.Hold) (groups [][]state.Hold) {
	byIdentity := map[string][]state.Hold{}
	for _, h := range rows {
		if h.Unresolved == nil {
			byIdentity[h.Identity] = append(byIdentity[h.Identity], h)
		}
	}
	for _, identity := range slices.Sorted(maps.Keys(byIdentity)) {
		groups = append(groups, byIdentity[identity])
	}
	return groups
}

var errOtherStore = errors.New("another store has that name now")

// withStoreOf runs work on the store that a resolved hold is on, whatever its name is by now.
func withStoreOf(ctx context.Context, e *session.Env, h state.Hold, mode session.Mode, notes *retention.Notes, work func(*session.Session) error) error {
	opened := false
	open := func(name string) error {
		config, found := e.Policy.Store(name)
		if !found || config.Kind != h.Kind {
			return fmt.Errorf("no store in the policy answered as %s", h.Identity)
		}
		return e.WithSession(ctx, config, mode, notes, func(s *session.Session) error {
			if s.Identity != h.Identity {
				return errOtherStore
			}
			opened = true
			return work(s)
		})
	}
	err := open(h.Store)
	if opened {
		return err
	}
	renamed := e.StoreOf(ctx, h, map[string]string{h.Store: ""})
	if renamed == "" {
		return err
	}
	return open(renamed)
}
