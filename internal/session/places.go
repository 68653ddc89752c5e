package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

func (e *Env) places(identity string) retention.Memos { return e.State.Memos("places of " + identity) }

// inheritPlaces gives the store the places of the last identity at its address. It must come before rememberIdentity.
// A session that only reads leaves that identity as the last one, and so goes on with its memos, as RetirePlace does.
func (s *Session) inheritPlaces(ctx context.Context, mode Mode) error {
	last, err := s.LastIdentity(ctx, s.Config)
	if err != nil || last == "" || last == s.Identity {
		return err
	}
	if mode == ReadOnly {
		s.Run.Places = s.places(last)
		return nil
	}
	known, err := s.places(last).Load(ctx, "")
	if err != nil {
		return err
	}
	return s.Run.Places.Save(ctx, known)
}

// RetiredPlace is the result of retiring a place.
type RetiredPlace struct {
	Store string `json:"store"`
	Place string `json:"place"`
}

// RetirePlace forgets a place that a store remembers. It deletes nothing: the record is someone's word that its data is gone.
func (e *Env) RetirePlace(ctx context.Context, store policy.Store, place, reason string) (*RetiredPlace, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	identity, err := e.LastIdentity(ctx, store)
	if err != nil {
		return nil, err
	}
	known, err := e.places(identity).Load(ctx, "")
	if err != nil {
		return nil, err
	}
	if known[place] == "" {
		return nil, retention.Usagef("store %s remembers no place %q%s", store.Name, place, retention.Suggest(place, slices.Collect(maps.Keys(known))))
	}
	// The record comes first, so that a crash cannot forget a place without one.
	record := audit.Record{Type: audit.Retirement, Store: store.Name, Identity: identity, Reason: reason, Facts: map[string]string{"place": place}}
	if err := e.Record(ctx, record); err != nil {
		return nil, err
	}
	return &RetiredPlace{Store: store.Name, Place: place}, e.places(identity).Save(ctx, map[string]string{place: ""})
}
