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

// Matches has a Match for each hold's id.
type Matches struct {
	ByHold map[string]Match
	// Any is what at least one of the holds covers.
	Any retention.Tally
}

// CheckHold shows the store a new hold. A UsageError means that it cannot keep such a hold.
func (s *Session) CheckHold(ctx context.Context, hold retention.Hold) error {
	if s.Features.CheckHold == nil || isOnPerson(hold) {
		return nil
	}
	return s.Features.CheckHold(ctx, s.Run, hold)
}

// Resolve is Count with all the pins that new holds must remember.
func (s *Session) Resolve(ctx context.Context, holds retention.Holds) (Matches, error) {
	var own map[string][]string
	if s.Features.Pins != nil {
		var err error
		own, err = s.Features.Pins(ctx, holds)
		if err != nil {
			return Matches{}, err
		}
	}
	matches, err := s.Count(ctx, holds)
	for id, match := range matches.ByHold {
		match.Pins = slices.Compact(slices.Sorted(slices.Values(slices.Concat(match.Pins, own[id]))))
		matches.ByHold[id] = match
	}
	return matches, err
}

// Count finds what each hold covers in the store, in one pass. It changes nothing.
func (s *Session) Count(ctx context.Context, holds retention.Holds) (Matches, error) {
	matches := Matches{ByHold: map[string]Match{}}
	pins := map[string]map[string]bool{}
	for _, hold := range holds.All() {
		pins[hold.ID] = map[string]bool{}
	}
	_, err := s.Store.Inspect(ctx, s.Run, retention.Query{Holds: holds}, func(f retention.Finding) {
		covering := holds.AllCovering(f.Names...)
		counts := len(covering) > 0 && !f.Part && f.Standing != retention.Gone
		if counts {
			matches.Any.Add(f.Tally())
		}
		for _, hold := range covering {
			if counts {
				match := matches.ByHold[hold.ID]
				match.Tally.Add(f.Tally())
				matches.ByHold[hold.ID] = match
			}
			for _, name := range f.Names {
				if name.Pin != "" && hold.Matches(name) {
					pins[hold.ID][name.Pin] = true
				}
			}
		}
	})
	for id, own := range pins {
		matches.ByHold[id] = Match{Tally: matches.ByHold[id].Tally, Pins: slices.Sorted(maps.Keys(own))}
	}
	return matches, err
}
