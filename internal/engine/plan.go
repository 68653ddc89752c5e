package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// PlanRequest says what to plan.
type PlanRequest struct {
	Stores []policy.Store
	// AsOf, if set, is the time to plan for. Such a plan saves nothing and cannot be applied.
	AsOf time.Time
	// AdHoc is for one job on a store that need not be in the policy. Holds on other stores are not its business.
	AdHoc bool

	onlyCopies  bool
	spreadUnder *Leases
	// toApply keeps the stages that save data when another stage's scan fails.
	toApply bool
	// comparedWith, if set, is the plan that this one is only compared with. It has that plan's instant, and remembers nothing.
	comparedWith *Plan
}

// Plan scans the stores and changes none. A store that fails is reported, and does not stop the others.
func (e *Engine) Plan(ctx context.Context, request PlanRequest) (*Plan, error) {
	plan, err := e.plan(ctx, request, nil)
	if err != nil {
		return nil, err
	}
	err = plan.seal()
	lost := ""
	if err == nil {
		lost, err = e.lostHolds(ctx, plan.identities(), request.AdHoc)
	}
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	for _, store := range plan.Stores {
		if lost != "" {
			store.Report.note(retention.Note{Level: retention.Warning, Topic: "lost_hold", Text: "apply will stop: " + lost})
		}
		store.Report.conclude()
	}
	return plan, nil
}

// plan reports the stores in refused as failed, without contacting them. The caller seals the plan.
func (e *Engine) plan(ctx context.Context, request PlanRequest, refused map[string]error) (*Plan, error) {
	spool, err := newSpool(e.State.Dir())
	if err != nil {
		return nil, fmt.Errorf("start the plan: %w", err)
	}
	plan := &Plan{spool: spool, request: request, planHeader: planHeader{Format: planFormat, ID: e.newID(), Now: e.Clock().UTC()}}
	if !request.AsOf.IsZero() {
		plan.Now, plan.AsOf = request.AsOf, true
	}
	if request.comparedWith != nil {
		plan.Now = request.comparedWith.Now
	}
	if err := json.NewEncoder(spool).Encode(plan.planHeader); err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	if err = e.scanStores(ctx, plan, request.Stores, refused); err == nil {
		err = interrupted(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	return plan, nil
}

// scanStores gives each store but the first a spool of its own, and joins them in the policy's order.
func (e *Engine) scanStores(ctx context.Context, plan *Plan, configs []policy.Store, refused map[string]error) (err error) {
	spools := make([]*spool, len(configs))
	for i, config := range configs {
		plan.Stores = append(plan.Stores, &storePlan{Report: &StoreReport{Name: config.Name, Kind: config.Kind, Location: config.Config.Location(), Status: OK}})
		if spools[i] = plan.spool; i > 0 {
			if spools[i], err = newSpool(e.State.Dir()); err != nil {
				return fmt.Errorf("start the plan: %w", err)
			}
			defer spools[i].file.Close()
		}
	}
	e.sideBySide(plan.Stores, func(i int) {
		store := plan.Stores[i]
		err := cmp.Or(refused[configs[i].Name], interrupted(ctx))
		if err == nil {
			err = e.withSession(ctx, configs[i], false, store.Report, func(s *session) error { return s.scan(ctx, plan, store, spools[i]) })
		}
		if err != nil { // half a scan proves nothing
			store.Rules, store.Stages, store.Report.OverLimit = nil, nil, nil
			e.failStore(store.Report, err)
		}
	})
	for i, store := range plan.Stores {
		if i == 0 || store.Stages == nil {
			continue
		}
		for name, at := range store.Stages {
			store.Stages[name] = extent{Start: plan.spool.size + at.Start, End: plan.spool.size + at.End}
		}
		if _, err := io.Copy(plan.spool, spools[i].content()); err != nil {
			return fmt.Errorf("write the plan: %w", err)
		}
	}
	return nil
}

func (p *Plan) identities() map[string]string {
	identities := map[string]string{}
	for _, store := range p.Stores {
		identities[store.Report.Name] = store.Report.Identity
	}
	return identities
}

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
	if plan.request.comparedWith != nil {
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
	for _, h := range s.unresolved {
		s.run.Warnf("unresolved_hold", "hold %s on store %s is not resolved yet; apply resolves it first, or deletes nothing", h.Name, h.Store)
	}
	surveyor, surveys := retention.As[retention.Surveyor](s.store)
	if surveys && !plan.request.onlyCopies && plan.request.comparedWith == nil {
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
