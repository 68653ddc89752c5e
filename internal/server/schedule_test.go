package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestEachStoreKeepsItsOwnSchedule(t *testing.T) {
	s := newFixture(t, hourly+`stores:
  a: {kind: folder, path: a, older_than: 30d}
  b: {kind: folder, path: b, older_than: 30d, schedule: "30 1 * * *"}`).start("one").settle()
	s.wantFiles("a", "young")
	s.wantFiles("b", everyFile)
	for _, minutes := range []int{59, 1, 29, 1, 30} {
		s.after(time.Duration(minutes) * time.Minute)
	}
	s.wantRuns("a=ok@0 a=ok@60 a=ok@120 b=ok@90")
	command := s.records(audit.Run)[0].Facts["command"]
	if command != audit.ApplyCommand {
		t.Errorf("prove would not count a run of %q", command)
	}
}

func TestRunsDoNotDrift(t *testing.T) {
	s := newFixture(t, hourly+storeA).start("one").settle().after(time.Hour + 10*time.Millisecond)
	s.wantIn(s.get("/api/v1/status"), `"next_run":"2030-01-01T02:00:00Z"`)
}

func TestOneRunMakesUpForDowntime(t *testing.T) {
	for schedule, want := range map[string]string{"1h": "a=ok@0 a=ok@600", `"30 * * * *"`: "a=ok@600"} {
		t.Run(schedule, func(t *testing.T) {
			r := newFixture(t, "schedule: "+schedule+"\n"+storeA)
			r.start("first").settle()
			r.pass(10 * time.Minute)
			r.start("restarted in time").settle()
			r.pass(590 * time.Minute)
			r.start("restarted late").settle().after(time.Minute).wantRuns(want)
		})
	}
}

func TestStoreWithNoScheduleRunsOnlyWhenAsked(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one").settle().after(48 * time.Hour)
	s.wantFiles("a", everyFile)
	s.change(http.StatusAccepted, "/runs", `{"store": "a"}`)
	s.settle().wantRuns("a=ok@2880")
	s.wantIn(s.get("/api/v1/runs"), `"trigger":"request","actor":"ann (API)"`, `"done_items":4`)
}

func TestFailureIsRetriedAndToldOnce(t *testing.T) {
	r := newFixture(t, hourly+storeA+withHook)
	r.intercept(func(storetest.Step) error { return errors.New("no route to <!channel>") })
	s := r.start("one").settle()
	for range 30 {
		s.after(time.Minute)
	}
	s.wantIn(s.wantEvents("failed")[0].Text, "store a failed: the error is left out")
	s.wantIn(s.get("/metrics"), `keeptil_last_run_status{status="failed",store="a"} 1`)
	r.intercept(nil)
	s.after(51 * time.Minute).wantRuns("a=failed@0 a=failed@1 a=failed@6 a=failed@21 a=ok@81")
	s.wantEvents("recovered")
}

func TestCopiesRunEachSlotOnce(t *testing.T) {
	onEachState(t, hourly+storeA+withHook, func(r *fixture) {
		all := []instance{r.start("one"), r.start("two"), r.start("three")}
		for range 5 {
			var racing sync.WaitGroup
			for _, s := range all {
				racing.Go(func() { s.settle() })
			}
			racing.Wait()
			r.pass(time.Hour)
		}
		all[0].wantRuns("a=ok@0 a=ok@60 a=ok@120 a=ok@180 a=ok@240")
		r.wantEvents("")
		busy, idle := all[0].get("/api/v1/storage"), r.start("idle").get("/api/v1/storage")
		if busy != idle {
			r.Errorf("one copy shows %s, and another %s", busy, idle)
		}
	})
}

func TestStoreThatAnotherRunHasIsNoFailure(t *testing.T) {
	r := newFixture(t, hourly+storeA+withHook)
	s, byHand := r.start("one"), r.options("by hand").Engine
	reached, resume := r.pauseAt(storetest.Act)
	ended := make(chan error)
	go func() {
		_, err := byHand.Apply(t.Context(), engine.ApplyRequest{Command: audit.ApplyCommand, Stores: byHand.Policy.Stores})
		ended <- err
	}()
	<-reached
	s.settle()
	resume()
	r.must(<-ended)
	s.after(time.Minute).wantRuns("a=ok@0")
	r.wantEvents("")
}

func TestOtherCopyShowsTheRunAndLeavesItAlone(t *testing.T) {
	r := newFixture(t, hourly+storeA+withHook)
	one, two := r.start("one"), r.start("two")
	resume := one.pauseInRun()
	r.wantIn(two.settle().get("/api/v1/status"), `"running":{"store":"a","by":"one"`)
	resume()
	one.s.jobs.Wait()
	two.after(time.Minute).wantRuns("a=ok@0")
	r.wantEvents("")
}

func TestRunThatDiedIsMadeAgain(t *testing.T) {
	s := newFixture(t, hourly+storeA+withHook).start("next")
	log, err := audit.Open(t.Context(), s.s.Engine.State, "")
	s.must(err)
	s.must(s.s.Engine.State.Write(t.Context(), func(tx state.Tx) error {
		_, err := log.Append(t.Context(), tx, audit.Record{Type: audit.Run, Run: "died", Time: newYear, Facts: map[string]string{"command": audit.ApplyCommand}}, nil)
		return err
	}))
	s.must(s.s.save(t.Context(), running.set("a", request{Store: "a", By: "the dead copy", At: newYear})))
	s.after(time.Second).wantRuns("a=ok@0")
	shown := decoded[status](s.fixture, s.get("/api/v1/status")).Stores[0].Running
	if shown != nil {
		t.Errorf("%v still shows", shown)
	}
	s.wantEvents("")
}

func TestStopFinishesTheBatchInHand(t *testing.T) {
	r := newFixture(t, hourly+storeA+withHook)
	s := r.start("one")
	s.call(http.StatusServiceUnavailable, "GET /readyz", "")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	r.must(err)
	reached, resume := r.pauseAt(storetest.Act)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.s.Run(ctx, listener) }()
	<-reached
	s.get("/readyz")
	stop()
	response, err := http.Get("http://" + listener.Addr().String() + "/healthz")
	r.must(err)
	body, err := io.ReadAll(response.Body)
	r.must(errors.Join(err, response.Body.Close()))
	r.wantIn(string(body), "ok")
	resume()
	r.must(<-ended)
	s.call(http.StatusServiceUnavailable, "GET /readyz", "")
	r.wantFiles("a", "4 young")
	intents, outcomes := len(s.records(audit.Intent)), len(s.records(audit.Outcome))
	if intents != 1 || outcomes != 1 {
		t.Errorf("%d intents have %d outcomes", intents, outcomes)
	}
	r.start("next").after(time.Minute).wantFiles("a", "young")
	r.wantEvents("")
}

func TestReload(t *testing.T) {
	const both = "stores: {a: {kind: folder, path: a, older_than: 30d}, b: {kind: folder, path: b, older_than: 30d}}\n"
	s := newFixture(t, hourly+storeA+withHook).start("one").settle()
	for text, why := range map[string]string{
		"shedule: 1h\n" + both:              "unknown key",
		hourly + both + "state: other.db\n": "needs a restart",
		hourly + both + "serve: {tokens: [{name: x, access: read, token: '${NOPE}'}]}": "${NOPE} is not set",
	} {
		s.reload(text)
		s.s.watchPolicy(t.Context())
		s.wantIn(s.settle().get("/api/v1/status"), why)
		s.wantIn(s.get("/metrics"), "keeptil_policy_rejected 1")
		s.wantEvents("policy_rejected")
	}
	s.putOld("a", "5")
	s.after(time.Hour).wantFiles("a", "young")

	s.policy(hourly + both)
	s.s.watchPolicy(t.Context())
	s.settle().wantFiles("b", everyFile) // it could be half written
	s.s.watchPolicy(t.Context())
	s.change(http.StatusUnauthorized, "/plans/"+s.settle().pending().ID+"/approve", "") // the new store waits, and the token has gone
	s.wantIn(s.get("/metrics"), "keeptil_policy_rejected 0")
}

func TestChangedRuleStopsItsRun(t *testing.T) {
	s := newFixture(t, hourly+storeA).start("one")
	resume := s.pauseInRun()
	s.reload(hourly + "stores: {a: {kind: folder, path: a, older_than: 30y}}")
	resume()
	s.s.jobs.Wait()
	s.after(time.Hour).wantFiles("a", "4 young")
}
