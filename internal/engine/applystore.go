package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/session"
)

// applyStore saves what it can in any case, and deletes only if nothing at all is against that.
func (a *applying) applyStore(ctx context.Context, s *StoreRun, plan *StorePlan) error {
	if err := errors.Join(s.CheckSkew(), s.CheckUnchanged(plan)); err != nil {
		return err
	}
	if err := a.leases.Acquire(ctx, s.Identity); err != nil {
		return err
	}
	s.WorkUnder(a.leases.Claim(s.Identity))
	s.Run.ID = a.id
	// Ages count from the plan's instant, but never from one that has not come yet.
	if plan.Report.Now.Before(s.Run.Now) {
		s.Run.Now = plan.Report.Now
	}

	obstacle := errors.Join(plan.unscanned, a.Obstacles[s.Config.Name], s.RememberCoverage(ctx), a.catchUp(ctx, s))
	obstacle = errors.Join(obstacle, a.applyStages(ctx, s, plan, rescuing))
	if obstacle == nil {
		obstacle = errors.Join(a.followPolicy(ctx, s), s.ClaimSegments(ctx), s.ProbeArchives(ctx))
	}
	if obstacle == nil {
		obstacle = a.checkApproval(ctx, s, plan)
	}
	if session.EndsSaving(obstacle) {
		return obstacle
	}
	if obstacle != nil || plan.Report.Status == Limited {
		return errors.Join(obstacle, a.applyStages(ctx, s, plan, copying))
	}
	if err := a.applyStages(ctx, s, plan, ordinary); err != nil || a.onlyCopies || a.AdHoc {
		return err
	}
	if !plan.isComplete() {
		return nil
	}
	return s.ForgetRestored(ctx)
}

// isComplete reports whether a run did all that was due, and left nothing that was held or blocked.
func (p *StorePlan) isComplete() bool {
	unfinished := func(rule *RuleReport) bool { return rule.Held.Items+rule.Blocked.Items+rule.Failed.Items > 0 }
	return p.Report.Status == OK && p.Report.Notes.Err() == nil && !slices.ContainsFunc(p.Rules, unfinished)
}

// catchUp does what has been waiting for the store: new holds, a dead run's batches, and releases.
func (a *applying) catchUp(ctx context.Context, s *StoreRun) error {
	doubt := errors.Join(a.lostHold, s.ResolveNewHolds(ctx))
	if doubt == nil {
		doubt = errors.Join(s.CheckResolved(), s.CheckMarkers(ctx))
	}
	if doubt != nil && a.onlyCopies {
		return s.EnforceHolds(ctx) // the doubt is about deleting, and is no failure of a run that only archives
	}
	if doubt != nil {
		// Finishing a batch or lifting a hold could take what the doubtful hold covers. Enforcing one cannot.
		return errors.Join(doubt, s.EnforceHolds(ctx))
	}
	if err := s.Settle(ctx); err != nil {
		return errors.Join(err, s.EnforceHolds(ctx))
	}
	return errors.Join(s.EnforceHolds(ctx), s.LiftReleased(ctx))
}

// checkApproval marks the store as Limited if its plan must wait for someone, and records an approval that lets it through.
func (a *applying) checkApproval(ctx context.Context, s *StoreRun, plan *StorePlan) error {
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
	err := a.Record(ctx, audit.Record{
		Type: audit.Approval, Run: a.id, Store: s.Config.Name, Identity: s.Identity,
		Facts: map[string]string{"plan": a.plan.ID, "flag": "--unsafe-over-limit", "over_limit": strings.Join(plan.Report.OverLimit, "; ")},
	})
	if err != nil {
		return err
	}
	return a.advanceBaseline(ctx, s, plan)
}

func (a *applying) applyStages(ctx context.Context, s *StoreRun, plan *StorePlan, now pass) error {
	var failures error
	for _, stage := range s.Stages() {
		info := stage.Info()
		at, planned := plan.Stages[info.Name]
		if !planned || !now.visits(info) {
			continue
		}
		work := StageWork{Plan: plan, Info: info, Batches: now.of(info, a.plan.spool.Batches(at)), Since: a.since, OnDone: a.OnDone}
		var err error
		if a.spreads() {
			err = a.Workers.Apply(ctx, s, a.leases, work)
		} else {
			_, err = s.ApplyStage(ctx, stage, work)
		}
		if err == nil {
			continue
		}
		failures = errors.Join(failures, StageError(info, err))
		if session.EndsSaving(err) {
			break
		}
		if now == ordinary {
			now = copying
		}
	}
	return failures
}

// followPolicy leaves out a verb, whose name and keys for a store are not the policy's.
func (a *applying) followPolicy(ctx context.Context, s *StoreRun) error {
	if a.AdHoc {
		return nil
	}
	return errors.Join(s.FollowRename(ctx), s.RememberPersonal(ctx))
}
