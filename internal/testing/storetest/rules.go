package storetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

func (s suite) histories(t *testing.T) {
	for seed := range uint64(Seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			tr := s.start(t, seed)
			plan := tr.SavedPlan()
			if sum(plan.Report(), due) == 0 {
				t.Error("the plan has nothing due")
			}
			tr.requireContents("after plan", tr.before)
			if seed%2 == 1 {
				tr.Hold("dispute", tr.Case.Hold)
				tr.MustApply()
				tr.requireContents("under a hold", tr.Case.WantHeld)
				tr.Release("dispute")
				plan = nil
			}
			RequireOK(t, tr.Try(engine.ApplyRequest{Saved: plan}))
			tr.requireContents("after apply", tr.Case.Want)
			tr.MustApply()
			tr.requireContents("after a second apply", tr.Case.Want)
			tr.finish()
		})
	}
}

func (s suite) holdAfterPlan(t *testing.T) {
	tr := s.start(t, 0)
	if maps.Equal(tr.Case.Want, tr.Case.WantHeld) {
		t.Fatal("the case's hold saves nothing")
	}
	plan := tr.SavedPlan()
	if tr.Hold("dispute", tr.Case.Hold).Matched.Items == 0 {
		t.Error("the hold reports that it matched nothing")
	}
	held := tr.Case.Observe()
	t.Run("its marker stops another state", func(t *testing.T) {
		if !tr.Case.HasMarkers {
			t.Skip("a hold leaves no marker in this case")
		}
		tr.reportTo(t)
		elsewhere := NewBench(t, s.kind)
		elsewhere.Env = tr.Env
		elsewhere.Clock = tr.Clock
		report := elsewhere.Load(tr.Case.Policy).Try(engine.ApplyRequest{})
		if !strings.Contains(report.Stores[0].Error, "dispute") {
			t.Errorf("a run without the hold's state does not name the hold: %+v", report.Stores[0])
		}
		rescued := maps.Clone(held)
		maps.Copy(rescued, tr.Case.Rescued)
		held = tr.requireBetween("after a run without the hold's state", held, rescued)
	})
	RequireOK(t, tr.Try(engine.ApplyRequest{Saved: plan}))
	tr.requireBetween("after the saved plan", held, tr.Case.WantHeld)

	tr.Load(strings.Replace(tr.Case.Policy, "  "+StoreName+":", "  renamed:", 1)).MustApply()
	tr.requireContents("under another name", tr.Case.WantHeld)
	tr.finish()
}

// holdInMidRun places the hold after the first batch was checked and before its intent.
func (s suite) holdInMidRun(t *testing.T) {
	tr := s.start(t, 0)
	var held Contents
	tr.at = func(step Step) error {
		if step.Call == Checked {
			tr.at = nil
			tr.Hold("dispute", tr.Case.Hold)
			held = tr.Case.Observe()
		}
		return nil
	}
	tr.Try(engine.ApplyRequest{})
	if held == nil {
		t.Fatal("no batch was checked")
	}
	tr.requireBetween("after the run", held, tr.Case.WantHeld)
	tr.MustApply()
	tr.requireContents("after the next run", tr.Case.WantHeld)
	tr.finish()
}

func (s suite) holdWhileDown(t *testing.T) {
	tr := s.start(t, 0)
	match, err := retention.ParsePattern(tr.Case.Hold)
	must(t, err)
	tr.at = func(Step) error { return errors.New("it is down") }
	report, err := tr.AddHold(t.Context(), tr.Policy.Stores[0], retention.Hold{Name: "dispute", Match: match})
	if report == nil || err == nil {
		t.Fatalf("the hold gives %+v (%v)", report, err)
	}
	tr.at = nil
	tr.MustApply()
	tr.requireContents("after the first run that reaches the store", tr.Case.WantHeld)
	tr.finish()
}

// harmlessChange makes an unattended run plan the store under an earlier policy too. The two plans must
// agree on every item, and the earlier policy must be kept without its secrets.
func (s suite) harmlessChange(t *testing.T) {
	tr := s.start(t, 0)
	tr.Load(withStoreKey(tr.Case.Policy, "limits: {max_items: 1_000_000}"))
	must(t, tr.AdoptPolicy(t.Context()))
	tr.keep(tr.Policy.Snapshot())
	tr.Load(tr.Case.Policy)
	RequireOK(t, tr.Try(engine.ApplyRequest{Unattended: true}))
	tr.requireContents("after the run", tr.Case.Want)
	tr.finish()
}

func withStoreKey(policy, key string) string {
	return strings.Replace(policy, "  "+StoreName+":\n", "  "+StoreName+":\n    "+key+"\n", 1)
}

func (s suite) ceiling(t *testing.T) {
	tr := s.start(t, 0)
	plan := tr.SavedPlan()
	spared := tr.Case.Rewrite()
	added := tr.Case.AddDue()
	if len(spared) == 0 || len(added) == 0 {
		t.Fatal("the case names nothing to spare")
	}
	spared = append(spared, added...)
	changed := tr.Case.Observe()
	report := RequireOK(t, tr.Try(engine.ApplyRequest{Saved: plan}))
	for name := range tr.before {
		if same(tr.before, tr.Case.Want, name) && same(tr.before, changed, name) {
			spared = append(spared, name)
		}
	}
	tr.requireSpared(spared, changed)
	if sum(report, done) == 0 {
		t.Error("the rest of the plan was not applied")
	}
	tr.finish()
}

func (s suite) limits(t *testing.T) {
	tr := s.start(t, 0)
	tr.Load(withStoreKey(tr.Case.Policy, "limits: {max_items: 0}"))
	planned := RequireOK(t, tr.MakePlan().Report())
	if len(planned.Stores[0].OverLimit) == 0 {
		t.Error("the plan does not say that it is over the limit")
	}
	report := tr.Try(engine.ApplyRequest{})
	if !report.Any(engine.Limited) {
		t.Fatalf("the limit did not stop the run: %+v", report.Stores[0])
	}
	maps.Copy(tr.before, tr.Case.Rescued)
	tr.requireContents("after the refusal", tr.before)
	plan, err := engine.OpenPlan(report.SavedPlan)
	must(t, err)
	defer plan.Close()
	RequireOK(t, tr.Try(engine.ApplyRequest{Saved: plan, OverLimit: true}))
	tr.requireContents("after approval", tr.Case.Want)
	tr.finish()
}

func (s suite) pretended(t *testing.T) {
	tr := s.start(t, 0)
	tr.at = func(step Step) error {
		if step.Call == Act || step.Call == Commit {
			return ErrPretend
		}
		return nil
	}
	report := tr.Try(engine.ApplyRequest{})
	if !report.Any(engine.Failed) || sum(report, done) > 0 {
		t.Errorf("%d items count as done, and the store is %s", sum(report, done), report.Stores[0].Status)
	}
	tr.at = nil
	tr.MustApply()
	tr.requireContents("after an honest run", tr.Case.Want)
	tr.finish()
}

func (s suite) oneWriter(t *testing.T) {
	tr := s.start(t, 0)
	rival := *tr.Engine
	rival.Actor = "rival"
	var second *engine.Report
	tr.at = func(step Step) (err error) {
		if step.Call == Act {
			tr.at = nil
			second, err = rival.Apply(t.Context(), engine.ApplyRequest{Stores: tr.Policy.Stores})
		}
		return err
	}
	tr.MustApply()
	if second == nil || !strings.Contains(second.Stores[0].Error, "lease") || !strings.Contains(second.Stores[0].Error, tr.Actor) {
		t.Errorf("the second apply does not say who holds the lease: %+v", second)
	}
	tr.requireContents("after both", tr.Case.Want)
	tr.finish()
}

func (s suite) otherStoreFails(t *testing.T) {
	tr := s.start(t, 0)
	tr.Load(strings.Replace(tr.Case.Policy, "stores:\n", "stores:\n  first: {kind: unreachable}\n", 1))
	report := tr.Try(engine.ApplyRequest{})
	if report.Stores[0].Status != engine.Failed || report.Stores[1].Status != engine.OK {
		t.Errorf("the stores are %+v and %+v", report.Stores[0], report.Stores[1])
	}
	tr.requireContents("after the run", tr.Case.Want)
	tr.finish()
}

var unreachable = config.Kind{Name: "unreachable", Parse: func(*config.Section) retention.Config { return nowhere{} }}

type nowhere struct{}

func (nowhere) Location() string                                  { return "nowhere" }
func (nowhere) RuleNames() []string                               { return nil }
func (nowhere) Lifetimes(retention.Question) []retention.Lifetime { return nil }
func (nowhere) Open(context.Context, retention.Access) (retention.Store, error) {
	return nil, errors.New("it is down")
}
