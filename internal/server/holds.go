package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// newHold has the flags of `keeptil hold add`.
type newHold struct {
	Name   string          `json:"name"`
	Store  string          `json:"store"`
	Reason string          `json:"reason"`
	Match  *retention.Glob `json:"match,omitempty"`
	From   string          `json:"from,omitempty"`
	To     string          `json:"to,omitempty"`
	Owner  string          `json:"owner,omitempty"`
}

func checkReason(reason string) error {
	if strings.TrimSpace(reason) == "" {
		return retention.Usagef("a reason is required")
	}
	return nil
}

func (in newHold) hold(owner string) (hold retention.Hold, err error) {
	hold = retention.Hold{Name: in.Name, Reason: in.Reason, Owner: cmp.Or(strings.TrimSpace(in.Owner), owner), Match: *cmp.Or(in.Match, new(retention.Everything()))}
	if in.From != "" {
		hold.From, err = retention.ParseTime(in.From)
	}
	if in.To != "" && err == nil {
		hold.To, err = retention.ParseTime(in.To)
		if _, notDate := time.Parse(time.DateOnly, strings.TrimSpace(in.To)); notDate == nil { // a date alone includes that whole day
			hold.To = hold.To.Add(retention.Day - time.Nanosecond)
		}
	}
	if err != nil {
		return hold, retention.UsageError{Err: err}
	} else if !hold.To.IsZero() && hold.To.Before(hold.From) {
		return hold, retention.Usagef("to is before from, so the hold would cover nothing")
	}
	return hold, cmp.Or(legalhold.CheckName(in.Name), checkReason(in.Reason))
}

func (s *Server) addHold(c call, in newHold) (*legalhold.Report, error) {
	defer s.nudge()
	e := s.engine()
	e.Actor = c.actor()
	hold, err := in.hold(c.token.Name)
	if err != nil {
		return nil, err
	}
	stores, err := e.Policy.Select(in.Store)
	if err != nil {
		return nil, err
	}
	report, err := legalhold.Add(c.Context(), &e.Env, stores[0], hold)
	if report != nil && err != nil {
		return nil, refuse(http.StatusConflict, "%w", err)
	} else if _, usage := errors.AsType[retention.UsageError](err); err != nil && !usage {
		return nil, refuse(http.StatusBadGateway, "the hold was not placed: %w", err)
	}
	return report, err
}

// holdsJob tells a store of the holds that were placed while it was down. Its next run may be a day away,
// and its server expires held data until then. A hold that is just being placed is left to whoever places it.
func (s *Server) holdsJob(store policy.Store) job {
	return job{"serve holds " + store.Name, func(v *view) work {
		left := slices.ContainsFunc(v.unresolved[store.Name], func(h state.Hold) bool { return v.now.Sub(h.PlacedAt) >= pauseAfterError })
		if !left {
			return nil
		}
		return func(ctx context.Context) error { return s.engineFor(v).ResolveHolds(ctx, store) }
	}}
}

// release has the name in the body, since a path cannot carry every name.
type release struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

func (s *Server) releaseHold(c call, in release) (*legalhold.Report, error) {
	defer s.nudge()
	if err := checkReason(in.Reason); err != nil {
		return nil, err
	}
	e := s.engine()
	e.Actor = c.actor()
	return legalhold.Release(c.Context(), &e.Env, in.Name, in.Reason)
}
