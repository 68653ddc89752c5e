package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// ApplyRequest says what to apply.
type ApplyRequest struct {
	// Command names the run in the audit log.
	Command string
	// Facts go into the run's audit record.
	Facts  map[string]string
	Stores []policy.Store
	AdHoc  bool
	// Saved, if set, is the most that the run may do. Otherwise the stores are planned now.
	Saved *Plan
	// OverLimit lets a saved plan past its limits.
	OverLimit bool
	// Confirm, if set, sees the plan before anything changes. Its error ends the run.
	Confirm func(*Plan) error
	// OnDone, if set, sees each batch's items that were seen to be done.
	OnDone func(stage string, done retention.Batch)
	// Yield ends the run with a state.LeaseError, and no record, where another has a store's lease. Otherwise that store fails.
	Yield bool
	// Unattended is for a run that nobody has seen the plan of. If its policy has changed so as to delete more, it waits for approval.
	Unattended bool
	// OnRecord gives the run records of its own even if it only repeats the one before it.
	OnRecord bool
	// Obstacles say, by the names of stores, why nothing may be deleted there. What saves data goes on.
	Obstacles map[string]error

	onlyCopies bool
}

// applying is one run of apply.
type applying struct {
	*Engine
	ApplyRequest
	id     string
	leases *session.Leases
	plan   *Plan
	// since is the size of the audit log before the run's first record.
	since int64
	// lostHold stops deletion in every store.
	lostHold error
}

// spreads is false for one job on a store that the workers' policy need not have.
func (a *applying) spreads() bool { return a.Workers != nil && !a.AdHoc && a.OnDone == nil }

func (a *applying) planRequest() PlanRequest {
	request := PlanRequest{Stores: a.Stores, onlyCopies: a.onlyCopies, toApply: true}
	if a.spreads() && !a.onlyCopies { // looking for new messages is cheap, and is done every few seconds
		request.spreadUnder = a.leases
	}
	return request
}

// Apply carries out a plan. It returns a report whenever the run began, even with an error.
func (e *Engine) Apply(ctx context.Context, request ApplyRequest) (report *Report, err error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	a := &applying{Engine: e, ApplyRequest: request, id: e.NewID(), plan: request.Saved}
	a.leases, err = e.NewLeases(ctx, a.id)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, a.leases.Close(ctx)) }()

	// A store's identity is only known once it is open, and a rival may have locked its file.
	// So there are two leases: one on its location now, and one on its identity later.
	refused := map[string]error{}
	for _, store := range request.Stores {
		refused[store.Name] = a.leases.Acquire(ctx, session.LocationLease(store))
		if a.Yield && refused[store.Name] != nil {
			return nil, refused[store.Name]
		}
	}
	if a.Saved != nil {
		err = a.admit(ctx, refused)
	} else {
		a.plan, err = e.plan(ctx, a.planRequest(), refused)
		if err != nil {
			return nil, err
		}
		defer a.plan.Close()
		err = errors.Join(a.reviewChanges(ctx), a.plan.seal())
	}
	if err != nil {
		return nil, err
	}
	if err := a.leaseEarly(ctx); err != nil {
		return nil, err
	}
	lost, err := e.LostHolds(ctx, a.plan.identities(), a.AdHoc)
	if err != nil {
		return nil, err
	}
	if lost != "" {
		a.lostHold = errors.New("stopped: " + lost + "; bring that store back, or place a new hold where the data is now and release this one")
	}
	if a.Confirm != nil {
		if err := a.Confirm(a.plan); err != nil {
			return nil, err
		}
	}
	return a.run(ctx)
}

// begin leaves the run's first record to its second, unless the run cannot be a repeat.
func (a *applying) begin(ctx context.Context) (*session.RunLog, error) {
	facts := map[string]string{"command": a.Command, "plan": a.plan.ID}
	maps.Copy(facts, a.Facts)
	var repeatable []policy.Store
	if a.Command == audit.ApplyCommand || a.Command == CopyCommand {
		repeatable = a.Stores
	}
	a.Engine = new(*a.Engine)
	log, err := a.BeginRun(ctx, audit.Record{Type: audit.Run, Run: a.id, Facts: facts}, repeatable)
	if err != nil {
		return nil, err
	}
	a.since = log.Since
	// Workers write their records by themselves.
	workersRecord := a.spreads() && slices.ContainsFunc(a.plan.Report().Rules, func(r *RuleReport) bool { return r.Due.Items > 0 })
	if repeatable == nil || a.OnRecord || a.Saved != nil || workersRecord {
		err = log.Open(ctx)
	}
	return log, err
}

func (a *applying) run(ctx context.Context) (*Report, error) {
	log, err := a.begin(ctx)
	if err != nil {
		return nil, err
	}
	report := a.plan.Report()
	report.Run = a.id
	for _, rule := range report.Rules {
		rule.Outcome = &retention.Outcome{}
	}
	a.sideBySide(a.plan.Stores, func(i int) {
		store := a.plan.Stores[i]
		if store.Report.Status != OK {
			return
		}
		err := session.Interrupted(ctx)
		if err == nil {
			err = a.WithStore(ctx, a.Stores[i], session.ReadWrite, store.Report, func(s *StoreRun) error { return a.applyStore(ctx, s, store) })
		}
		if err != nil {
			a.failStore(store.Report, err)
		}
	})
	report.Totals = TotalsOf(report.Rules)
	statuses := map[string]string{}
	limited := false
	for _, store := range a.plan.Stores {
		limited = limited || len(store.Report.OverLimit) > 0 && !a.OverLimit
		store.Report.conclude()
		statuses[store.Report.Name] = string(store.Report.Status)
	}
	ctx = context.WithoutCancel(ctx)
	err = log.End(ctx, statuses)
	if limited && a.Saved == nil {
		var unsaved error
		report.SavedPlan, unsaved = a.saveForApproval(ctx, a.plan)
		err = errors.Join(err, unsaved)
	}
	return report, errors.Join(err, a.ExpireItemLists(ctx), audit.Pack(ctx, a.State))
}
