package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// PlanRequest says what to plan.
type PlanRequest struct {
	Stores []policy.Store
	// AsOf, if set, is the time to plan for. Such a plan saves nothing and cannot be applied.
	AsOf time.Time
	// AdHoc is for one job on a store that need not be in the policy. Holds on other stores are not its business.
	AdHoc bool

	onlyCopies  bool
	spreadUnder *session.Leases
	// toApply keeps the stages that save data when another stage's scan fails.
	toApply bool
	// dryAt, if set, is the instant of a plan that is only read: it remembers nothing, and diagnoses nothing.
	dryAt time.Time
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
		lost, err = e.LostHolds(ctx, plan.identities(), request.AdHoc)
	}
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	for _, store := range plan.Stores {
		if lost != "" {
			store.Report.Notes.Add(retention.Note{Level: retention.Warning, Topic: "lost_hold", Text: fmt.Sprintf(
				"`apply` will delete nothing, since %s. Bring that store back, or place a new hold where the data is now and release this one.", lost)})
		}
		store.Report.conclude()
	}
	return plan, nil
}

// plan reports the stores in refused as failed, without contacting them. The caller seals the plan.
func (e *Engine) plan(ctx context.Context, request PlanRequest, refused map[string]error) (*Plan, error) {
	spool, err := NewSpool(e.State.Dir())
	if err != nil {
		return nil, fmt.Errorf("start the plan in the state's scratch folder: %w", err)
	}
	plan := &Plan{spool: spool, request: request, planHeader: planHeader{Format: planFormat, ID: e.NewID(), Now: e.Clock().UTC()}}
	if !request.AsOf.IsZero() {
		plan.Now = request.AsOf
		plan.AsOf = true
	}
	if !request.dryAt.IsZero() {
		plan.Now = request.dryAt
	}
	if err := json.NewEncoder(spool).Encode(plan.planHeader); err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	err = e.scanStores(ctx, plan, request.Stores, refused)
	if err == nil {
		err = session.Interrupted(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	return plan, nil
}

// scanStores gives each store but the first a spool of its own, and joins them in the policy's order.
func (e *Engine) scanStores(ctx context.Context, plan *Plan, configs []policy.Store, refused map[string]error) (err error) {
	spools := make([]*Spool, len(configs))
	for i, config := range configs {
		plan.Stores = append(plan.Stores, &StorePlan{Report: &StoreReport{Name: config.Name, Kind: config.Kind, Location: config.Config.Location(), Status: OK}})
		spools[i] = plan.spool
		if i > 0 {
			spools[i], err = NewSpool(e.State.Dir())
			if err != nil {
				return fmt.Errorf("start the plan in the state's scratch folder: %w", err)
			}
			defer spools[i].Close()
		}
	}
	e.sideBySide(plan.Stores, func(i int) {
		store := plan.Stores[i]
		err := cmp.Or(refused[configs[i].Name], session.Interrupted(ctx))
		if err == nil {
			err = e.WithStore(ctx, configs[i], session.ReadOnly, store.Report, func(s *StoreRun) error { return s.scan(ctx, plan, store, spools[i], e.Workers) })
		}
		if err != nil { // what was scanned so far may rest on what was not
			store.Rules = nil
			store.Stages = nil
			store.Report.OverLimit = nil
			e.failStore(store.Report, err)
		}
	})
	for i, store := range plan.Stores {
		if i == 0 || store.Stages == nil {
			continue
		}
		for name, at := range store.Stages {
			store.Stages[name] = Extent{Start: plan.spool.size + at.Start, End: plan.spool.size + at.End}
		}
		if _, err := io.Copy(plan.spool, spools[i].Content()); err != nil {
			return fmt.Errorf("write the plan in the state's scratch folder: %w", err)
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
