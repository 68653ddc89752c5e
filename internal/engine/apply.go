package engine

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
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

	onlyCopies bool
}

// applying is one run of apply.
type applying struct {
	*Engine
	ApplyRequest
	id     string
	leases *Leases
	plan   *Plan
	// since is the run's first audit record.
	since int64
}

// spreads is false for one job on a store that the workers' policy need not have.
func (a *applying) spreads() bool { return a.Workers != nil && !a.AdHoc && a.OnDone == nil }

func (a *applying) planRequest() PlanRequest {
	request := PlanRequest{Stores: a.Stores, onlyCopies: a.onlyCopies}
	if a.spreads() && !a.onlyCopies { // looking for new messages is cheap, and is done every few seconds
		request.spreadUnder = a.leases
	}
	return request
}

// Apply carries out a plan. It returns a report whenever the run began, even with an error.
func (e *Engine) Apply(ctx context.Context, request ApplyRequest) (report *Report, err error) {
	if err := e.openLog(ctx); err != nil {
		return nil, err
	}
	a := &applying{Engine: e, ApplyRequest: request, id: e.newID(), plan: request.Saved}
	if a.leases, err = e.NewLeases(ctx, a.id); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, a.leases.Close(ctx)) }()

	// A store's identity is only known once it is open, and a rival may have locked its file.
	// So there are two leases: one on its location now, and one on its identity later.
	refused := map[string]error{}
	for _, store := range request.Stores {
		refused[store.Name] = a.leases.Acquire(ctx, "at "+store.Config.Location())
		if a.Yield && refused[store.Name] != nil {
			return nil, refused[store.Name]
		}
	}
	if a.Saved != nil {
		err = a.admit(ctx, refused)
	} else if a.plan, err = e.plan(ctx, a.planRequest(), refused); err == nil {
		defer a.plan.Close()
	}
	if err != nil {
		return nil, err
	}
	if err := a.yield(ctx); err != nil {
		return nil, err
	}
	lost, err := e.lostHolds(ctx, a.plan.identities(), a.AdHoc)
	if err != nil {
		return nil, err
	}
	for _, store := range a.plan.Stores {
		if lost != "" {
			store.Report.fail("stopped: " + lost)
		}
	}
	if a.Confirm != nil {
		if err := a.Confirm(a.plan); err != nil {
			return nil, err
		}
	}
	return a.run(ctx)
}

func (a *applying) run(ctx context.Context) (*Report, error) {
	facts := map[string]string{"command": a.Command, "plan": a.plan.ID}
	maps.Copy(facts, a.Facts)
	err := a.State.Write(ctx, func(tx state.Tx) (err error) {
		a.since, err = a.append(ctx, tx, audit.Record{Type: audit.Run, Run: a.id, Facts: facts}, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	report := a.plan.Report()
	report.Run = a.id
	for _, rule := range report.Rules {
		rule.Outcome = &Outcome{}
	}
	a.sideBySide(a.plan.Stores, func(i int) {
		store := a.plan.Stores[i]
		if store.Report.Status != OK {
			return
		}
		err := interrupted(ctx)
		if err == nil {
			err = a.withSession(ctx, a.Stores[i], true, store.Report, func(s *session) error { return a.applyStore(ctx, s, store) })
		}
		if err != nil {
			a.failStore(store.Report, err)
		}
	})
	statuses, limited := map[string]string{}, false
	for _, store := range a.plan.Stores {
		limited = limited || len(store.Report.OverLimit) > 0 && !a.OverLimit
		store.Report.conclude()
		statuses[store.Report.Name] = string(store.Report.Status)
	}
	ctx = context.WithoutCancel(ctx)
	err = a.record(ctx, audit.Record{Type: audit.Result, Run: a.id, Facts: statuses})
	if limited && a.Saved == nil {
		var unsaved error
		report.SavedPlan, unsaved = a.saveForApproval(ctx, a.plan)
		err = errors.Join(err, unsaved)
	}
	return report, errors.Join(err, a.expireItemLists(ctx))
}

func (a *applying) applyStore(ctx context.Context, s *session, plan *storePlan) error {
	if err := errors.Join(s.checkSkew(), s.matches(plan)); err != nil {
		return err
	}
	if err := a.leases.Acquire(ctx, s.identity); err != nil {
		return err
	}
	s.workUnder(a.leases.holder.Claim(s.identity))
	// Ages count from the plan's instant, but never from one that has not come yet.
	if s.run.ID = a.id; plan.Report.Now.Before(s.run.Now) {
		s.run.Now = plan.Report.Now
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	if err := s.syncHolds(ctx); err != nil {
		return err
	}
	if err := a.applyStages(ctx, s, plan, rescuing, canRescue); err != nil {
		return err
	}
	if err := errors.Join(a.followRename(ctx, s), s.claimSegments(ctx), s.probeArchives(ctx)); err != nil {
		return err
	}
	if plan.Report.OverLimit = s.overLimit(plan); len(plan.Report.OverLimit) > 0 {
		if !a.OverLimit {
			// The server goes on expiring data while a plan waits for approval, so copying goes on too.
			plan.Report.Status = Limited
			return a.applyStages(ctx, s, plan, ordinary, onlyCopies)
		}
		err := a.record(ctx, audit.Record{
			Type: audit.Approval, Run: a.id, Store: s.config.Name, Identity: s.identity,
			Facts: map[string]string{"plan": a.plan.ID, "flag": "--unsafe-over-limit", "over_limit": strings.Join(plan.Report.OverLimit, "; ")},
		})
		if err != nil {
			return err
		}
	}
	if err := a.applyStages(ctx, s, plan, ordinary, func(retention.StageInfo) bool { return true }); err != nil {
		return err
	}
	return s.forgetRestored(ctx, plan)
}

func (a *applying) applyStages(ctx context.Context, s *session, plan *storePlan, now pass, chosen func(retention.StageInfo) bool) error {
	for _, stage := range s.stages() {
		info := stage.Info()
		at, planned := plan.Stages[info.Name]
		if !planned || !chosen(info) {
			continue
		}
		var err error
		if batches := now.of(info, a.plan.spool.batches(at)); a.spreads() {
			err = a.applyOnWorkers(ctx, s, plan, info, batches)
		} else {
			run := &stageRun{session: s, stage: stage, info: info, plan: plan, onDone: a.OnDone}
			err = run.apply(ctx, batches)
			run.reportFailure()
		}
		if err != nil {
			return stageError(info, err)
		}
	}
	return nil
}

// followRename keeps `hold list` and the search for lost holds pointing at a renamed store.
func (a *applying) followRename(ctx context.Context, s *session) error {
	if a.AdHoc || len(s.holds) == 0 {
		return nil
	}
	return a.State.Write(ctx, func(tx state.Tx) error { return tx.RenameHeldStore(ctx, s.identity, s.config.Name) })
}
