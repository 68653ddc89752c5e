package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

func (e *Env) places(identity string) retention.Memos { return e.State.Memos(placesPrefix + identity) }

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
