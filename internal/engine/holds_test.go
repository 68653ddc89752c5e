package engine_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestHoldFollowsTheStoreAndNotItsName(t *testing.T) {
	r := newRig(t)
	r.Hold("case", "1")
	r.must(os.Rename(r.path("a"), r.path("moved")))
	r.stores("subject b", "renamed moved")
	storetest.RequireOK(t, r.Try(engine.ApplyRequest{Stores: r.Policy.Stores[:1]}))
	r.wantFiles("b", "young")
	r.MustApply()
	r.wantFiles("moved", "1 young")
	if holds, err := r.Holds(t.Context()); err != nil || holds[0].Store != "renamed" {
		t.Errorf("the holds are %+v (%v)", holds, err)
	}
}

func TestHoldBindsAJobOutsideThePolicy(t *testing.T) {
	r := newRig(t)
	r.Hold("case", "1")
	adHoc := r.stores("other-route a").Policy.Stores
	r.stores("unrelated b")
	storetest.RequireOK(t, r.Try(engine.ApplyRequest{Stores: adHoc, AdHoc: true}))
	r.wantFiles("a", "1 young")
}

func TestUnmatchedHoldStopsApply(t *testing.T) {
	for name, lose := range map[string]func(*rig){
		"store removed":  func(r *rig) { r.stores("second b") },
		"store replaced": func(r *rig) { r.must(folder.Create(r.path("a"), "restored")) },
		"renamed and down": func(r *rig) {
			r.stores("second b", "renamed nowhere")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).stores("second b", "subject a")
			r.Hold("case", "1")
			lose(r)
			notes := r.MakePlan().Report().Stores[0].Notes
			if len(notes) != 1 || notes[0].Topic != "lost_hold" {
				t.Errorf("the plan's notes are %+v", notes)
			}
			r.wantFailure(r.apply().Stores[0], `legal hold "case" (placed on folder store subject) can no longer be matched`)
			r.wantFiles("a", everyFile)
			r.wantFiles("b", everyFile)
			r.Release("case")
			r.apply()
			r.wantFiles("b", "young")
		})
	}
}

func TestHoldMovesToARestoredStoreAsTheRefusalSays(t *testing.T) {
	r := newRig(t)
	r.Hold("old", "1")
	r.must(folder.Create(r.path("a"), "restored"))
	r.Hold("new", "1")
	r.Release("old")
	r.MustApply()
	r.wantFiles("a", "1 young")
	r.wantMarkers("a", 1)
}

func TestHeldStoreThatIsDownDoesNotStopOthers(t *testing.T) {
	r := newRig(t).stores("subject a", "second b")
	r.Hold("case", "1")
	r.must(os.Rename(r.path("a"), r.path("away")))
	r.wantFailure(r.apply().Stores[0], "no such file")
	r.wantFiles("b", "young")

	if report, err := r.ReleaseHold(t.Context(), "case", "settled"); err != nil || report.Notes[0].Topic != "not_lifted" {
		t.Errorf("the release is %+v (%v)", report, err)
	}
	r.must(os.Rename(r.path("away"), r.path("a")))
	r.MustApply()
	r.wantMarkers("a", 0)
}

func TestOneNameHasManyPatternsAndOneRelease(t *testing.T) {
	r := newRig(t)
	r.Hold("case", "1")
	r.Hold("case", "1")
	report := r.Hold("case", "later*")
	if report.Matched.Items != 0 || report.Notes[0].Topic != "matched_nothing" || report.Notes[1].Topic != "existing_name" {
		t.Errorf("an idle hold gives %+v", report)
	}
	r.Hold("other", "2")
	r.wantMarkers("a", 3)
	r.Release("case")
	r.wantMarkers("a", 1)
	r.wantLog("hold resolution hold resolution hold resolution release release")
	got := r.recordsOf(audit.Release)[0]
	if got.Reason != "settled" || got.Hold.Owner != "legal" {
		t.Errorf("the release is %+v", got)
	}
	r.MustApply()
	r.wantFiles("a", "2 young")
}

func TestMarkerOfALostState(t *testing.T) {
	r := newRig(t)
	r.must(os.WriteFile(r.path("a/holds/elsewhere"), []byte("case"), 0o600))
	rule := r.MakePlan().Report().Rules[0]
	if rule.Due.Items != 0 || rule.Blocked.Items != 6 {
		t.Errorf("the plan is %+v", rule)
	}
	_, err := legalhold.RemoveMarker(t.Context(), &r.Engine.Env, r.Policy.Stores[0], "case", "the state is lost")
	r.must(err)
	r.wantLog("release")

	r.once(storetest.Acted, func() error { return os.WriteFile(r.path("a/holds/elsewhere"), []byte("mid-run"), 0o600) })
	r.wantFailure(r.apply().Stores[0], `"mid-run"`)
	r.wantFiles("a", "4 5 6 young")
}

func TestNewHoldNamesTheBatchInFlight(t *testing.T) {
	r := newRig(t)
	r.Margins.HoldWait = 10 * time.Millisecond
	r.once(storetest.Act, func() error {
		report, err := r.AddHold(t.Context(), r.Policy.Stores[0], retention.Hold{Name: "case", Match: retention.WholeStore()})
		if report == nil || err == nil || !strings.Contains(err.Error(), "(subject/old, 3 items)") {
			t.Errorf("the hold gives %+v (%v)", report, err)
		}
		return nil
	})
	r.wantCounts(r.MustApply().Rules[0], "due 3 held 3 done 3 failed 0 skipped 0")
	r.wantFiles("a", "4 5 6 young")
}

func TestNewHoldSettlesADeadRunsBatch(t *testing.T) {
	r := newRig(t)
	r.once(storetest.Look, func() error { return errors.New("cut off") })
	r.wantFailure(r.apply().Stores[0], "the next run will")
	r.Hold("case", "*")
	got := r.recordsOf(audit.Outcome)
	if len(got) != 1 || !got[0].Settled || got[0].Done.Items != 3 {
		t.Errorf("the outcomes are %+v", got)
	}
}

func TestReleaseLiftsNothingUnderAnotherStatesHold(t *testing.T) {
	r := newRig(t)
	r.Hold("case", "1")
	r.must(os.WriteFile(r.path("a/holds/elsewhere"), []byte("theirs"), 0o600))
	r.Release("case")
	r.wantMarkers("a", 2)
	r.must(os.Remove(r.path("a/holds/elsewhere")))
	r.MustApply()
	r.wantMarkers("a", 0)
}

func TestTheEngineKeepsHeldItemsThatAKindWouldDelete(t *testing.T) {
	r := newRig(t).stores("subject a ignores_holds: true")
	r.Hold("before the plan", "1")
	plan := r.SavedPlan()
	if plan.Report().Rules[0].Held.Items != 1 {
		t.Errorf("the plan has %+v", plan.Report().Rules[0])
	}
	r.Hold("after the plan", "2")
	r.Try(engine.ApplyRequest{Saved: plan})
	r.wantFiles("a", "1 2 young")
}
