package server

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The page has only so many requests of each sort. The API has them all.
const (
	shownOpen  = 100
	shownEnded = 10
)

// erasuresPart is the page's list of requests, with the nearest deadline first.
type erasuresPart struct {
	Requests []erasureStatus
	Unlisted int
	// Identifiers are the policy's. The form has a field for each.
	Identifiers []string
}

func (s *Server) erasuresPart(ctx context.Context, v *view) (erasuresPart, error) {
	list, err := s.listErasures(ctx, &erasureQuery{All: true})
	open := storekit.Filter(list.Requests, func(r erasureStatus) bool { return r.DaysLeft != nil })
	ended := storekit.Filter(list.Requests, func(r erasureStatus) bool { return r.DaysLeft == nil })
	shown := slices.Concat(open[:min(len(open), shownOpen)], ended[:min(len(ended), shownEnded)])
	return erasuresPart{Requests: shown, Unlisted: len(list.Requests) - len(shown), Identifiers: v.policy.Identifiers()}, err
}

// TimeLeft is DaysLeft in words.
func (r erasureStatus) TimeLeft() string {
	switch {
	case r.DaysLeft == nil:
		return ""
	case *r.DaysLeft < 0:
		return storekit.Counted(-*r.DaysLeft, "day") + " past"
	}
	return storekit.Counted(*r.DaysLeft, "day") + " left"
}

// holdRow is one part of a hold, or all the parts of one that is on a person. The page never has a person's patterns.
type holdRow struct {
	legalhold.Status
	// PersonIn has the stores of a hold on a person.
	PersonIn []string
}

func (s *Server) holdRows(ctx context.Context) (rows []holdRow, err error) {
	all, err := s.engine().Holds(ctx)
	isOnPerson := holdsOnPeople(all)
	places := map[string]int{}
	for _, part := range legalhold.Uncounted(storekit.Filter(all, state.Hold.Active)) {
		i, isListed := places[part.Name]
		if !isListed {
			i = len(rows)
			rows = append(rows, holdRow{Status: part})
		}
		if isOnPerson[part.Name] {
			places[part.Name] = i
			rows[i].PersonIn = storekit.Union(rows[i].PersonIn, part.Store)
			slices.Sort(rows[i].PersonIn)
		}
	}
	return rows, err
}
