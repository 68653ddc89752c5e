package jobs

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// A stage is cut into about wantedShares, and into more where those would be over maxShareItems.
const (
	wantedShares  = 32
	maxShareItems = 200_000
)

// Apply implements engine.Workers.
func (w Workers) Apply(ctx context.Context, s *engine.StoreRun, leases *session.Leases, work engine.StageWork) error {
	stage := work.Info
	due := work.Plan.DueIn(stage.Name)
	s.ShowProgress(session.Progress{Store: s.Config.Name, Stage: stage.Name + " on workers", Total: due})

	spread := spreadOfStage(s, stage.Name)
	cut := cutter{size: min(due/wantedShares, maxShareItems)}
	if spread != nil && !stage.Ordered {
		cut.sharing = spread.Sharing(stage.Name)
		cut.prepares = spread.Prepare != nil
	}
	waits := func(rule string) bool {
		return cut.sharing != retention.Unshared && spread.Waits != nil && spread.Waits(stage.Name, rule)
	}
	done, err := w.applyRules(ctx, s, leases, work, cut, func(rule string) bool { return !waits(rule) })
	if err == nil && slices.ContainsFunc(stage.Rules, func(rule retention.Rule) bool { return waits(rule.Name) }) {
		var later retention.Tally
		later, err = w.applyRules(ctx, s, leases, work, cutter{}, waits)
		done.Add(later)
	}

	if spread == nil || spread.Finish == nil || ctx.Err() != nil {
		return cmp.Or(err, session.Interrupted(ctx))
	}
	if _, noWorkers := errors.AsType[workersError](err); noWorkers {
		return err
	}
	finishErr := w.withJob(ctx, s, leases, func(j *job) error {
		_, err := j.applyStage(ctx, work, stage.Name+" finish", []assignment{{Verb: finish, Done: done}})
		return err
	})
	return errors.Join(err, finishErr)
}

// applyRules gives out one job, for the batches of some of a stage's rules.
func (w Workers) applyRules(ctx context.Context, s *engine.StoreRun, leases *session.Leases, work engine.StageWork, cut cutter, isChosen func(rule string) bool) (done retention.Tally, err error) {
	batches := func(yield func(retention.Batch, error) bool) {
		for batch, err := range work.Batches {
			if (err != nil || isChosen(batch.Rule)) && !yield(batch, err) {
				return
			}
		}
	}
	err = w.withJob(ctx, s, leases, func(j *job) error {
		assignments, err := cut.assign(ctx, j, batches)
		if err != nil {
			return err
		}
		results, err := j.applyStage(ctx, work, work.Info.Name, assignments)
		for _, r := range results {
			for _, rule := range r.Rules {
				done.Add(rule.Done)
			}
		}
		return errors.Join(err, s.Run.Memos.Save(context.WithoutCancel(ctx), cut.passedWatermarks(results)))
	})
	return done, err
}

// applyStage has the workers do some of a stage's assignments, and adds their counts to the plan's.
func (j *job) applyStage(ctx context.Context, work engine.StageWork, title string, assignments []assignment) ([]taskResult, error) {
	j.spec.Stage = work.Info.Name
	j.spec.Since = work.Since
	j.spec.Assignments = assignments
	results, err := j.carryOut(ctx, title)
	j.gather(work.Plan, results)
	return results, err
}
