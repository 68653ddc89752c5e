package server

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestRunsThatDidNothingAreShownAndFillNoLog(t *testing.T) {
	onEachState(t, "schedule: 1min\n"+storeA, func(r *fixture) {
		s := r.start("one").settle().after(time.Minute)
		logged := len(s.records(audit.Run))
		for range 5 {
			s.after(time.Minute)
		}
		s = r.start("restarted").settle()
		if len(s.records(audit.Run)) != logged || len(s.records(audit.Repeat)) > 0 {
			t.Errorf("the log has %v", s.records(audit.Run))
		}
		shown := decoded[status](r, s.get("/api/v1/status")).Stores[0]
		if shown.Health != healthy || !shown.Ended.Equal(r.now()) || !shown.LastSuccess.Equal(r.now()) || !shown.NextRun.Equal(r.now().Add(time.Minute)) {
			t.Errorf("the store is %+v", shown)
		}
		r.wantIn(s.get("/metrics"), `keeptil_runs_total{status="ok",store="a"} 7`)
		r.wantIn(s.get("/page/run?name="+shown.RunID), "It had nothing to record")
		want := s.get("/api/v1/runs/" + shown.RunID)

		r.intercept(func(storetest.Step) error { return errors.New("down") })
		for range 4 {
			s.after(time.Minute)
		}
		r.wantIn(s.get("/metrics"), `keeptil_runs_total{status="ok",store="a"} 7`, `keeptil_runs_total{status="failed",store="a"} 4`)
		r.wantIn(s.get("/api/v1/runs/"+shown.RunID), want)
		if len(s.records(audit.Run)) != logged+1 {
			t.Errorf("the log has %v", s.records(audit.Run))
		}
	})
}

func TestAServerStartsFromTheSavedSummary(t *testing.T) {
	r := newFixture(t, hourly+storeA)
	s := r.start("one").settle().after(time.Hour).after(time.Hour)
	r.putOld("a", "5")
	s.after(time.Hour)
	e := s.s.engine()
	s.must(e.State.Write(t.Context(), func(tx state.Tx) (err error) {
		for _, record := range []audit.Record{{Type: audit.Proof, Facts: map[string]string{"o": "met"}}, {Type: audit.Repair}, {Type: audit.Erasure, Facts: map[string]string{"event": "done"}}} {
			_, err = e.Append(t.Context(), tx, record, nil)
			s.must(err)
		}
		return nil
	}))
	s.s.summaries.savedSize = -summaryEvery
	s.settle()
	loaded, err := loadSummary(t.Context(), &e.Env)
	s.must(err)
	diff := cmp.Diff(s.s.summaries.latest, loaded, cmp.Exporter(func(reflect.Type) bool { return true }))
	if diff != "" {
		t.Error(diff)
	}
}
