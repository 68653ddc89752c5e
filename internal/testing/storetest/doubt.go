package storetest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// failedCalls fails the first call of each sort in each stage, one to a run, all on one store.
func (s suite) failedCalls(t *testing.T) {
	tr := s.start(t, 0)
	failed := map[string]bool{}
	for {
		var fired string
		tr.at = func(step Step) error {
			name := step.Stage + " " + string(step.Call)
			if fired != "" || failed[name] || step.Call == Acted || step.Call == Committed || step.Call == Looked || step.Call == Checked {
				return nil
			}
			fired = name
			failed[name] = true
			return errors.New("injected fault")
		}
		report := tr.Try(engine.ApplyRequest{})
		if fired == "" {
			RequireOK(t, report)
			break
		}
		if !report.Any(engine.Failed) {
			t.Errorf("a fault at %s did not fail the run", fired)
		}
		tr.requireBetween("after a fault at "+fired, tr.before, tr.Case.Want)
	}
	tr.requireContents("at the end", tr.Case.Want)
	tr.finish()
}

func (s suite) cutReplies(t *testing.T) {
	for i := 0; ; i++ {
		tr := s.start(t, 0)
		if len(tr.Case.Proxies) == 0 {
			tr.cutScans()
			return
		}
		proxy := tr.Case.Proxies[i]
		tr.cutApplies(proxy, tr.cutPlans(proxy))
		tr.finish()
		if i == len(tr.Case.Proxies)-1 {
			return
		}
	}
}

// cutScans is for a store with no server: the listing ends in an error after each batch in turn.
func (tr *trial) cutScans() {
	for n := 1; ; n++ {
		left := n
		tr.at = func(step Step) error {
			if step.Call == Scan {
				left--
				if left == 0 {
					return errors.New("injected fault")
				}
			}
			return nil
		}
		report := tr.Try(engine.ApplyRequest{})
		if left > 0 {
			RequireOK(tr.t, report)
			return
		}
		tr.requireContents(fmt.Sprint("after a fault at batch ", n), tr.before)
	}
}

// cutPlans shows that a plan with a reply cut short fails, or is the same plan. It returns a plan's replies.
func (tr *trial) cutPlans(proxy *Proxy) int64 {
	dueItems := func(plan *engine.Plan) (items []string) {
		for _, e := range tr.Entries(plan) {
			if e.Status == retention.Due {
				items = append(items, fmt.Sprint(e.Rule.Rule, e.Scope, e.ID, e.Things()))
			}
		}
		return slices.Sorted(slices.Values(items))
	}
	proxy.Cut(0)
	clean := dueItems(tr.SavedPlan())
	replies := proxy.Replies()
	fired := 0
	for n := int64(1); n <= replies; n += tr.stride(replies) {
		proxy.Cut(n)
		plan := tr.MakePlan()
		if proxy.Replies() >= n {
			fired++
		}
		got := dueItems(plan)
		if !plan.Report().Any(engine.Failed) && !slices.Equal(got, clean) {
			tr.t.Errorf("with reply %d cut the plan succeeds with %v, not %v", n, got, clean)
		}
	}
	proxy.Cut(0)
	if fired == 0 {
		tr.t.Error("no reply was cut: the policy does not use the proxy")
	}
	tr.requireContents("after the plans", tr.before)
	return replies
}

func (tr *trial) stride(replies int64) int64 { return replies/cmp.Or(tr.Case.Cuts, 25) + 1 }

// cutApplies cuts ever later in the acting part of a run, until a run ends before its cut.
func (tr *trial) cutApplies(proxy *Proxy, planReplies int64) {
	for n, runs := int64(1), int64(0); runs < cmp.Or(tr.Case.Cuts, 25); n, runs = n+tr.stride(2*planReplies), runs+1 {
		report := tr.Try(engine.ApplyRequest{Confirm: func(*engine.Plan) error {
			proxy.Cut(n)
			return nil
		}})
		fired := proxy.Replies() >= n
		proxy.Cut(0)
		when := fmt.Sprintf("with reply %d of the apply cut", n)
		tr.requireBetween(when, tr.before, tr.Case.Want)
		if !report.Any(engine.Failed) {
			tr.requireContents(when+" the run succeeded", tr.Case.Want)
		}
		if !fired {
			break
		}
	}
	tr.MustApply()
	tr.requireContents("after a clean run", tr.Case.Want)
	tr.requireNoOpenIntent()
}

// badTimes skews our clock against the store's, and then gives an item a time that cannot be read.
func (s suite) badTimes(t *testing.T) {
	tr := s.start(t, 0)
	if !tr.Case.HasClock && tr.Case.Spoil == nil {
		t.Fatal("the case has neither a clock nor a time to spoil")
	}
	t.Run("a skewed clock", func(t *testing.T) {
		if !tr.Case.HasClock {
			t.Skip("the store has no clock of its own")
		}
		tr.reportTo(t)
		now := tr.Clock()
		for _, skew := range []time.Duration{6 * time.Minute, -6 * time.Minute, 1000 * retention.Day} {
			tr.SetNow(now.Add(skew))
			report := tr.Try(engine.ApplyRequest{})
			if !strings.Contains(report.Stores[0].Error, "skew") {
				t.Errorf("a skew of %s gave %+v", skew, report.Stores[0])
			}
		}
		tr.SetNow(now)
		tr.requireContents("after the skewed runs", tr.before)
	})
	t.Run("an unreadable time", func(t *testing.T) {
		if tr.Case.Spoil == nil {
			t.Skip("the store cannot have one")
		}
		tr.reportTo(t)
		spared := tr.Case.Spoil()
		spoiled := tr.Case.Observe()
		tr.Try(engine.ApplyRequest{})
		tr.requireSpared(spared, spoiled)
	})
	tr.finish()
}
