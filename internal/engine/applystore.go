package engine

import (
	"context"
	"errors"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/state"
)

// applyStore saves what it can in any case, and deletes only if nothing at all is against that.
func (a *applying) applyStore(ctx context.Context, s *session, plan *storePlan) error {
	if err := errors.Join(s.checkSkew(), s.matches(plan)); err != nil {
		return err
	}
	if err := a.leases.Acquire(ctx, s.identity); err != nil {
		return err
	}
	s.workUnder(a.leases.holder.Claim(s.identity))
	s.run.ID = a.id
	// Ages count from the plan's instant, but never from one that has not come yet.
	if plan.Report.Now.Before(s.run.Now) {
		s.run.Now = plan.Report.Now
	}

	obstacle := errors.Join(plan.unscanned, a.catchUp(ctx, s))
	obstacle = errors.Join(obstacle, a.applyStages(ctx, s, plan, rescuing))
	if obstacle == nil {
		obstacle = errors.Join(a.followRename(ctx, s), s.claimSegments(ctx), s.probeArchives(ctx))
	}
	if obstacle == nil {
		obstacle = a.checkApproval(ctx, s, plan)
	}
	if endsSaving(obstacle) {
		return obstacle
	}
	if obstacle != nil || plan.Report.Status == Limited {
		return errors.Join(obstacle, a.applyStages(ctx, s, plan, copying))
	}
	if err := a.applyStages(ctx, s, plan, ordinary); err != nil || a.onlyCopies || a.AdHoc {
		return err
	}
	return s.forgetRestored(ctx, plan)
}

// catchUp does what has been waiting for the store: new holds, a dead run's batches, and releases.
func (a *applying) catchUp(ctx context.Context, s *session) error {
	doubt := errors.Join(a.lostHold, s.resolveHolds(ctx))
	if doubt == nil {
		doubt = errors.Join(s.checkResolved(), s.checkMarkers(ctx))
	}
	if doubt != nil && a.onlyCopies {
		return s.enforceHolds(ctx) // the doubt is about deleting, and is no failure of a run that only archives
	}
	if doubt != nil {
		// Finishing a batch or lifting a hold could take what the doubtful hold covers. Enforcing one cannot.
		return errors.Join(doubt, s.enforceHolds(ctx))
	}
	if err := s.settle(ctx); err != nil {
		return errors.Join(err, s.enforceHolds(ctx))
	}
	return errors.Join(s.enforceHolds(ctx), s.liftReleased(ctx))
}

// checkApproval marks the store as Limited if its plan must wait for someone, and records an approval that lets it through.
func (a *applying) checkApproval(ctx context.Context, s *session, plan *storePlan) error {
	plan.Report.OverLimit = s.overLimit(plan)
	// To apply a plan by hand is to approve its policy, so there the change only goes on the record.
	if plan.Report.PolicyChange != "" && (a.Unattended || a.OverLimit) {
		plan.Report.OverLimit = append(plan.Report.OverLimit, plan.Report.PolicyChange)
	}
	if len(plan.Report.OverLimit) == 0 {
		return a.advanceBaseline(ctx, s, plan)
	}
	if !a.OverLimit {
		plan.Report.Status = Limited
		return nil
	}
	err := a.record(ctx, audit.Record{
		Type: audit.Approval, Run: a.id, Store: s.config.Name, Identity: s.identity,
		Facts: map[string]string{"plan": a.plan.ID, "flag": "--unsafe-over-limit", "over_limit": strings.Join(plan.Report.OverLimit, "; ")},
	})
	if err != nil {
		return err
	}
	return a.advanceBaseline(ctx, s, plan)
}

func (a *applying) applyStages(ctx context.Context, s *session, plan *storePlan, now pass) error {
	var failures error
	for _, stage := range s.stages() {
		info := stage.Info()
		at, planned := plan.Stages[info.Name]
		if !planned || !now.visits(info) {
			continue
		}
		var err error
		batches := now.of(info, a.plan.spool.batches(at))
		if a.spreads() {
			err = a.applyOnWorkers(ctx, s, plan, info, batches)
		} else {
			run := &stageRun{session: s, stage: stage, info: info, plan: plan, onDone: a.OnDone}
			err = run.apply(ctx, batches)
			run.reportFailure()
		}
		if err == nil {
			continue
		}
		failures = errors.Join(failures, stageError(info, err))
		if endsSaving(err) {
			break
		}
		if now == ordinary {
			now = copying
		}
	}
	return failures
}

// followRename keeps `hold list` and the search for lost holds pointing at a renamed store.
func (a *applying) followRename(ctx context.Context, s *session) error {
	if a.AdHoc || len(s.holds) == 0 {
		return nil
	}
	return a.State.Write(ctx, func(tx state.Tx) error { return tx.RenameHeldStore(ctx, s.identity, s.config.Name) })
}
