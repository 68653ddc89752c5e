package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// reviews reports whether the run must compare its policy with the one before, since nobody has seen its plan.
func (a *applying) reviews() bool {
	return a.Unattended && a.Saved == nil && a.Policy.Serve.ApproveChanges
}

// reviewChanges sets the PolicyChange of each store whose plan must wait for approval.
func (a *applying) reviewChanges(ctx context.Context) error {
	if !a.reviews() {
		return nil
	}
	for i, plan := range a.plan.Stores {
		if plan.Report.Status != OK || plan.unscanned != nil {
			continue
		}
		change, err := a.review(ctx, a.Stores[i], plan)
		err = errors.Join(err, session.Interrupted(ctx))
		if err != nil {
			return err
		}
		plan.Report.PolicyChange = change
	}
	return nil
}

// review says what a plan would delete that the store's baseline would not. The text goes into the audit log, so it names no item.
func (a *applying) review(ctx context.Context, store policy.Store, plan *StorePlan) (string, error) {
	name, b, err := a.findBaseline(ctx, store, plan.Report.Identity)
	if err != nil {
		return "", err
	}
	if name == "" && plan.removesAnything() {
		return store.Name + ": no policy has been approved for this store at this address", nil
	}
	if name == "" {
		return "", nil
	}
	terms := a.Policy.Terms(store)
	for _, past := range b.policies() {
		changes := plan.changesSince(terms, past)
		if len(changes) == 0 || !plan.removesAnything() && !archivesLess(changes) {
			continue
		}
		excess, err := a.excessOver(ctx, past, store, plan)
		if err != nil {
			plan.Report.Notes.Add(retention.Note{Level: retention.Warning, Topic: "not_compared", Text: fmt.Sprintf(
				"The change of policy will count as one that deletes more, since the earlier policy could not be planned (%s). Read the plan before you approve it.", a.ErrorText(err))})
			excess = "what the earlier one would delete could not be found out"
		}
		if excess != "" {
			return fmt.Sprintf("%s: the policy has changed (%s), and %s", store.Name, strings.Join(changes, ", "), excess), nil
		}
	}
	return "", nil
}

func (p *StorePlan) changesSince(terms policy.Terms, past pastPolicy) []string {
	return terms.Changes(past.Terms, func(archive string) bool { return p.Settings["archives."+archive+".url"] != "" })
}

// archivesLess reports whether some rule may have lost its archive. The server then takes the data with nothing being due.
func archivesLess(changes []string) bool {
	return slices.ContainsFunc(changes, func(key string) bool { return slices.Contains(strings.Split(key, "."), "archive") })
}

// removes reports whether a rule takes data away, or has the server do that later.
func removes(rule retention.Rule) bool { return !rule.Saves() && rule.Action != retention.Rewrite }

func (p *StorePlan) removesAnything() bool {
	return slices.ContainsFunc(p.Rules, func(r *RuleReport) bool { return r.Due.Items > 0 && removes(p.declared[r.Rule]) })
}

// excessOver plans the store under an earlier policy, and describes what the run's plan does beyond that.
func (a *applying) excessOver(ctx context.Context, past pastPolicy, store policy.Store, plan *StorePlan) (string, error) {
	before := *a.Engine
	var err error
	before.Policy, err = a.Policy.Earlier(past.Snapshot, past.Store, store.Name)
	if err != nil {
		return "", err
	}
	storeBefore, _ := before.Policy.Store(past.Store)
	earlier, err := before.DryPlan(ctx, storeBefore, a.plan.Now)
	if err != nil {
		return "", err
	}
	defer earlier.Close()

	rulesBefore := earlier.Stores[0].rulesByName()
	rulesNow := plan.rulesByName()
	for _, name := range slices.Sorted(maps.Keys(rulesBefore)) {
		if rulesBefore[name].Action == retention.Archive && rulesNow[name].Action != retention.Archive {
			return "rule " + name + " has stopped archiving", nil
		}
	}
	broken := overLimit(plan, storeBefore.Limits, rulesBefore)
	if len(broken) > 0 && len(plan.Report.OverLimit) == 0 {
		return "the earlier one would have stopped at a limit (" + strings.Join(broken, "; ") + ")", nil
	}

	allowed, err := earlier.removals(earlier.Stores[0], asAllowed)
	if err != nil {
		return "", err
	}
	excess, err := a.plan.excess(plan, allowed)
	if err != nil || len(excess) == 0 {
		return "", err
	}
	// On a busy store, things come and go between two scans. What was due
	// both before and after the earlier policy's scan was there during it.
	again, err := a.DryPlan(ctx, store, a.plan.Now)
	if err != nil {
		return "", err
	}
	defer again.Close()
	still, err := again.excess(again.Stores[0], allowed)
	var items int64
	for key, count := range excess {
		items += min(count, still[key])
	}
	if err != nil || items == 0 {
		return "", err
	}
	return fmt.Sprintf("%d items are due that the earlier one would have kept, archived or given more time", items), nil
}

// DryPlan plans one store for an instant that has come, and remembers nothing.
func (e *Engine) DryPlan(ctx context.Context, store policy.Store, now time.Time) (*Plan, error) {
	plan, err := e.plan(ctx, PlanRequest{Stores: []policy.Store{store}, dryAt: now}, nil)
	if err != nil {
		return nil, err
	}
	// A part of the store that was left out would pass for one with nothing due.
	report := plan.Stores[0].Report
	report.conclude()
	if report.Status != OK {
		return nil, errors.Join(errors.New(report.Error), plan.Close())
	}
	return plan, nil
}
