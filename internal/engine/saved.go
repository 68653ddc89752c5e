package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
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
	var chosen []*storePlan
	for _, config := range a.Stores {
		i := slices.Index(a.plan.StoreNames(), config.Name)
		if i < 0 {
			return retention.Usagef("the plan does not cover store %s", config.Name)
		}
		store := a.plan.Stores[i]
		chosen = append(chosen, store)
		err := refused[config.Name]
		if err == nil && store.Report.Status == OK {
			err = a.withSession(ctx, config, false, store.Report, func(s *session) error { return s.matches(store) })
		}
		if _, stale := errors.AsType[retention.UsageError](err); stale {
			return err
		} else if err != nil {
			store.Report.Identity = "" // not seen now, so it vouches for no hold
			store.Report.fail(a.describe(err))
		}
	}
	a.plan.Stores = chosen
	return nil
}

// matches checks that the store is still the one that was planned, with the same settings.
func (s *session) matches(plan *storePlan) error {
	if plan.Report.Identity != s.identity {
		return retention.Usagef("the identity of store %s has changed since the plan was made (it was %s, and is %s); make a new plan",
			s.config.Name, plan.Report.Identity, s.identity)
	}
	all := maps.Clone(s.settings)
	maps.Copy(all, plan.Settings)
	var changes []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if was, is := plan.Settings[key], s.settings[key]; was != is {
			changes = append(changes, fmt.Sprintf("%s was %q and is %q", key, was, is))
		}
	}
	if len(changes) > 0 {
		return retention.Usagef("the plan was made with other settings for store %s (%s); make a new plan", s.config.Name, strings.Join(changes, ", "))
	}
	return nil
}

// planID matches the files that saveForApproval writes, and none that a user put there.
var planID = regexp.MustCompile(`^\d{8}-\d{6}-\w{8}\.plan$`)

func (e *Engine) plansDir() string { return filepath.Join(e.State.Dir(), "plans") }

// saveForApproval keeps a plan that a limit stopped, so that approving it approves no more than it.
func (e *Engine) saveForApproval(plan *Plan) (string, error) {
	if err := os.MkdirAll(e.plansDir(), 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(e.plansDir(), plan.ID+".plan")
	if err := plan.Save(path); err != nil {
		return "", err
	}
	return path, nil
}

// expireItemLists applies audit.keep_items, also to the plans kept for approval, which name items too.
func (e *Engine) expireItemLists(ctx context.Context) error {
	cutoff := e.Policy.Audit.KeepItems.Before(e.Clock())
	err := e.State.Write(ctx, func(tx state.Tx) error { return tx.ExpireItemLists(ctx, cutoff) })
	entries, _ := os.ReadDir(e.plansDir()) // there may be no such folder
	cutoff = e.PlanCutoff()
	for _, entry := range entries {
		if planID.MatchString(entry.Name()) && entry.Name() < cutoff.UTC().Format(idTimeLayout) {
			err = errors.Join(err, os.Remove(filepath.Join(e.plansDir(), entry.Name())))
		}
	}
	return err
}

// PlanCutoff is the time from before which a plan is no longer kept for approval.
// A plan gets a day at least, or a short keep_items would leave no time to approve it.
func (e *Engine) PlanCutoff() time.Time {
	now := e.Clock()
	return slices.MinFunc([]time.Time{e.Policy.Audit.KeepItems.Before(now), now.Add(-retention.Day)}, time.Time.Compare)
}
