package engine_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestSavedPlanAccountsForWhatItSpares(t *testing.T) {
	r := newRig(t)
	r.Hold("released-since", "1")
	plan := r.SavedPlan()
	r.Release("released-since")
	r.Hold("placed-since", "2")
	r.must(errors.Join(folder.Put(r.path("a"), "3", newYear.AddDate(-2, 0, 0), "rewritten"), os.Remove(r.path("a/data/4"))))
	r.stopClock(newYear.AddDate(1, 0, 0))
	r.wantCounts(r.Try(engine.ApplyRequest{Saved: plan}).Rules[0], "due 4 held 2 done 2 failed 0 skipped 2")
	r.wantFiles("a", "1 2 3 young")
}

func TestSavedPlanIsRefusedWhole(t *testing.T) {
	for want, change := range map[string]func(*rig, *engine.Plan) *engine.Plan{
		"--as-of": func(r *rig, _ *engine.Plan) *engine.Plan {
			forecast, err := r.Plan(r.t.Context(), engine.PlanRequest{Stores: r.Policy.Stores, AsOf: newYear.AddDate(0, 0, -1)})
			r.must(err)
			r.must(errors.Join(forecast.Save(r.path("forecast")), forecast.Close()))
			forecast, err = engine.OpenPlan(r.path("forecast"))
			r.must(err)
			r.t.Cleanup(func() { _ = forecast.Close() })
			return forecast
		},
		`batch_size was "" and is "2"`: func(r *rig, plan *engine.Plan) *engine.Plan {
			r.stores("subject a", "second b batch_size: 2")
			return plan
		},
		"identity of store second has changed": func(r *rig, plan *engine.Plan) *engine.Plan {
			r.must(folder.Create(r.path("b"), "replaced"))
			return plan
		},
		"does not cover store third": func(r *rig, plan *engine.Plan) *engine.Plan {
			r.stores("subject a", "third b")
			return plan
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t).stores("subject a", "second b")
			plan := change(r, r.SavedPlan())
			_, err := r.Apply(t.Context(), engine.ApplyRequest{Stores: r.Policy.Stores, Saved: plan})
			if _, usage := errors.AsType[retention.UsageError](err); !usage || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
			r.wantFiles("a", everyFile)
			r.wantFiles("b", everyFile)
		})
	}
}

func TestSavedPlanOutlivesARespeltPolicy(t *testing.T) {
	r := newRig(t)
	plan := r.SavedPlan()
	r.Load("# reviewed\nversion: 1\nstores: {subject: {older_than: 30 Days, path: a, kind: folder}}").Try(engine.ApplyRequest{Saved: plan})
	r.wantFiles("a", "young")
}

func TestDamagedPlanFiles(t *testing.T) {
	r := newRig(t)
	r.must(r.MakePlan().Save(r.path("plan")))
	if info, err := os.Stat(r.path("plan")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the plan is %v (%v)", info, err)
	}
	saved, err := os.ReadFile(r.path("plan"))
	r.must(err)
	text := string(saved)
	for damaged, want := range map[string]string{
		"":                 "not a plan",
		"version: 1\n":     "not a plan",
		text[:len(text)/2]: "cut short or changed",
		text + text:        "cut short or changed",
		strings.Replace(text, `"id":"1"`, `"id":"x"`, 1):                 "cut short or changed",
		strings.Replace(text, `"keeptil_plan":1`, `"keeptil_plan":9`, 1): "format 9, newer",
	} {
		r.must(os.WriteFile(r.path("plan"), []byte(damaged), 0o600))
		if _, err := engine.OpenPlan(r.path("plan")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, not %q, for:\n%s", err, want, damaged)
		}
	}
}
