package obligation_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (s site) atHour(n int) site {
	s.Clock = func() time.Time { return day0.Add(time.Duration(n) * time.Hour) }
	return s
}

func (s site) wantLog(want string) {
	s.t.Helper()
	got := strings.Join(storekit.Map(s.Records(), func(r audit.Record) string { return string(r.Type) }), " ")
	if got != want {
		s.t.Errorf("the log is %q, not %q", got, want)
	}
}

func (s site) wantRuns(report *obligation.Report, want string) {
	s.t.Helper()
	r := report.Obligations[0].Findings[0].Runs
	got := fmt.Sprintf("last %v ok %d unlogged %d failed %d late %d longest %s", r.Last.Sub(day0).Hours(), r.Succeeded, r.Unlogged, r.Failed, r.LongIntervals, r.LongestInterval)
	if got != want {
		s.t.Errorf("the runs are %q, not %q", got, want)
	}
}

func TestRunsThatDidNothingStillCount(t *testing.T) {
	var failure error
	s := site{storetest.NewBench(t, storetest.Intercept(folder.Kind, func(storetest.Step) error { return failure })), t}
	s.must(folder.Create(s.Dir, "one"))
	s.Load(storetest.Policy("folder", "path: .\nolder_than: 30d") + "schedule: 1h\nobligations: [{name: o, covers: [subject], gone_within: 40d}]")
	runEachHour := func(first, last int) {
		for hour := first; hour <= last; hour++ {
			s.atHour(hour).Try(engine.ApplyRequest{})
		}
	}
	runEachHour(0, 30)
	s.wantLog("run result repeat")
	report := s.proves(obligation.Met, "", "")
	s.wantRuns(report, "last 30 ok 31 unlogged 6 failed 0 late 0 longest 1h")
	page, err := inspect.Evidence(t.Context(), &s.Engine.Env, report, true)
	s.must(err)
	evidence, err := obligation.Verify(page, s.Log().PublicKey())
	s.must(err)
	if !strings.Contains(string(page), "The last 6 had nothing to record") || evidence.Audit.Records[0].Seq != 2 {
		t.Errorf("the page is %s", page)
	}

	_, err = s.RotateKey(t.Context(), "")
	s.must(err)
	failure = errors.New("down")
	runEachHour(31, 40)
	failure = nil
	s.wantRuns(s.proves(obligation.AtRisk, "schedule", "since 2030-01-02T06"), "last 30 ok 31 unlogged 0 failed 10 late 0 longest 1h")
	runEachHour(41, 43)
	runEachHour(50, 51)
	s.put("x", -31, "")
	runEachHour(52, 53)
	s.wantLog("run result repeat proof rotation repeat run result proof repeat run result repeat run result repeat run intent outcome result")
	s.wantRuns(s.proves(obligation.Met, "", ""), "last 53 ok 38 unlogged 1 failed 10 late 2 longest 11h")
	report, err = s.Prove(t.Context(), day0.Add(20*time.Hour), day0.Add(35*time.Hour))
	s.must(err)
	s.wantRuns(report, "last 53 ok 11 unlogged 1 failed 5 late 0 longest 1h")
}

func TestForgedRepeatsProveNothing(t *testing.T) {
	s := newSite(t, "", "")
	s.atHour(0).MustApply()
	s.atHour(1).MustApply()
	s.must(s.State.Write(t.Context(), func(tx state.Tx) error {
		memos, err := tx.SealedMemos(t.Context(), "")
		for name, text := range memos {
			s.must(tx.SaveSealedMemo(t.Context(), name, strings.ReplaceAll(text, "[3600]", "[3600,86400,86400]")))
		}
		return err
	}))
	s.on(2).proves(obligation.AtRisk, "schedule", "since 2030-01-01T00")
}

func TestAProofFromABookmarkSaysWhatAFullOneDoes(t *testing.T) {
	s := newSite(t, "", "")
	s.put("overdue", -50, "")
	s.put("recent", -31, "")
	s.MustApply()
	s.must(s.State.Write(t.Context(), func(tx state.Tx) (err error) {
		for n := 0; n < 300 && err == nil; n++ {
			_, err = s.Append(t.Context(), tx, audit.Record{Type: audit.Segment}, nil)
		}
		return err
	}))
	s.promises("30d", "", "gone_within: 40d", "").proves(obligation.Met, "", "")
	s.on(1).MustApply()
	if s.proves(obligation.Met, "", "").Period.Log.Earlier != 304 {
		t.Error("the log was read again")
	}

	// Under another obligation the same records mean something else.
	s.promises("35d", "", "keep_at_least: 35d, gone_within: 45d", "").proves(obligation.Breached, "audit record 2", "removed data")
	resumed := s.on(2).proves(obligation.Breached, "audit record 2", "removed data")
	full, err := s.Prove(t.Context(), time.Time{}, day(2))
	s.must(err)
	if resumed.Period.Log.Earlier == 0 || !resumed.Period.Log.EarlierTo.Equal(day(1)) || full.Period.Log.Earlier != 0 {
		t.Errorf("they say %+v and %+v", resumed.Period.Log, full.Period.Log)
	}
	resumed.Period.Log = full.Period.Log
	got, err := json.Marshal(resumed)
	s.must(err)
	want, err := json.Marshal(full)
	s.must(err)
	if string(got) != string(want) || len(full.Period.Breaches) != 2 {
		t.Errorf("from a bookmark it says\n%s\nand else\n%s", got, want)
	}
}
