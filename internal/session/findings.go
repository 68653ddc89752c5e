package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Inspect asks the store, and passes on the findings that the query selects, completed.
func (s *Session) Inspect(ctx context.Context, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	return s.Store.Inspect(ctx, s.Run, query, func(f retention.Finding) {
		if query.Selects(f) {
			found(s.Complete(f))
		}
	})
}

// Complete adds the holds that cover a finding, and drops the keepers whose time is over.
func (s *Session) Complete(f retention.Finding) retention.Finding {
	if f.Standing == retention.Gone {
		f.Keepers = nil
		return f
	}
	keepers := s.Run.Holds.Keepers(f.Names)
	for _, keeper := range f.Keepers {
		if keeper.Keeps(s.Run.Now) {
			keepers = append(keepers, keeper)
		}
	}
	f.Keepers = keepers
	return f
}

// Match is what a hold covers in a store now.
type Match struct {
	Tally retention.Tally
	// Pins are the stable ids of what its pattern names.
	Pins []string
}

// Resolve counts what a hold covers, and changes nothing. A UsageError means that the store cannot keep such a hold.
func (s *Session) Resolve(ctx context.Context, hold retention.Hold) (Match, error) {
	if s.Features.CheckHold != nil {
		if err := s.Features.CheckHold(ctx, s.Run, hold); err != nil {
			return Match{}, err
		}
	}
	var tally retention.Tally
	pins := map[string]bool{}
	if s.Features.Pins != nil {
		own, err := s.Features.Pins(ctx, retention.NewHolds(hold))
		if err != nil {
			return Match{}, err
		}
		for _, pin := range own[hold.ID] {
			pins[pin] = true
		}
	}
	_, err := s.Inspect(ctx, retention.Query{Holds: retention.NewHolds(hold)}, func(f retention.Finding) {
		if !f.Part && f.Standing != retention.Gone {
			tally.Add(f.Tally())
		}
		for _, name := range f.Names {
			if name.Pin != "" && hold.Matches(name) {
				pins[name.Pin] = true
			}
		}
	})
	return Match{Tally: tally, Pins: slices.Sorted(maps.Keys(pins))}, err
}
