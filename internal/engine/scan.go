package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// scan makes one store's part of a plan.
func (s *session) scan(ctx context.Context, plan *Plan, store *storePlan, to *spool) error {
	store.Report.Identity, store.Settings, store.Stages = s.identity, s.settings, map[string]extent{}
	if err := s.checkSkew(); err != nil {
		return err
	}
	s.run.ID = plan.ID
	if plan.AsOf {
		s.run.Now, s.run.AsOf = plan.Now, true
		s.forget()
	} else if plan.Now.Before(s.run.Now) {
		s.run.Now = plan.Now
	}
	if !plan.request.dryAt.IsZero() {
		s.forget()
	}
	store.Report.Now = s.run.Now
	store.Terms = s.Policy.Terms(s.config).Digest()

	var blockAll string
	err := s.checkMarkers(ctx)
	if foreign, ok := errors.AsType[foreignHoldError](err); ok {
		blockAll = "hold " + foreign.Name + " of another state"
		s.run.Warnf("foreign_hold", "%v", foreign)
	} else if err := plan.keepSaving(store, err); err != nil {
		return err
	}
	s.warnOfDepartedArchives()
	for _, h := range s.unresolved {
		s.run.Warnf("unresolved_hold", "hold %s on store %s is not resolved yet; apply resolves it first, or deletes nothing", h.Name, h.Store)
	}
	surveyor, surveys := retention.As[retention.Surveyor](s.store)
	if surveys && !plan.request.onlyCopies && plan.request.dryAt.IsZero() {
		if err := plan.keepSaving(store, surveyor.Survey(ctx, s.run)); err != nil {
			return err
		}
	}
	if plan.request.spreadUnder != nil && store.unscanned == nil {
		err = s.scanOnWorkers(ctx, plan.request.spreadUnder, store, to, blockAll)
	} else {
		err = s.scanStages(ctx, plan, store, to, blockAll)
	}
	store.Report.OverLimit = s.overLimit(store)
	return err
}

// keepSaving returns a scan's error, unless the plan can still be of use for the stages that save data.
func (p *Plan) keepSaving(store *storePlan, err error) error {
	if err == nil || !p.request.toApply || endsSaving(err) {
		return err
	}
	store.unscanned = errors.Join(store.unscanned, err)
	return nil
}

func stageError(stage retention.StageInfo, err error) error {
	return fmt.Errorf("%s: %w", stage.Name, err)
}

func (s *session) scanStages(ctx context.Context, plan *Plan, store *storePlan, to *spool, blockAll string) error {
	var saving []string
	for _, stage := range s.stages() {
		info := stage.Info()
		canSave := canRescue(info) || onlyCopies(info)
		if len(info.Rules) == 0 || plan.request.onlyCopies && !onlyCopies(info) || store.unscanned != nil && !canSave {
			continue
		}
		store.addRules(info)
		start := to.size
		if err := s.scanStage(ctx, stage, to, store, blockAll); err != nil {
			if err := plan.keepSaving(store, stageError(info, err)); err != nil {
				return err
			}
			continue
		}
		store.Stages[info.Name] = extent{Start: start, End: to.size}
		if canSave {
			saving = append(saving, info.Name)
		}
	}
	if store.unscanned == nil {
		return nil
	}
	if len(saving) == 0 {
		return store.unscanned
	}
	maps.DeleteFunc(store.Stages, func(stage string, _ extent) bool { return !slices.Contains(saving, stage) })
	store.Rules = slices.DeleteFunc(store.Rules, func(rule *RuleReport) bool { return !slices.Contains(saving, rule.Stage) })
	return nil
}

func (s *session) scanStage(ctx context.Context, stage retention.Stage, to *spool, store *storePlan, blockAll string) error {
	progress := Progress{Store: s.config.Name, Stage: stage.Info().Name}
	s.progress(progress)
	for batch, err := range stage.Scan(ctx, s.run) {
		if err = errors.Join(err, interrupted(ctx)); err != nil {
			return err
		}
		rule, err := store.rule(progress.Stage, batch.Rule)
		if err != nil {
			return err
		}
		if len(batch.Items) > retention.MaxBatchItems {
			return fmt.Errorf("a batch has %d items, over the limit of %d", len(batch.Items), retention.MaxBatchItems)
		}
		saving := saves(s.rule(batch.Rule))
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
		if err := to.add(batch); err != nil {
			return fmt.Errorf("write the plan: %w", err)
		}
		progress.Done += max(batch.Covered, int64(len(batch.Items)))
		s.progress(progress)
		if !saving {
			if err := s.pacer.begin(ctx, batch); err != nil {
				return err
			}
		}
	}
	return interrupted(ctx)
}
