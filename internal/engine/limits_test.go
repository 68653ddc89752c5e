package engine_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestLimitsStopOnlyTheirStore(t *testing.T) {
	for keys, want := range map[string]string{
		"limits: {max_percent: 85}":   "subject/old: 6 of 7 items are due (85.7%), over max_percent 85",
		"limits: {max_items: 5}":      "subject: 6 items are due, over max_items 5",
		"limits: {max_bytes: 125}":    "subject: 126 bytes are due, over max_bytes 125",
		"rule_limits: {max_items: 5}": "subject/old: 6 items are due, over max_items 5",
	} {
		t.Run(keys, func(t *testing.T) {
			r := newRig(t).stores("subject a "+keys, "within b limits: {max_percent: 86, max_items: 6, max_bytes: 126}")
			store := r.apply().Stores[0]
			if store.Status != engine.Limited || strings.Join(store.OverLimit, "; ") != want {
				t.Errorf("got %+v", store)
			}
			r.wantFiles("a", everyFile)
			r.wantFiles("b", "young")

			r.Hold("not-due", "[12]")
			r.MustApply()
			r.wantFiles("a", "1 2 young")
		})
	}
}

func TestApprovalIsOfOnePlanAndIsAudited(t *testing.T) {
	r := newRig(t).stores("subject a limits: {max_items: 1}")
	stopped := r.apply()
	r.must(folder.Put(r.path("a"), "late", newYear.AddDate(-1, 0, 0), ""))
	for _, approved := range []bool{false, true} {
		plan, err := engine.OpenPlan(stopped.SavedPlan)
		r.must(err)
		report := r.Try(engine.ApplyRequest{Saved: plan, OverLimit: approved})
		if report.Any(engine.Limited) == approved {
			t.Errorf("approved: %v, and the store is %+v", approved, report.Stores[0])
		}
		r.must(plan.Close())
	}
	r.wantFiles("a", "late young")
	got := r.recordsOf(audit.Approval)
	if len(got) != 1 || got[0].Facts["plan"] != stopped.Plan || !strings.Contains(got[0].Facts["over_limit"], "max_items 1") {
		t.Errorf("the approvals are %+v", got)
	}
}

func TestKeepItemsExpiresListsAndStoppedPlans(t *testing.T) {
	r := newRig(t).stores("subject a", "limited b limits: {max_items: 1}")
	stopped := r.apply().SavedPlan
	r.stores("subject a")
	for _, days := range []int{90, 91} {
		r.stopClock(newYear.AddDate(0, 0, days))
		r.MustApply()
		_, err := os.Stat(stopped)
		planGone, listGone := errors.Is(err, fs.ErrNotExist), r.listExpired(r.recordsOf(audit.Intent)[0])
		if planGone != (days > 90) || listGone != (days > 90) {
			t.Errorf("after %d days the plan is gone: %v, and the list: %v", days, planGone, listGone)
		}
	}
}

func (r *rig) listExpired(record audit.Record) bool {
	return errors.Is(r.State.Read(r.t.Context(), func(tx state.Tx) error {
		_, err := audit.Items(r.t.Context(), tx, record)
		return err
	}), audit.ErrItemsExpired)
}
