package server

import (
	"cmp"
	"context"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A plan that waits never changes, and its approval spares what has been held since.
// So after a hold only what is shown of the plan is counted again.

// maxCompared is how many of a plan's first items can come to be in its sample.
const maxCompared = 100_000

func (v *view) countStaleness(pending pendingPlan) *staleness {
	counted := cmp.Or(pending.Counted, pending.Stamp)
	if v.holdSeq <= counted.AuditSize {
		return nil
	}
	return staleBy(holdChanged, pending.Plan.Store, counted)
}

func (v *view) needsRecount(pending pendingPlan) bool {
	return v.countStaleness(pending) != nil && v.outage(pending.Plan.Store) == nil && v.now.Sub(pending.RecountFailed) >= pauseAfterError
}

// recount returns no error of the store's, since that would delay the store's runs.
func (s *Server) recount(ctx context.Context, v *view, store policy.Store, pending pendingPlan) error {
	rules, sample, err := stillDue(ctx, s.engineFor(v), store, pending.Plan)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		s.Log.Error("the plan that waits could not be counted again", "store", store.Name, "error", s.scrub(err))
		pending.RecountFailed = s.now()
	default:
		pending.Plan.Rules, pending.Plan.Sample, pending.Counted = rules, sample, v.stamp()
	}
	return s.save(ctx, plans.set(store.Name, pending))
}

// stillDue plans the store again for the saved plan's instant, under today's holds. An approval takes only what is due in both.
func stillDue(ctx context.Context, e *engine.Engine, store policy.Store, waiting planSummary) ([]*engine.RuleReport, []plannedItem, error) {
	saved, err := e.PendingPlan(ctx, waiting.ID)
	if err != nil {
		return nil, nil, err
	}
	defer saved.Close()
	fresh, err := e.DryPlan(ctx, store, waiting.Made)
	if err != nil {
		return nil, nil, err
	}
	defer fresh.Close()

	rules := saved.Report().Rules
	for _, rule := range rules {
		now := storekit.First(fresh.Report().Rules, func(r *engine.RuleReport) bool { return r.Rule == rule.Rule && r.Stage == rule.Stage })
		if now == nil {
			continue
		}
		rule.Held, rule.Blocked, rule.Reasons = now.Held, now.Blocked, now.Reasons
		if now.Due.Items < rule.Due.Items {
			rule.Due = now.Due
		}
	}
	planned, err := firstDue(saved, maxCompared, func(plannedItem) bool { return true })
	if err != nil {
		return nil, nil, err
	}
	isPlanned := map[itemKey]bool{}
	for _, item := range planned {
		isPlanned[item.key()] = true
	}
	sample, err := firstDue(fresh, sampleItems, func(item plannedItem) bool { return isPlanned[item.key()] })
	return rules, sample, err
}

type itemKey struct {
	rule, scope string
	id          retention.ID
}

func (i plannedItem) key() itemKey { return itemKey{i.Rule, i.Scope, i.ID} }
