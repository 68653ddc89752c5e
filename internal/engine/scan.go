package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// scan makes one store's part of a plan.
func (s *StoreRun) scan(ctx context.Context, plan *Plan, store *StorePlan, to *Spool, workers Workers) error {
	store.Report.Identity = s.Identity
	store.Settings = s.Settings
	store.Stages = map[string]Extent{}
	if err := s.CheckSkew(); err != nil {
		return err
	}
	s.Run.ID = plan.ID
	if plan.AsOf {
		s.Run.Now = plan.Now
		s.Run.AsOf = true
		s.DropMemoWrites()
	} else if plan.Now.Before(s.Run.Now) {
		s.Run.Now = plan.Now
	}
	if !plan.request.dryAt.IsZero() {
		s.DropMemoWrites()
	}
	store.Report.Now = s.Run.Now
	store.Terms = s.Policy.Terms(s.Config).Digest()

	if plan.request.toApply {
		if err := s.noteLogSize(ctx, store); err != nil {
			return err
		}
	}

	var blockAll string
	err := s.CheckMarkers(ctx)
	if foreign, ok := errors.AsType[session.ForeignHoldError](err); ok {
		blockAll = "hold " + foreign.Name + " of another state"
		s.Run.Warnf("foreign_hold", "Nothing will be deleted, since the store carries the marker of legal hold %q, which this state does not know. "+
			"Run keeptil with the policy and state that placed the hold.", foreign.Name)
	} else if err := plan.keepSaving(store, err); err != nil {
		return err
	}
	err = s.CheckMayDelete(ctx)
	if doubt, ok := errors.AsType[session.DoubtError](err); ok {
		blockAll = cmp.Or(blockAll, "doubt "+doubt.ID+", which a dropped memo left")
		s.Run.Warnf("dropped_memo", "Nothing will be deleted, since keeptil no longer knows %s. Check that, and run `keeptil state repair --clear %s --reason TEXT`.", doubt.Lost, doubt.ID)
	} else if err := plan.keepSaving(store, err); err != nil {
		return err
	}
	s.WarnOfDepartedArchives(ctx)
	for _, h := range s.Unresolved {
		s.Run.Warnf("unresolved_hold", "Nothing will be deleted here until `apply` has found out what hold %s covers. Make sure that store %s can be reached.", h.Name, h.Store)
	}
	if s.Features.Diagnose != nil && !plan.request.onlyCopies && plan.request.dryAt.IsZero() {
		if err := plan.keepSaving(store, s.Features.Diagnose(ctx, s.Run)); err != nil {
			return err
		}
	}
	if plan.request.spreadUnder != nil && store.unscanned == nil {
		err = workers.Scan(ctx, s, plan.request.spreadUnder, store, to, blockAll)
	} else {
		err = s.scanStages(ctx, plan, store, to, blockAll)
	}
	store.Report.OverLimit = s.overLimit(store)
	return err
}

// keepSaving returns a scan's error, unless the plan can still be of use for the stages that save data.
func (p *Plan) keepSaving(store *StorePlan, err error) error {
	if err == nil || !p.request.toApply || session.EndsSaving(err) {
		return err
	}
	store.unscanned = errors.Join(store.unscanned, err)
	return nil
}

// StageError names the stage that an error came from.
func StageError(stage retention.StageInfo, err error) error {
	return fmt.Errorf("%s: %w", stage.Name, err)
}

func (s *StoreRun) scanStages(ctx context.Context, plan *Plan, store *StorePlan, to *Spool, blockAll string) error {
	var saving []string
	for _, stage := range s.Stages() {
		info := stage.Info()
		canSave := canRescue(info) || onlyCopies(info)
		if !s.Plans(info) || plan.request.onlyCopies && !onlyCopies(info) || store.unscanned != nil && !canSave {
			continue
		}
		store.AddRules(info)
		start := to.size
		if err := s.ScanStage(ctx, stage, to, store, blockAll); err != nil {
			if err := plan.keepSaving(store, StageError(info, err)); err != nil {
				return err
			}
			continue
		}
		store.Stages[info.Name] = Extent{Start: start, End: to.size}
		if canSave {
			saving = append(saving, info.Name)
		}
	}
	if store.unscanned == nil {
		return nil
	}
	// Holds must still be enforced, and what they name copied.
	if len(saving) == 0 && s.Run.Holds.Len() == 0 {
		return store.unscanned
	}
	maps.DeleteFunc(store.Stages, func(stage string, _ Extent) bool { return !slices.Contains(saving, stage) })
	store.Rules = slices.DeleteFunc(store.Rules, func(rule *RuleReport) bool { return !slices.Contains(saving, rule.Stage) })
	return nil
}

// ScanStage writes a stage's batches to a spool, and counts them. blockAll, if set, is the reason why nothing may go.
func (s *StoreRun) ScanStage(ctx context.Context, stage retention.Stage, to *Spool, store *StorePlan, blockAll string) error {
	progress := session.Progress{Store: s.Config.Name, Stage: stage.Info().Name}
	s.ShowProgress(progress)
	batches := retention.Walking(func(emit retention.Emit) error { return stage.Scan(ctx, s.Run, emit) })
	for batch, err := range batches {
		err = errors.Join(err, session.Interrupted(ctx))
		if err != nil {
			return err
		}
		rule, err := store.rule(progress.Stage, batch.Rule)
		if err != nil {
			return err
		}
		if len(batch.Items) > retention.MaxBatchItems {
			return fmt.Errorf("a batch has %d items, over the limit of %d", len(batch.Items), retention.MaxBatchItems)
		}
		s.markHeld(stage.Info(), batch)
		saving := s.Rule(batch.Rule).Saves()
		blocked := blockAll != "" && !saving
		if blocked {
			batch.Watermarks = nil
		}
		for i, item := range batch.Items {
			if blocked && item.Status == retention.Due {
				batch.Items[i] = item.Block(blockAll)
			}
			rule.count(batch.Items[i])
		}
		rule.Covered += batch.Covered
		if batch.FreesNothing() {
			rule.StayingBytes += batch.Only(retention.Due).Tally().Bytes
		}
		if err := to.Add(batch); err != nil {
			return fmt.Errorf("write the plan in the state's scratch folder: %w", err)
		}
		progress.Done += max(batch.Covered, int64(len(batch.Items)))
		s.ShowProgress(progress)
		if !saving {
			if err := s.pacer.begin(ctx, batch); err != nil {
				return err
			}
		}
	}
	return session.Interrupted(ctx)
}

// markHeld checks a batch against the holds after the kind has, so that one fault in a kind cannot lose held data.
func (s *StoreRun) markHeld(stage retention.StageInfo, batch retention.Batch) {
	if s.Run.Holds.Len() == 0 || stage.Names == nil {
		return
	}
	rule := s.Rule(batch.Rule)
	if rule.Saves() || rule.Harmless {
		return
	}
	for i, item := range batch.Items {
		if item.Status != retention.Due {
			continue
		}
		hold, held := s.Run.Holds.Covering(stage.Names(batch, item)...)
		if held {
			batch.Items[i] = item.Hold(hold.Name)
		}
	}
}
