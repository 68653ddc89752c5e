package server

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	bothStores = "stores: {a: {kind: folder, path: a, older_than: 30d}, b: {kind: folder, path: b, older_than: 30d}}\n"
	bothGone   = "obligations: [{name: gone, covers: [a], gone_within: 60d}, {name: other, covers: [b], gone_within: 60d}]\n"
)

func (i instance) wantVerdict(name, want string) {
	i.Helper()
	i.wantIn(i.get("/metrics"), `keeptil_obligation_verdict{obligation="`+name+`",verdict="`+want+`"} 1`)
	i.wantIn(i.get("/api/v1/obligations"), `{"name":"`+name+`","verdict":"`+want+`"`)
}

func (r *fixture) wantNotIn(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			r.Errorf("%q is in:\n%s", part, text)
		}
	}
}

func (r *fixture) stopStore(name string)   { r.must(os.Rename(r.path(name), r.path(name+".away"))) }
func (r *fixture) repairStore(name string) { r.must(os.Rename(r.path(name+".away"), r.path(name))) }

// settleBeside does all that is due while a store's run stands still.
func (i instance) settleBeside(store string) {
	i.Helper()
	othersActive := func() bool {
		i.s.jobs.lock.Lock()
		defer i.s.jobs.lock.Unlock()
		for name, stop := range i.s.jobs.stop {
			if stop != nil && name != storeJob(store) {
				return true
			}
		}
		return false
	}
	for i.tick() {
		for othersActive() {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// pauseInNextRun asks for a run that has something to delete, and stops it in its first batch.
func (i instance) pauseInNextRun(store string) (resume func()) {
	i.putOld(store, "5")
	reached, resume := i.pauseAt(storetest.Act)
	i.askForRuns(store).tick()
	<-reached
	return resume
}

func TestTightenedObligationWaitsForNoRun(t *testing.T) {
	for _, busy := range []string{"a", "b"} {
		t.Run("a run of "+busy, func(t *testing.T) {
			s := newFixture(t, hourly+bothStores+bothGone+withToken).start("one").settle()
			s.wantVerdict("gone", "met")
			resume := s.pauseInNextRun(busy)
			s.reload(hourly + bothStores + strings.Replace(bothGone, "60d", "5d", 1) + withToken)
			s.wantVerdict("gone", "unknown")
			s.wantIn(s.get("/api/v1/obligations"), "the policy has changed", `"gone_within":"5d"`)
			s.settleBeside(busy)
			s.wantVerdict("gone", "breached")
			resume()
			s.s.jobs.Wait()
		})
	}
}

func TestObligationOnTwoStoresIsMetOnlyByBoth(t *testing.T) {
	s := newFixture(t, hourly+bothStores+withHook+"obligations: [{name: gone, covers: [a, b], gone_within: 60d}]\n").start("one")
	s.wantVerdict("gone", "unknown")
	s.settle().wantVerdict("gone", "met")
	s.stopStore("b")
	s.after(30*time.Second).wantVerdict("gone", "unknown")
	s.after(time.Minute)
	s.wantIn(s.wantEvents("verdict")[0].Text, "gone is unknown (it was met): b/old")
	s.repairStore("b")
	s.after(10*time.Second).wantVerdict("gone", "met")
	s.wantEvents("verdict")
	var logged []string
	for _, record := range s.records(audit.Proof) {
		logged = append(logged, record.Facts["gone"])
	}
	if strings.Join(logged, " ") != "met unknown met" {
		t.Errorf("the log has the verdicts %v", logged)
	}
}

func TestOutageShowsBetweenRunsAndEndsWithItsRepair(t *testing.T) {
	s := newFixture(t, hourly+bothStores+bothGone).start("one").settle()
	s.stopStore("a")
	s.after(30*time.Second).wantVerdict("gone", "unknown")
	s.wantVerdict("other", "met")
	s.wantIn(s.get("/metrics"), `keeptil_last_run_status{status="ok",store="a"} 0`, `keeptil_last_run_status{status="ok",store="b"} 1`)
	s.wantIn(s.get("/api/v1/status"), `"health":"unreachable","status":"failed"`)
	s.wantIn(s.get("/api/v1/storage"), `"left_out":["a"]`)

	for _, minutes := range []int{60, 1, 5, 15} {
		s.after(time.Duration(minutes) * time.Minute)
	}
	s.repairStore("a")
	s.after(10*time.Second).wantVerdict("gone", "met")
	s.wantRuns("a=ok@0 a=failed@60 a=failed@61 a=failed@66 a=failed@81 a=ok@81 b=ok@0 b=ok@60")
	s.wantIn(s.get("/api/v1/attention"), `{"concerns":[]}`)
	s.wantNotIn(s.get("/api/v1/status")+s.get("/api/v1/storage"), `"error"`, `"stale"`, `"left_out"`)
}

func TestFailedRunIsMadeAgainUnderAMendedPolicy(t *testing.T) {
	s := newFixture(t, keeping("older_than: 30d")).start("one")
	s.intercept(func(step storetest.Step) error {
		if step.Call == storetest.Scan {
			return errors.New("permission denied")
		}
		return nil
	})
	s.settle().after(time.Minute).after(5 * time.Minute).after(15 * time.Minute)
	s.intercept(nil)
	s.reload(keeping("older_than: 30d, password: the-right-one"))
	s.settle().wantRuns("a=failed@0 a=failed@1 a=failed@6 a=failed@21 a=ok@21")
}

func TestDeadlineIsNotMetWhileRunsFail(t *testing.T) {
	s := newFixture(t, hourly+storeA+promised).start("one").settle()
	s.intercept(func(step storetest.Step) error {
		if step.Call == storetest.Open {
			return errors.New("permission denied")
		}
		return nil
	})
	s.after(time.Hour).wantVerdict("gone", "at_risk")
	s.wantIn(s.get("/api/v1/status"), `"health":"failed"`, `"last_run":"2030-01-01T01:00:00Z"`)
	s.intercept(nil)
	s.after(time.Minute).wantVerdict("gone", "met")
}

func TestLateRunsEndAMetVerdict(t *testing.T) {
	s := newFixture(t, hourly+storeA+promised+"serve: {prove_every: 1d, tokens: ["+annWrites+"]}\n").start("one").settle()
	resume := s.pauseInNextRun("a")
	s.must(os.Remove(s.path("a/data/5")))
	s.pass(91 * time.Minute)
	s.wantVerdict("gone", "met")
	s.pass(time.Second)
	s.wantVerdict("gone", "unknown")
	s.settleBeside("a")
	s.wantVerdict("gone", "at_risk") // so prove draws the line at the same time
	s.wantIn(s.get("/api/v1/status"), `"health":"late"`)
	resume()
	s.s.jobs.Wait()
}

func TestHoldOrAProofByHandEndsAMetVerdict(t *testing.T) {
	s := newFixture(t, hourly+storeA+promised+withToken).start("one").settle()
	s.change(http.StatusCreated, "/holds", `{"name": "case", "store": "a", "reason": "why"}`)
	s.wantVerdict("gone", "unknown")
	s.settle().wantVerdict("gone", "met")
	s.change(http.StatusOK, "/holds/release", `{"name": "case", "reason": "settled"}`)
	s.settle().putOld("a", "late")
	_, err := inspect.Prove(t.Context(), &s.options("by hand").Engine.Env, time.Time{}, time.Time{})
	s.must(err)
	s.wantVerdict("gone", "unknown")
	s.settle().wantVerdict("gone", "breached")
}

func TestForecastDoesNotCountWhatWent(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one").settle()
	s.wantIn(s.get("/api/v1/storage"), `{"days":7,"due":{"items":4`)
	s.applyByHand()
	s.wantIn(s.get("/api/v1/storage"), `"cause":"run"`, `"left_out":["a"]`)
	s.wantIn(s.settle().get("/api/v1/storage"), `{"days":7,"due":{"items":0`, `"coming":{"deletions":{"items":1,`)
}

func TestSlowForecastRestsBeforeItIsMadeAgain(t *testing.T) {
	s := newFixture(t, storeA).start("one")
	reached, resume := s.pauseAt(storetest.Scan)
	s.tick()
	<-reached
	s.pass(time.Minute)
	resume()
	s.s.jobs.Wait()
	s.applyByHand()
	s.wantIn(s.after(9*time.Minute).get("/api/v1/storage"), `"cause":"run"`)
	s.wantNotIn(s.after(time.Minute).get("/api/v1/storage"), `"stale"`)
}

func TestRunThatFailsTellsWhatItDid(t *testing.T) {
	s := newFixture(t, hourly+storeA).start("one")
	s.intercept(func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Batch.Items[0].ID == "4" {
			return errors.New("permission denied")
		}
		return nil
	})
	const did = `{"deletions":{"items":3,"bytes":84},"copies":0,"settings":0,"rewrites":0,"failed":1}`
	s.wantIn(s.settle().get("/api/v1/status"), `"last_run":"2030-01-01T00:00:00Z"`, `"last_run_totals":`+did)
	s.wantIn(s.get("/api/v1/runs"), `"totals":`+did)
}

func TestHeldItemsOfAWaitingPlanAreNotDue(t *testing.T) {
	s := newFixture(t, hourly+limitedA+withToken).start("one").settle()
	id := s.pending().ID
	s.putOld("a", "0")
	s.change(http.StatusCreated, "/holds", `{"name": "case", "store": "a", "match": "[023]", "reason": "why"}`)
	s.wantIn(s.get("/api/v1/plans"), `"sample":[]`, `"cause":"hold"`)
	plan := s.settle().pending()
	if plan.ID != id || len(plan.Sample) != 2 || plan.Sample[0].ID != "1" || plan.Sample[1].ID != "4" || plan.Rules[0].Due.Items != 2 {
		t.Errorf("the plan has %+v and %+v", plan.Sample, plan.Rules[0])
	}
	// An approval takes nothing that the plan did not have, so the file 0 is not counted.
	s.change(http.StatusOK, "/holds/release", `{"name": "case", "reason": "settled"}`)
	plan = s.settle().pending()
	if len(plan.Sample) != 4 || plan.Sample[0].ID != "1" || plan.Rules[0].Due.Items != 4 {
		t.Errorf("after the release, the plan has %+v and %+v", plan.Sample, plan.Rules[0])
	}
}

func TestEachRequestForARunIsAnswered(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one").settle()
	resume := s.pauseInNextRun("a")
	s.askForRuns("a") // at the very instant of the first request
	resume()
	s.s.jobs.Wait()
	s.settle().wantRuns("a=ok@0 a=ok@0")
}

func TestRunThatDiedIsNotShownAsRunning(t *testing.T) {
	s := newFixture(t, storeA).start("one")
	s.must(s.s.save(t.Context(), running.set("a", request{Store: "a", By: "the dead copy", At: newYear})))
	s.wantNotIn(s.get("/api/v1/status"), `"running"`)
}

func TestStoreThatReadersLockIsLeftAlone(t *testing.T) {
	r := newFixture(t, hourly+storeA+promised+withToken)
	s := r.start("one")
	s.s.ReadersBlock = func(policy.Store) bool { return true }
	s.settle()
	contacted := func(storetest.Step) error {
		t.Error("the store was contacted")
		return nil
	}
	s.intercept(contacted)
	s.wantIn(s.after(10*time.Minute).get("/api/v1/status"), `"health":"ok"`)

	resume := s.pauseInNextRun("a")
	s.intercept(contacted)
	s.reload(hourly + storeA + strings.Replace(promised, "60d", "5d", 1) + withToken)
	s.tick()
	time.Sleep(100 * time.Millisecond) // a reader that did not wait would be there by now
	s.wantVerdict("gone", "unknown")
	s.intercept(nil)
	resume()
	s.s.jobs.Wait()
	s.settle().wantVerdict("gone", "breached")
}
