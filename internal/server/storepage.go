package server

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// chartDays is how many days the chart of freed bytes shows.
	chartDays = 30
	// shownRuns is how many runs a store's screen lists, and listedRuns how many the list of runs does.
	shownRuns  = 10
	listedRuns = 100
)

type overview struct {
	Concerns    []concern
	Stores      []storeStatus
	Obligations []obligationRow
	Met         int
	Storage     storage
	Holds       int
	Requests    int
	Chart       chart
}

type chart struct {
	Columns     []column
	First, Last time.Time
	Top, Sum    int64
}

type column struct {
	freedDay
	X int
}

func chartOf(freed []freedDay) chart {
	days := freed[len(freed)-chartDays:]
	drawn := chart{First: days[0].Day, Last: days[chartDays-1].Day}
	for i, day := range days {
		drawn.Columns = append(drawn.Columns, column{day, i * 10})
		drawn.Top = max(drawn.Top, day.Bytes)
		drawn.Sum += day.Bytes
	}
	return drawn
}

func (s *Server) overviewScreen(ctx context.Context, _ *noInput) (overview, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return overview{}, err
	}
	open, err := erasure.List(ctx, &s.engineFor(v).Env, false)
	if err != nil {
		return overview{}, err
	}
	holds, err := s.holdsScreen(ctx, nil)
	if err != nil {
		return overview{}, err
	}
	o := overview{
		Concerns: v.concerns(open), Stores: v.status().Stores, Obligations: v.obligationRows(), Storage: v.storage(),
		Holds: len(holds.InForce), Requests: len(open),
	}
	o.Met = len(storekit.Filter(o.Obligations, func(row obligationRow) bool { return row.Verdict == obligation.Met }))
	o.Chart = chartOf(o.Storage.Freed)
	return o, nil
}

type storeList struct {
	Stores  []storeStatus
	Storage storage
}

func (s *Server) storesScreen(ctx context.Context, _ *noInput) (storeList, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return storeList{}, err
	}
	return storeList{v.status().Stores, v.storage()}, nil
}

type storeDetails struct {
	storeStatus
	Concerns    []concern
	Plan        *planSummary
	Runs        []run
	Obligations []obligationRow
	// Storage has only this store's forecast and tables.
	Storage storage
}

func (s *Server) storeScreen(ctx context.Context, in *byName) (storeDetails, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return storeDetails{}, err
	}
	store, found := v.policy.Store(in.Name)
	if !found {
		return storeDetails{}, refuse(http.StatusNotFound, "the policy has no store named %q", in.Name)
	}
	details := storeDetails{storeStatus: v.statusOf(store), Runs: v.lastRuns(runQuery{Store: store.Name, Limit: shownRuns})}
	details.Concerns = storekit.Filter(v.storeConcerns(details.storeStatus), func(c concern) bool { return c.Subject == "store" })
	plan := v.waitingIn(store.Name)
	if plan != nil {
		details.Plan = &shownTo(ctx, []planSummary{*plan})[0]
	}
	details.Obligations = storekit.Filter(v.obligationRows(), func(row obligationRow) bool { return slices.Contains(row.Stores, store.Name) })
	details.Storage.addStore(v, store.Name)
	return details, nil
}

func (s *Server) runsScreen(ctx context.Context, query *struct {
	Store string `query:"store"`
}) (runList, error) {
	return s.listRuns(ctx, &runQuery{Store: query.Store, Limit: listedRuns})
}

type runDetails struct {
	run
	// Reports are known only of a store's last run, and only if the scheduler made it.
	Reports []storeReport
}

type storeReport struct {
	*engine.StoreReport
	Rules []*engine.RuleReport
}

func (s *Server) runScreen(ctx context.Context, in *byName) (runDetails, error) {
	v, err := s.readView(ctx)
	if err != nil {
		return runDetails{}, err
	}
	found, err := s.runWithID(ctx, v, in.Name)
	details := runDetails{run: found}
	for _, store := range found.touched {
		last, _ := lastRuns.get(v, store)
		if last.Report != nil && last.Report.Run == found.ID {
			kept := storekit.Filter(last.Report.Rules, func(r *engine.RuleReport) bool { return r.Held.Items+r.Blocked.Items > 0 })
			details.Reports = append(details.Reports, storeReport{last.Report.Stores[0], kept})
		}
	}
	return details, err
}

// Touched lists the stores that the run is known to work on.
func (r run) Touched() []string { return r.touched }

// Status is the worst of its stores'.
func (r run) Status() string {
	switch {
	case r.GoingOn:
		return "running"
	case r.Ended.IsZero():
		return "unfinished"
	}
	worst := engine.OK
	for _, status := range r.Stores {
		if status != string(engine.OK) && worst != engine.Failed {
			worst = engine.Status(status)
		}
	}
	return string(worst)
}

func storeNames(p *policy.Policy) []string {
	return storekit.Map(p.Stores, func(store policy.Store) string { return store.Name })
}

// IsRunQueued reports whether a run has been asked for, other than the one that is going on.
func (s storeStatus) IsRunQueued() bool {
	return s.Running != nil && s.Requested != nil && s.Requested.ID != s.Running.ID
}

// Warnings are those of the last run. They are not known of a run by hand.
func (s storeStatus) Warnings() retention.Notes {
	if s.Report == nil || s.Report.Run != s.RunID {
		return nil
	}
	return storekit.Filter(s.Report.Stores[0].Notes, func(note retention.Note) bool { return note.Level == retention.Warning })
}
