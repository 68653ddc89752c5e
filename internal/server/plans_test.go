package server

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestApprovalIsOfThatVeryPlan(t *testing.T) {
	onEachState(t, hourly+limitedA+withHook, func(r *fixture) {
		one := r.start("one").settle()
		plan := one.pending()
		r.wantIn(r.wantEvents("limited")[0].Text, plan.ID, "over max_items 2")
		r.putOld("a", "later")
		if one.after(time.Hour).pending().ID != plan.ID || len(plan.Sample) != 4 {
			r.Errorf("the plan was replaced, or lacks its items: %v", plan)
		}
		r.wantFiles("a", "1 2 3 4 later young")
		r.wantEvents("")

		one.change(http.StatusNotFound, "/plans/another/approve", "")
		one.change(http.StatusCreated, "/holds", `{"name": "case", "store": "a", "match": "2", "reason": "a dispute"}`)
		one.change(http.StatusAccepted, "/plans/"+plan.ID+"/approve", "")
		two := r.start("two").settle()
		r.wantFiles("a", "2 later young")
		approvals := two.records(audit.Approval)
		if len(approvals) != 1 || approvals[0].Actor != "ann (API)" || approvals[0].Facts["plan"] != plan.ID {
			r.Errorf("the approvals are %v", approvals)
		}
		r.wantIn(one.settle().get("/api/v1/plans"), `"plans":[]`)
		one.change(http.StatusNotFound, "/plans/"+plan.ID+"/approve", "")
	})
}

func TestPlanIsReplacedAfterADay(t *testing.T) {
	s := newFixture(t, hourly+limitedA+withHook).start("one").settle()
	old := s.pending()
	if s.after(25*time.Hour).pending().ID == old.ID {
		t.Error("the old plan still waits")
	}
	s.change(http.StatusNotFound, "/plans/"+old.ID+"/approve", "")
	s.settle().wantFiles("a", everyFile)
	s.wantEvents("limited limited")
}

func TestPlanOfOtherSettingsIsWithdrawnAndStartsNothing(t *testing.T) {
	larger := hourly + strings.Replace(storeA, "30d", "1d", 1) + withHook
	t.Run("approved after the change", func(t *testing.T) {
		s := newFixture(t, hourly+limitedA+withHook).start("one").settle()
		old := s.pending()
		s.reload(larger)
		s.wantIn(s.change(http.StatusNotFound, "/plans/"+old.ID+"/approve", ""), "settings changed")
		s.wantIn(s.settle().get("/api/v1/plans"), `"plans":[]`)
		s.wantRuns("a=limited@0")
		s.wantFiles("a", everyFile)
	})
	t.Run("approved before the change", func(t *testing.T) {
		s := newFixture(t, hourly+limitedA+withHook).start("one").settle()
		s.change(http.StatusAccepted, "/plans/"+s.pending().ID+"/approve", "")
		s.reload(larger)
		s.settle().wantRuns("a=limited@0")
		s.wantFiles("a", everyFile)
		s.wantEvents("limited failed")
	})
	t.Run("the store itself has changed", func(t *testing.T) {
		s := newFixture(t, hourly+limitedA+withHook).start("one").settle()
		s.must(folder.Create(s.path("a"), "another"))
		s.change(http.StatusAccepted, "/plans/"+s.pending().ID+"/approve", "")
		s.wantIn(s.settle().get("/api/v1/plans"), `"plans":[]`)
		s.wantRuns("a=limited@0")
		s.wantEvents("limited failed")
	})
}

func TestPlanGoesOnceAnyRunSucceeds(t *testing.T) {
	r := newFixture(t, hourly+limitedA)
	s := r.start("one").settle()
	r.policy(storeA)
	byHand := r.options("by hand").Engine
	_, err := byHand.Apply(t.Context(), engine.ApplyRequest{Command: audit.ApplyCommand, Stores: byHand.Policy.Stores})
	r.must(err)
	r.wantIn(s.settle().get("/api/v1/plans"), `"plans":[]`)
}

func TestPlanExpiresEvenOnceItsStoreIsGone(t *testing.T) {
	s := newFixture(t, hourly+limitedA).start("one").settle().after(time.Hour)
	s.reload("stores: {b: {kind: folder, path: b, older_than: 30d}}")
	for later, want := range []int{1, 0} {
		v, err := s.after(time.Duration(later) * 91 * 24 * time.Hour).s.readView(t.Context())
		s.must(err)
		files, err := os.ReadDir(s.path(".keeptil/plans"))
		s.must(err)
		if len(plans.all(v)) != want || len(files) != want {
			t.Errorf("there are %v and %v, not %d of each", plans.all(v), files, want)
		}
	}
}
