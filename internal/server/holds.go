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

type holdQuery struct {
	All bool `query:"all" doc:"Released holds too"`
}

type holdList struct {
	Holds []state.Hold `json:"holds"`
}

func (s *Server) listHolds(ctx context.Context, query *holdQuery) (holdList, error) {
	list := holdList{Holds: []state.Hold{}}
	holds, err := s.engine().Holds(ctx)
	for _, hold := range holds {
		if query.All || hold.Active() {
			list.Holds = append(list.Holds, hold)
		}
	}
	return list, err
}

// newHold has the flags of `keeptil hold add`.
type newHold struct {
	_      struct{}           `additionalProperties:"false"`
	Name   string             `json:"name"`
	Store  string             `json:"store"`
	Reason string             `json:"reason"`
	Match  *retention.Pattern `json:"match,omitempty"`
	From   string             `json:"from,omitempty"`
	To     string             `json:"to,omitempty"`
	Owner  string             `json:"owner,omitempty"`
}

func checkReason(reason string) error {
	if strings.TrimSpace(reason) == "" {
		return retention.Usagef("a reason is required")
	}
	return nil
}

func (in newHold) hold(owner string) (hold retention.Hold, err error) {
	hold = retention.Hold{Name: in.Name, Reason: in.Reason, Owner: cmp.Or(strings.TrimSpace(in.Owner), owner), Match: *cmp.Or(in.Match, new(retention.WholeStore()))}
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

func (s *Server) addHold(ctx context.Context, posted *body[newHold]) (*legalhold.Report, error) {
	in := posted.Body
	defer s.wakeScheduler()
	e := s.engine()
	e.Actor = actorOf(ctx)
	hold, err := in.hold(callerOf(ctx))
	if err != nil {
		return nil, err
	}
	stores, err := e.Policy.Select(in.Store)
	if err != nil {
		return nil, err
	}
	report, err := legalhold.Add(ctx, &e.Env, stores[0], hold)
	if report != nil && err != nil {
		return nil, refuse(http.StatusConflict, "%v", err)
	}
	if _, usage := errors.AsType[retention.UsageError](err); err != nil && !usage {
		return nil, refuse(http.StatusBadGateway, "the hold was not placed: %v", err)
	}
	return report, err
}

// holdsJob tells a store of the holds that were placed while it was down. It cannot wait for the next run, since the
// store's server goes on expiring held data until then. It skips a very new hold, which is still being placed.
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
	_      struct{} `additionalProperties:"false"`
	Name   string   `json:"name"`
	Reason string   `json:"reason"`
}

func (s *Server) releaseHold(ctx context.Context, posted *body[release]) (*legalhold.Report, error) {
	in := posted.Body
	defer s.wakeScheduler()
	if err := checkReason(in.Reason); err != nil {
		return nil, err
	}
	e := s.engine()
	e.Actor = actorOf(ctx)
	return legalhold.Release(ctx, &e.Env, in.Name, in.Reason)
}
