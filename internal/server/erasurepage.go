package server

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/storekit"
)

// The page has only so many requests of each sort. The API has them all.
const (
	shownOpen  = 100
	shownEnded = 50
)

// requestList is the page's list of requests, with the nearest deadline first.
type requestList struct {
	Requests []erasureStatus
	Unlisted int
	// Identifiers are the policy's. The form has a field for each.
	Identifiers []string
}

func (s *Server) requestsScreen(ctx context.Context, _ *noInput) (requestList, error) {
	list, err := s.listErasures(ctx, &erasureQuery{All: true})
	open := storekit.Filter(list.Requests, func(r erasureStatus) bool { return r.DaysLeft != nil })
	ended := storekit.Filter(list.Requests, func(r erasureStatus) bool { return r.DaysLeft == nil })
	shown := slices.Concat(open[:min(len(open), shownOpen)], ended[:min(len(ended), shownEnded)])
	return requestList{Requests: shown, Unlisted: len(list.Requests) - len(shown), Identifiers: s.current.Load().Identifiers()}, err
}

func (s *Server) requestScreen(ctx context.Context, in *byName) (erasureStatus, error) {
	return s.getErasure(ctx, &byID{ID: in.Name})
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
