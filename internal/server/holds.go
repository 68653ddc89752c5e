package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

type holdQuery struct {
	Name   string `query:"name" doc:"Only the parts of the hold with this name"`
	All    bool   `query:"all" doc:"Released holds too"`
	Counts bool   `query:"counts" doc:"Ask the stores and archives what each hold keeps now"`
}

type holdList struct {
	Holds []legalhold.Status `json:"holds"`
	Notes retention.Notes    `json:"notes,omitempty"`
}

func (s *Server) listHolds(ctx context.Context, query *holdQuery) (holdList, error) {
	e := s.engine()
	rows, err := e.Holds(ctx)
	if err != nil {
		return holdList{}, err
	}
	isOnPerson := holdsOnPeople(rows)
	rows = slices.DeleteFunc(rows, func(h state.Hold) bool { return !query.All && !h.Active() || query.Name != "" && h.Name != query.Name })
	list := holdList{Holds: legalhold.Uncounted(rows)}
	if query.Counts {
		isHeld := func(store policy.Store) bool {
			return slices.ContainsFunc(rows, func(h state.Hold) bool { return h.Kind == store.Kind })
		}
		err := s.whileReading(ctx, storekit.Filter(e.Policy.Stores, isHeld), func() error {
			list.Holds, list.Notes = legalhold.Count(ctx, &e.Env, rows)
			return nil
		})
		if err != nil {
			return holdList{}, err
		}
	}
	list.Holds = append([]legalhold.Status{}, list.Holds...) // an empty list is [], and not null
	if canWrite(ctx) {
		return list, nil
	}
	for i, hold := range list.Holds {
		if isOnPerson[hold.Name] {
			list.Holds[i].Match = hiddenPattern
			list.Holds[i].Pins = nil
		}
	}
	if len(list.Notes) == 0 {
		return list, nil
	}
	named, err := s.loadNamed(ctx)
	if err != nil {
		return holdList{}, err
	}
	for i, note := range list.Notes {
		list.Notes[i].Text = named.Redact(note.Text)
	}
	return list, nil
}

// newHold has the flags of `keeptil hold add`.
type newHold struct {
	_      struct{} `additionalProperties:"false"`
	Name   string   `json:"name"`
	Store  string   `json:"store,omitempty"`
	Who    person   `json:"who,omitempty" doc:"A person to hold in every store, in place of store and match"`
	Reason string   `json:"reason"`
	Match  *string  `json:"match,omitempty"`
	From   string   `json:"from,omitempty"`
	To     string   `json:"to,omitempty"`
	Owner  string   `json:"owner,omitempty"`
}

func checkReason(reason string) error {
	if strings.TrimSpace(reason) == "" {
		return retention.Usagef("a reason is required")
	}
	return nil
}

func (in newHold) hold(owner string) (hold retention.Hold, err error) {
	hold = retention.Hold{Name: in.Name, Reason: in.Reason, Owner: cmp.Or(strings.TrimSpace(in.Owner), owner), Match: retention.WholeStore()}
	if in.Match != nil {
		hold.Match, err = legalhold.ParseMatch(*in.Match)
	}
	if err == nil {
		hold.From, hold.To, err = parsePeriod(in.From, in.To)
	}
	if err != nil {
		return hold, retention.UsageError{Err: err}
	} else if !hold.To.IsZero() && hold.To.Before(hold.From) {
		return hold, retention.Usagef("to is before from, so the hold would cover nothing")
	}
	return hold, cmp.Or(legalhold.CheckName(in.Name), checkReason(in.Reason))
}

func (in newHold) place(ctx context.Context, e *session.Env, hold retention.Hold) (*legalhold.Report, error) {
	if in.Who == nil {
		stores, err := e.Policy.Select(strings.TrimSpace(in.Store))
		if err != nil {
			return nil, err
		}
		return legalhold.Add(ctx, e, stores[0], hold)
	}
	values := in.Who.values()
	if in.Store != "" || in.Match != nil || len(values) == 0 {
		return nil, retention.Usagef("a hold on a person is in every store, so it takes at least one identifier in who, and neither store nor match")
	}
	folding := retention.NewPeople(e.Policy.Erasure.IgnoreCase)
	for i, who := range values {
		checked, err := people.CheckWho(e.Policy, who)
		if err != nil {
			return nil, err
		}
		values[i] = folding.Fold(checked)
	}
	return legalhold.AddPerson(ctx, e, hold, values)
}

func (s *Server) addHold(ctx context.Context, posted *body[newHold]) (*legalhold.Report, error) {
	in := posted.Body
	defer s.wakeScheduler()
	e := s.engineOf(ctx)
	hold, err := in.hold(callerOf(ctx))
	if err != nil {
		return nil, err
	}
	report, err := in.place(ctx, &e.Env, hold)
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
	return job{name: "serve holds " + store.Name, writes: s.lockOn(store), next: func(v *view) work {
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
	// Store and Match are pointers so that an empty one is refused, and does not release the whole hold.
	Store *string  `json:"store,omitempty"`
	Match *string  `json:"match,omitempty"`
	IDs   []string `json:"ids,omitempty" doc:"Release only the parts with these ids"`
}

func (in release) request() (legalhold.Releasing, error) {
	request := legalhold.Releasing{Name: in.Name, Reason: in.Reason, IDs: in.IDs}
	if in.IDs != nil && len(in.IDs) == 0 {
		return request, retention.Usagef("ids is empty; leave it out to release all of the hold")
	}
	if in.Store != nil && strings.TrimSpace(*in.Store) == "" {
		return request, retention.Usagef("store is empty; leave it out to release the hold on every store")
	}
	if in.Store != nil {
		request.Store = *in.Store
	}
	if in.Match != nil {
		request.Matches = []string{*in.Match}
	}
	return request, checkReason(in.Reason)
}

func (s *Server) releaseHold(ctx context.Context, posted *body[release]) (*legalhold.Report, error) {
	defer s.wakeScheduler()
	request, err := posted.Body.request()
	if err != nil {
		return nil, err
	}
	return legalhold.Release(ctx, &s.engineOf(ctx).Env, request)
}
