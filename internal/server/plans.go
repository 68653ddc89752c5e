package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// planLife is how long a plan waits before a newer one may take its place. Were each run
	// to replace it, the plan that someone is reading would be gone by the time they approve.
	planLife    = retention.Day
	sampleItems = 50
)

// pendingPlan is a plan that a limit, or a change of policy, stopped. A store has at most one, and the state keeps its items.
type pendingPlan struct {
	Stamp
	Plan planSummary `json:"plan"`
	// Terms is the digest of what the policy said about its store. Version 1 of the state has plans without one.
	Terms string `json:"terms,omitempty"`
	// Counted says under which holds its items were last counted. RecountFailed is the time of a later attempt that failed.
	Counted       Stamp     `json:"counted,omitzero"`
	RecountFailed time.Time `json:"recount_failed,omitzero"`
}

// termsOf returns the digest of a store's terms, and nothing for one that is not in the policy.
func termsOf(p *policy.Policy, name string) string {
	store, found := p.Store(name)
	if !found {
		return ""
	}
	return p.Terms(store).Digest()
}

// fits reports whether a plan is still what this policy would make.
func (l *loadedPolicy) fits(pending pendingPlan) bool {
	if pending.Terms == "" {
		return pending.PolicyHash == l.Hash
	}
	return pending.Terms == termsOf(l.Policy, pending.Plan.Store)
}

// planSummary is what there is to know before approving a plan.
type planSummary struct {
	ID        string               `json:"id"`
	Store     string               `json:"store"`
	Made      time.Time            `json:"made"`
	OverLimit []string             `json:"over_limit"`
	Rules     []*engine.RuleReport `json:"rules"`
	// Sample has the first items that are due.
	Sample []plannedItem `json:"sample"`
	// Saved is what `keeptil apply --plan` takes for it.
	Saved    string        `json:"saved_plan"`
	Approval *request      `json:"approval,omitempty"`
	Totals   engine.Totals `json:"totals"`
	Stale    *staleness    `json:"stale,omitempty" doc:"Set while the counts may include items that a new hold keeps. The sample is empty then"`
}

type plannedItem struct {
	Rule  string       `json:"rule"`
	Scope string       `json:"scope,omitempty"`
	ID    retention.ID `json:"id"`
	Time  time.Time    `json:"time,omitzero"`
	Count int64        `json:"count"`
}

// withdraw removes the entry of a store's plan, together with any other changes, and then drops the plan from the state.
func (s *Server) withdraw(ctx context.Context, plan planSummary, others ...change) error {
	if err := s.save(ctx, append([]change{plans.remove(plan.Store)}, others...)...); err != nil {
		return err
	}
	return s.Engine.State.DropPlan(context.WithoutCancel(ctx), plan.ID)
}

func (s *Server) summarise(ctx context.Context, stopped *engine.Report) (planSummary, error) {
	plan, err := s.Engine.PendingPlan(ctx, stopped.Plan)
	if err != nil {
		return planSummary{}, err
	}
	defer plan.Close()
	report := plan.Report()
	summary := planSummary{
		ID: report.Plan, Store: report.Stores[0].Name, Made: report.Now, OverLimit: stopped.Stores[0].OverLimit,
		Rules: report.Rules, Saved: stopped.SavedPlan,
	}
	summary.Sample, err = firstDue(plan, sampleItems, func(plannedItem) bool { return true })
	return summary, err
}

// firstDue returns the first items that a plan would act on, of those that are wanted. It leaves out copies.
func firstDue(plan *engine.Plan, limit int, isWanted func(plannedItem) bool) ([]plannedItem, error) {
	items := []plannedItem{}
	err := plan.Each(func(e engine.Entry) error {
		if len(items) == limit {
			return retention.ErrEnough
		}
		item := plannedItem{Rule: e.Rule.Rule, Scope: e.Scope, ID: e.ID, Time: e.Time, Count: e.Things()}
		if e.Status == retention.Due && e.Rule.Action != retention.Archive && isWanted(item) {
			items = append(items, item)
		}
		return nil
	})
	_, err = storekit.EndedEarly(err)
	return items, err
}

// awaitApproval offers the plan of a limited run for approval, unless an earlier one still waits.
func (s *Server) awaitApproval(ctx context.Context, v, beforeRun *view, report *engine.Report) error {
	store := report.Stores[0].Name
	old, waiting := plans.get(v, store)
	_, approved := approvals.get(v, store)
	terms := termsOf(beforeRun.policy.Policy, store)
	changedSince := terms != termsOf(v.policy.Policy, store)
	if changedSince || waiting && (approved || v.now.Sub(old.At) < planLife && !v.policy.outdates(old.Stamp)) {
		return s.Engine.State.DropPlan(ctx, report.Plan)
	}
	summary, err := s.summarise(ctx, report)
	if err != nil {
		return err
	}
	s.Log.Warn("the run has stopped, and its plan waits for approval", "store", store, "why", s.redact(strings.Join(summary.OverLimit, "; ")), "plan", summary.ID, "saved_plan", summary.Saved)
	return s.withdraw(ctx, old.Plan, plans.set(store, pendingPlan{Stamp: v.stamp(), Plan: summary, Terms: terms, Counted: beforeRun.stamp()}),
		s.message(event{Type: runLimited, Store: store, Plan: summary.ID, Detail: strings.Join(summary.OverLimit, "; ")}))
}

// applyApproved lets the approved plan, and no other, past its limits.
func (s *Server) applyApproved(ctx context.Context, v *view, store policy.Store, pending pendingPlan, approval request) error {
	if pending.Plan.ID != approval.Plan {
		why := fmt.Sprintf("plan %s was withdrawn before the approval by %s could be carried out, so nothing was done", approval.Plan, approval.By)
		s.Log.Warn(why, "store", store.Name)
		return s.save(ctx, approvals.remove(store.Name), s.message(event{Type: runFailed, Store: store.Name, Plan: approval.Plan, Detail: why}))
	}
	plan, err := s.Engine.PendingPlan(ctx, approval.Plan)
	if err == nil {
		defer plan.Close()
		err = s.apply(ctx, v, store, attempt{trigger: byApproval, by: approval.By, slot: v.now, approved: plan, answered: approvals.remove(store.Name)})
	}
	if _, unusable := errors.AsType[retention.UsageError](err); unusable {
		// The store or its settings have changed, or the plan is damaged. Nobody has asked for another run.
		s.Log.Warn("the approved plan cannot be applied", "store", store.Name, "error", s.scrub(err))
		return s.withdraw(ctx, pending.Plan, approvals.remove(store.Name))
	}
	return err
}

// waiting lists the plans that can be approved, in the policy's order.
func (v *view) waiting() []planSummary {
	summaries := []planSummary{}
	for _, store := range v.policy.Stores {
		plan := v.waitingIn(store.Name)
		if plan != nil {
			summaries = append(summaries, *plan)
		}
	}
	return summaries
}

// waitingIn is nil unless the store has a plan that can be approved.
func (v *view) waitingIn(store string) *planSummary {
	pending, found := plans.get(v, store)
	if !found || !v.policy.fits(pending) || v.stores[store].successSeq > pending.AuditSize {
		return nil
	}
	plan := &pending.Plan
	plan.Approval = approvals.find(v, store)
	plan.Totals = engine.TotalsOf(plan.Rules)
	plan.Stale = v.countStaleness(pending)
	if plan.Stale != nil {
		plan.Sample = []plannedItem{}
	}
	return plan
}
