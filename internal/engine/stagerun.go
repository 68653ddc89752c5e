package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/stall"
)

// stageRun takes one stage's batches through check, intent, act, look and outcome.
type stageRun struct {
	*StoreRun
	stage  retention.Stage
	info   retention.StageInfo
	plan   *StorePlan
	onDone func(stage string, done retention.Batch)
	// applier is nil while the stage is not open.
	applier *retention.Applier
	group   *group

	// failure is the first batch's error that did not stop the stage.
	failure       error
	failuresInRow int
	// behind is set once something due was left undone. No watermark is saved after that, or the next scan would skip it.
	behind bool
}

// apply returns an error when the stage stopped early, which also stops the stages after it.
func (r *stageRun) apply(ctx context.Context, batches iter.Seq2[retention.Batch, error]) (err error) {
	progress := session.Progress{Store: r.Config.Name, Stage: r.info.Name, Total: r.plan.DueIn(r.info.Name)}
	r.ShowProgress(progress)
	if err := r.CheckLease(ctx); err != nil {
		return errors.Join(session.Interrupted(ctx), err)
	}
	fresh, err := r.isFresh(ctx, r.plan)
	if err != nil {
		return errors.Join(session.Interrupted(ctx), err)
	}
	if err := r.openApplier(ctx); err != nil {
		return errors.Join(session.Interrupted(ctx), err)
	}
	defer func() {
		ctx := context.WithoutCancel(ctx)
		// What was staged before Ctrl-C is the batch in hand. After an error it is dropped.
		err = errors.Join(err, r.endGroup(ctx, err == nil || errors.Is(err, session.ErrInterrupted)))
		err = errors.Join(err, r.closeApplier(ctx))
	}()
	var unsaved error
	failedScopes := map[[2]string]bool{}
	for batch, err := range batches {
		err = errors.Join(err, session.Interrupted(ctx))
		if err != nil {
			return err
		}
		if r.group != nil && r.group.name != batch.Group {
			if err := r.endGroup(context.WithoutCancel(ctx), true); err != nil {
				return err
			}
		}
		due := batch.Only(retention.Due)
		due.Fresh = fresh
		if unsaved != nil && !r.Rule(batch.Rule).Saves() {
			continue
		}
		scope := [2]string{batch.Rule, batch.Scope}
		if len(due.Items) > 0 && !failedScopes[scope] {
			err := r.applyPaced(ctx, due, func(piece retention.Batch) {
				progress.Done += piece.Tally().Items
				r.ShowProgress(progress)
			})
			if err != nil && (!r.Rule(batch.Rule).Saves() || session.EndsSaving(err) || r.applier == nil) {
				return err
			}
			// One stream's or node's fault is no reason to let the others' data expire.
			if err != nil {
				failedScopes[scope] = true
				unsaved = cmp.Or(unsaved, err)
				r.behind = true
			}
		}
		if !r.behind && r.group == nil {
			if err := r.Run.Memos.Save(context.WithoutCancel(ctx), batch.Watermarks); err != nil {
				return err
			}
		}
	}
	return unsaved
}

// ApplyStage applies a stage's batches in this process. behind says that something due was left undone.
// An error means that the stage stopped early. A failure that did not stop it is only in the plan's report.
func (s *StoreRun) ApplyStage(ctx context.Context, stage retention.Stage, work StageWork) (behind bool, err error) {
	r := &stageRun{StoreRun: s, stage: stage, info: work.Info, plan: work.Plan, onDone: work.OnDone}
	err = r.apply(ctx, work.Batches)
	if r.failure != nil {
		r.plan.Report.Fail(r.ErrorText(StageError(r.info, r.failure)))
	}
	return r.behind, err
}

func (r *stageRun) applyBatch(ctx context.Context, planned retention.Batch) error {
	rule, err := r.plan.rule(r.info.Name, planned.Rule)
	if err != nil {
		return err
	}
	declared := r.Rule(planned.Rule)
	if r.ArchivesDown[declared.Archive] || len(r.ArchivesDown) > 0 && !declared.Saves() {
		return fmt.Errorf("stopped, since the archive does not work (%s)", strings.Join(slices.Sorted(maps.Keys(r.ArchivesDown)), ", "))
	}
	if rule.Action == retention.Archive {
		return r.copyBatch(ctx, rule, planned)
	}
	in, err := r.checkAndIntend(ctx, rule, planned)
	if err != nil || in == nil {
		return err
	}
	// From here the batch is in hand: Ctrl-C waits until its outcome is recorded.
	ctx = context.WithoutCancel(ctx)
	acted, actErr := r.RunStep(ctx, in.batch, r.applier.Act)
	if actErr != nil {
		acted = in.batch // any of it may have happened
	}
	if r.applier.Commit != nil && planned.Group != "" {
		return errors.Join(actErr, r.stageInGroup(in, acted))
	}
	return r.conclude(ctx, in, acted, actErr)
}

// checkAndIntend returns the recorded intent, or none if nothing in the batch is due any more.
func (r *stageRun) checkAndIntend(ctx context.Context, rule *RuleReport, planned retention.Batch) (*intent, error) {
	for {
		checked, err := r.RunStep(ctx, planned, r.applier.Check)
		if err != nil {
			return nil, errors.Join(session.Interrupted(ctx), err)
		}
		r.markHeld(r.info, checked)
		due := checked.Only(retention.Due)
		kept := checked.Without(due)
		exported, err := r.export(ctx, due)
		if err != nil {
			rule.Failed.Add(due.Tally())
			return nil, errors.Join(session.Interrupted(ctx), err)
		}
		// What changed since it was checked is not archived, and may still be due.
		r.behind = r.behind || exported.Tally().Items < due.Tally().Items
		due = exported.Only(retention.Due)
		kept.Items = append(kept.Items, exported.Without(due).Items...)
		var in *intent
		if len(due.Items) > 0 {
			err = r.checkHolds(ctx, planned.Rule)
			if err == nil {
				in, err = r.intend(ctx, rule, due)
			}
		}
		if errors.Is(err, session.ErrHoldsChanged) && r.group == nil {
			err = r.reopen(ctx)
			if err == nil {
				continue
			}
		}
		if err != nil {
			return nil, errors.Join(session.Interrupted(ctx), err)
		}
		r.recount(rule, kept)
		rule.Skipped.Add(planned.Without(kept).Without(due).Tally())
		return in, nil
	}
}

// checkHolds stops a rule that could remove data while there is a hold whose reach is not known, or a doubt.
func (r *stageRun) checkHolds(ctx context.Context, rule string) error {
	if r.Rule(rule).Saves() {
		return nil
	}
	if err := r.CheckResolved(); err != nil {
		return err
	}
	if err := r.CheckMayDelete(ctx); err != nil {
		return err
	}
	return r.CheckMarkers(ctx)
}

// recount moves items that were planned as due to held or blocked.
func (r *stageRun) recount(rule *RuleReport, kept retention.Batch) {
	rule.Due = rule.Due.Without(kept.Tally())
	for _, item := range kept.Items {
		rule.count(item)
	}
	r.behind = r.behind || len(kept.Items) > 0
}

func (r *stageRun) openApplier(ctx context.Context) error {
	applier, err := r.stage.Open(ctx, r.Run)
	if err == nil {
		r.applier = &applier
	}
	return err
}

func (r *stageRun) closeApplier(ctx context.Context) error {
	applier := r.applier
	r.applier = nil
	if applier == nil || applier.Close == nil {
		return nil
	}
	return applier.Close(ctx)
}

// reopen starts the stage again under the holds as they are now.
func (r *stageRun) reopen(ctx context.Context) error {
	if err := errors.Join(r.closeApplier(ctx), r.LoadHolds(ctx)); err != nil {
		return err
	}
	if err := r.ResolveNewHolds(ctx); err != nil {
		return err
	}
	return r.openApplier(ctx)
}

// conclude looks at what was acted on and records the outcome. Only what is seen to be done counts as done.
func (r *stageRun) conclude(ctx context.Context, in *intent, acted retention.Batch, actErr error) error {
	left, err := r.RunStep(ctx, acted, r.stage.Look)
	if err == nil && actErr != nil {
		err = r.Finish(ctx, acted.Without(left))
	}
	if err != nil {
		in.rule.Failed.Add(in.batch.Tally())
		return errors.Join(actErr, fmt.Errorf("could not see what became of a batch, so the next run will: %w", err))
	}
	done := acted.Without(left)
	outcome := retention.Outcome{Done: done.DoneTally(), Failed: left.Tally(), Skipped: in.batch.Without(acted).Tally()}
	in.rule.Done.Add(outcome.Done)
	in.rule.Failed.Add(outcome.Failed)
	in.rule.Skipped.Add(outcome.Skipped.Without(in.kept.Tally()))
	if len(left.Items) > 0 && stall.Unanswered(actErr) {
		// The intent stays open: an outcome now would deny for ever what may happen in a moment.
		return fmt.Errorf("the store gave no answer and may yet act on a batch, so the next run will look: %w", actErr)
	}
	if err := r.CloseIntent(ctx, in.record, done, outcome, false); err != nil {
		return err
	}
	if r.onDone != nil {
		session.Callback(func() { r.onDone(r.info.Name, done) })
	}
	if actErr == nil && len(left.Items) > 0 {
		actErr = fmt.Errorf("the store accepted the %s, but %d items are still as they were, such as %s", in.rule.Action, outcome.Failed.Items, left.Items[0].ID)
	}
	if actErr == nil || len(done.Items) > 0 {
		r.failuresInRow = 0
	} else {
		r.failuresInRow++
	}
	if actErr != nil && (r.info.Ordered || r.failuresInRow >= r.Margins.FailedBatches) {
		return actErr
	}
	if actErr != nil && r.failure == nil {
		r.failure = actErr
		r.behind = true
	}
	return nil
}
