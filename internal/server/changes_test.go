package server

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
)

// keeping is a policy for the folder a, whose numbered files are a year old.
func keeping(keys string) string {
	return hourly + "stores: {a: {kind: folder, path: a, " + keys + "}}\n"
}

func (r *fixture) applyByHand() {
	r.Helper()
	byHand := r.options("by hand").Engine
	_, err := byHand.Apply(r.Context(), engine.ApplyRequest{Command: audit.ApplyCommand, Stores: byHand.Policy.Stores})
	r.must(err)
}

func (i instance) wantNoPlan() {
	i.Helper()
	i.wantIn(i.get("/api/v1/plans"), `"plans":[]`)
}

func TestChangedPolicyThatDeletesMoreWaitsForApproval(t *testing.T) {
	onEachState(t, keeping("older_than: 2y")+withHook, func(r *fixture) {
		one := r.start("one").settle()
		text, err := os.ReadFile(r.path("keeptil.yaml"))
		r.must(err)
		one.reload(strings.Replace(strings.TrimPrefix(string(text), "version: 1\n"), "older_than: 2y", "older_than: 2d", 1))
		plan := one.after(time.Hour).pending()
		r.wantIn(r.wantEvents("limited")[0].Text, "the policy has changed (older_than), and 5 items are due")

		restarted := r.start("two").after(time.Hour)
		r.wantFiles("a", everyFile)
		restarted.change(http.StatusAccepted, "/plans/"+plan.ID+"/approve", "")
		restarted.settle().wantFiles("a", "")
		approvals := restarted.records(audit.Approval)
		if len(approvals) != 1 || !strings.Contains(approvals[0].Facts["over_limit"], "the policy has changed") {
			r.Errorf("the approvals are %v", approvals)
		}

		r.putOld("a", "later")
		restarted.after(time.Hour).wantFiles("a", "")
	})
}

func TestEachKindOfChangeThatDeletesMoreWaits(t *testing.T) {
	const cold = "archives: {cold: {url: cold, keep: 1y}}\n"
	for name, c := range map[string]struct{ before, after, why string }{
		"a limit is cut off":       {keeping("older_than: 2d, limits: {max_items: 2}"), keeping("older_than: 2d"), "would have stopped at a limit"},
		"a rule's limit is raised": {keeping("older_than: 2d, rule_limits: {max_items: 2}"), keeping("older_than: 2d, rule_limits: {max_items: 9}"), "over max_items 2"},
		"an obligation is cut off": {keeping("older_than: 2d") + "obligations: [{name: books, covers: a, keep_at_least: 6y}]\n", keeping("older_than: 2d"), "keep_at_least on a"},
		"a store is added":         {hourly + "stores: {b: {kind: folder, path: b, older_than: 2y}}\n", keeping("older_than: 2d"), "no policy has been approved"},
		"a store is pointed elsewhere": {
			hourly + "stores: {a: {kind: folder, path: b, older_than: 2d}}\n", keeping("older_than: 2d"), "no policy has been approved",
		},
		"a store is renamed too": {hourly + "stores: {was: {kind: folder, path: a, older_than: 2y}}\n", keeping("older_than: 2d"), "5 items are due"},
		"copying is cut off":     {keeping("older_than: 2y, saves: true, archive: {to: cold}") + cold, keeping("older_than: 2y"), "has stopped archiving"},
	} {
		for _, how := range []string{"reload", "restart"} {
			t.Run(name+" at a "+how, func(t *testing.T) {
				s := newFixture(t, c.before).start("one").settle()
				if how == "reload" {
					s.reload(c.after)
				} else {
					s.policy(c.after)
					s.pass(time.Second)
					s = s.start("two")
				}
				s.wantIn(strings.Join(s.after(time.Hour).pending().OverLimit, "; "), c.why)
				s.start("three").after(time.Hour).wantFiles("a", everyFile)
			})
		}
	}
}

func TestChangeToTheArchiveWaits(t *testing.T) {
	archiving := keeping("older_than: 30d, archive: {to: cold}")
	t.Run("a shorter keep", func(t *testing.T) {
		s := newFixture(t, archiving+"archives: {cold: {url: cold, keep: 1y}}\n").start("one").settle()
		s.reload(archiving + "archives: {cold: {url: cold, keep: 1d}}\n")
		s.wantIn(s.after(2 * retention.Day).pending().OverLimit[0], "(archives.cold.keep), and 2 items are due")
	})
	t.Run("no archive", func(t *testing.T) {
		s := newFixture(t, archiving+"archives: {cold: {url: cold}}\n").start("one").settle()
		s.putOld("a", "later")
		s.reload(keeping("older_than: 30d"))
		s.wantIn(s.after(time.Hour).pending().OverLimit[0], "1 items are due")
		s.wantFiles("a", "later young")
	})
}

func TestChangeWithNothingDueYetWaitsWhenSomethingIs(t *testing.T) {
	s := newFixture(t, keeping("older_than: 30d")).start("one").settle()
	s.reload(keeping("older_than: 12d"))
	s.putOld("a", "later")
	s.after(time.Hour).wantFiles("a", "young")
	s.wantNoPlan()
	s.after(3 * retention.Day).pending()
	s.wantFiles("a", "young")
}

func TestChangeIsAlsoHeldAgainstThePolicyLastApplied(t *testing.T) {
	s := newFixture(t, keeping("older_than: 30d")).start("one").settle()
	s.reload(keeping("older_than: 2y, batch_size: 5"))
	s.putOld("a", "later")
	s.after(time.Hour).reload(keeping("older_than: 30d"))
	s.after(time.Hour).pending()
	s.wantFiles("a", "later young")
}

func TestChangeThatDeletesNoMoreGoesAhead(t *testing.T) {
	for name, after := range map[string]string{
		"a longer window":  keeping("older_than: 2mo, password: first-secret"),
		"another key":      keeping("older_than: 30d, batch_size: 5, password: first-secret"),
		"another password": keeping("older_than: 30d, password: second-secret"),
		"an archive":       keeping("older_than: 30d, password: first-secret, archive: {to: cold}") + "archives: {cold: {url: cold}}\n",
		"another name":     hourly + "stores: {renamed: {kind: folder, path: a, older_than: 30d, batch_size: 5, password: first-secret}}\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t, keeping("older_than: 30d, password: first-secret")).start("one").settle()
			s.putOld("a", "later")
			s.reload(after)
			s.after(time.Hour).wantFiles("a", "young")
			baselines, err := s.s.Engine.State.Memos("baselines").Load(t.Context(), "")
			s.must(err)
			for store, text := range baselines {
				if strings.Contains(text, "-secret") {
					t.Errorf("the state has the password of store %s: %s", store, text)
				}
			}
		})
	}
}

func TestApplyByHandApprovesTheChange(t *testing.T) {
	s := newFixture(t, keeping("older_than: 2y")).start("one").settle()
	s.reload(keeping("older_than: 30d"))
	s.after(time.Hour).pending()
	s.applyByHand()
	s.putOld("a", "later")
	s.after(time.Hour).wantFiles("a", "young")
	s.wantNoPlan()
}

func TestApprovalOfChangesCanBeTurnedOff(t *testing.T) {
	s := newFixture(t, keeping("older_than: 2y")).start("one").settle()
	s.reload(keeping("older_than: 30d") + "serve: {approve_changes: false}\n")
	s.after(time.Hour).wantFiles("a", "young")
}

func TestSavingGoesOnWhileAChangeWaits(t *testing.T) {
	s := newFixture(t, keeping("older_than: 2y, saves: true")).start("one").settle()
	s.reload(keeping("older_than: 2d, saves: true"))
	s.putOld("a", "later")
	s.after(time.Hour).pending()
	for _, rule := range []string{"extended", "copied"} {
		saved, err := folder.Read(s.path("a"), rule)
		if _, found := saved["later"]; !found {
			t.Errorf("the new file was not %s (%v)", rule, err)
		}
	}
}

// A state from before baselines has only the audit log to tell what was applied last.
func TestStateWithoutBaselinesGoesByTheAuditLog(t *testing.T) {
	for window, left := range map[string]string{"30d": "young", "2d": "later young"} {
		t.Run(window, func(t *testing.T) {
			r := newFixture(t, keeping("older_than: 2y"))
			r.applyByHand()
			r.policy(keeping("older_than: 30d"))
			r.applyByHand()
			r.must(r.options("eraser").Engine.State.Memos("baselines").Save(t.Context(), map[string]string{"a": ""}))
			r.putOld("a", "later")
			r.policy(keeping("older_than: " + window))
			r.start("one").after(time.Hour).wantFiles("a", left)
		})
	}
}
