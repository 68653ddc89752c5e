package engine_test

import (
	"os"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const keepsTwoYears = "obligations: [{name: books, covers: subject, keep_at_least: 2y}]\n"

func (r *rig) wantBlocked(rule *engine.RuleReport, items int64, reason string) {
	r.t.Helper()
	for got := range rule.Reasons {
		if strings.Contains(got, reason) && rule.Blocked.Items == items {
			return
		}
	}
	r.t.Errorf("%s has %d blocked by %v, not %d by %q", rule.Rule, rule.Blocked.Items, rule.Reasons, items, reason)
}

func TestMinimumBindsAVerbThatTakesAnotherRoute(t *testing.T) {
	r := newRig(t)
	r.must(folder.Put(r.path("a"), "ancient", newYear.AddDate(-3, 0, 0), ""))
	r.must(os.Symlink(r.path("a"), r.path("link")))
	verbs := r.stores("verb link", "unrelated b").Policy.Stores
	r.Load(storetest.Policy("folder", "path: a\nolder_than: 2y") + keepsTwoYears)
	report := storetest.RequireOK(t, r.Try(engine.ApplyRequest{Stores: verbs, AdHoc: true}))
	r.wantBlocked(report.Rules[0], 6, "obligation books")
	r.wantFiles("a", everyFile)
	r.wantFiles("b", "young")
}

func TestMinimumKeepsASegmentPastItsKeep(t *testing.T) {
	r := newRig(t)
	r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d\narchive: {to: cold}") + "archives: {cold: {url: cold, keep: 7d}}\n" + keepsTwoYears)
	r.must(os.Remove(r.path("a/data/young")))
	r.MustApply()
	r.wantFiles("a", "")

	r.stopClock(newYear.AddDate(0, 11, 0))
	r.wantBlocked(r.MustApply().Rules[1], 2, "obligation books")
	if len(r.Catalog()) != 2 {
		t.Errorf("%d segments are left, not 2", len(r.Catalog()))
	}
	r.stopClock(newYear.AddDate(1, 0, 1))
	r.MustApply()
	segments := len(r.Catalog())
	if segments != 0 {
		t.Errorf("%d segments outlast the obligation", segments)
	}
}
