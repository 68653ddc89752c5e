package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// StoreNames lists the stores that a plan covers.
func (p *Plan) StoreNames() []string {
	var names []string
	for _, store := range p.Stores {
		names = append(names, store.Report.Name)
	}
	return names
}

// admit narrows a saved plan to the requested stores. It refuses the whole plan,
// before any store is touched, if it was made for something else than what is there now.
func (a *applying) admit(ctx context.Context, refused map[string]error) error {
	if a.plan.AsOf {
		return retention.Usagef("the plan was made with --as-of, so it is a forecast and cannot be applied")
	}
	var chosen []*StorePlan
	for _, config := range a.Stores {
		i := slices.Index(a.plan.StoreNames(), config.Name)
		if i < 0 {
			return retention.Usagef("the plan does not cover store %s", config.Name)
		}
		store := a.plan.Stores[i]
		chosen = append(chosen, store)
		err := refused[config.Name]
		if err == nil && store.Report.Status == OK {
			err = a.WithStore(ctx, config, session.ReadOnly, store.Report, func(s *StoreRun) error { return s.CheckUnchanged(store) })
		}
		if _, stale := errors.AsType[retention.UsageError](err); stale {
			return err
		} else if err != nil {
			store.Report.Identity = "" // it has not answered now, so a hold with this identity may be lost
			a.failStore(store.Report, err)
		}
	}
	a.plan.Stores = chosen
	return nil
}

// CheckUnchanged checks that the store is still the one that was planned, with the same settings.
func (s *StoreRun) CheckUnchanged(plan *StorePlan) error {
	if plan.Report.Identity != s.Identity {
		return retention.Usagef("the identity of store %s has changed since the plan was made (it was %s, and is %s); make a new plan",
			s.Config.Name, plan.Report.Identity, s.Identity)
	}
	all := maps.Clone(s.Settings)
	maps.Copy(all, plan.Settings)
	var changes []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		was, is := plan.Settings[key], s.Settings[key]
		if was != is {
			changes = append(changes, fmt.Sprintf("%s was %q and is %q", key, was, is))
		}
	}
	if len(changes) > 0 {
		return retention.Usagef("the plan was made with other settings for store %s (%s); make a new plan", s.Config.Name, strings.Join(changes, ", "))
	}
	return nil
}

// saveForApproval keeps a plan that a limit stopped, so that approving it approves no more than it.
func (e *Engine) saveForApproval(ctx context.Context, plan *Plan) (string, error) {
	where, err := e.State.SavePlan(ctx, plan.ID, plan.spool.Content())
	if err != nil {
		return "", fmt.Errorf("save the plan: %w", err)
	}
	return where, nil
}

// PendingPlan opens a plan that a limit stopped, on whichever machine that happened.
func (e *Engine) PendingPlan(ctx context.Context, id string) (*Plan, error) {
	spool, err := NewSpool(e.State.Dir())
	if err != nil {
		return nil, err
	}
	if err := e.State.ReadPlan(ctx, id, spool.file); err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return readPlan(spool.file, "plan "+id)
}
