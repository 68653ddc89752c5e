package obligation_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

var day0 = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func day(n int) time.Time { return day0.AddDate(0, 0, n) }

// site has a 30-day rule, a daily schedule and a 40-day promise.
type site struct {
	*storetest.Bench
	t *testing.T
}

func newSite(t *testing.T, keys, rest string) site {
	s := site{storetest.NewBench(t, folder.Kind), t}
	s.must(folder.Create(s.Dir, "one"))
	s.Load(storetest.Policy("folder", "path: .\nolder_than: 30d\n"+keys) + "schedule: 1d\nobligations: [{name: o, covers: [subject], gone_within: 40d}]\n" + rest)
	return s.on(0)
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s site) on(n int) site {
	s.Clock = func() time.Time { return day(n) }
	return s
}

func (s site) put(name string, n int, payload string) {
	s.must(folder.Put(s.Dir, name, day(n), payload))
}

func (s site) proves(verdict obligation.Verdict, culprit, said string) *obligation.Report {
	s.t.Helper()
	report, err := s.Prove(s.t.Context(), time.Time{}, time.Time{})
	s.must(err)
	got := report.Obligations[0]
	if got.Verdict != verdict || got.Culprit != culprit || got.Basis != obligation.Observed || !strings.Contains(got.Reason, said) {
		s.t.Fatalf("it gives %+v, not %s by %q with %q", got.Conclusion, verdict, culprit, said)
	}
	return report
}

func TestASchedulerThatStopped(t *testing.T) {
	s := newSite(t, "", "")
	s.put("x", -10, "")
	s.proves(obligation.AtRisk, "schedule", "no run has succeeded yet")
	s.MustApply()
	s.on(1).proves(obligation.Met, "", "31d, is within 40d")
	date := s.on(2).proves(obligation.AtRisk, "schedule", "since 2030-01-01").Obligations[0].Date
	if !date.Equal(day(30)) {
		t.Error("it is to fail at", date)
	}
	s.on(31).proves(obligation.Breached, "schedule", "1 overdue")
	s.on(32).MustApply()
	report := s.proves(obligation.Met, "", "")
	breaches, runs := report.Period.Breaches, report.Obligations[0].Findings[0].Runs
	if len(breaches) != 2 || !breaches[0].Time.Equal(day(31)) || !strings.Contains(breaches[1].What, "after its deadline") || runs.LongIntervals != 1 || runs.LongestInterval.String() != "32d" {
		t.Errorf("the past is %+v, with runs %+v", breaches, runs)
	}
	if report, err := s.Prove(t.Context(), day(0), day(30)); err != nil || len(report.Period.Breaches) > 0 {
		t.Errorf("the first month has %+v (%v)", report.Period, err)
	}
}

func TestHoldsPinsAndDoubt(t *testing.T) {
	s := newSite(t, "", "")
	s.put("held", -100, "")
	s.Hold("case", "held")
	s.MustApply()
	seen := s.proves(obligation.Met, "", "").Obligations[0].Findings[0].Observation
	if len(seen.Exceptions) != 1 || seen.Exceptions[0].Hold != "case" || seen.Oldest != nil {
		t.Errorf("%+v", seen)
	}
	s.put("y", -5, "pinned")
	date := s.proves(obligation.AtRisk, "pin on y", "y is kept").Obligations[0].Date
	if !date.Equal(day(35)) {
		t.Error("it is to fail at", date)
	}
	s.must(os.WriteFile(s.Dir+"/data/z", []byte("no-time"), 0o600))
	s.proves(obligation.Unknown, "unreadable time", "cannot be read, such as z")
	s.put("y", -41, "pinned")
	s.proves(obligation.Breached, "pin on y", "kept by pin on y")
	s.must(os.Remove(s.Dir + "/identity"))
	s.proves(obligation.Unknown, "", "could not be read")
}

func TestAnArchiveIsStillTheData(t *testing.T) {
	s := newSite(t, "archive: {to: cold}", "archives: {cold: {url: cold, keep: 7d}}\n")
	s.put("x", -39, "")
	s.MustApply()
	s.proves(obligation.Met, "", "39d, is within")
	s.on(2).MustApply()
	s.proves(obligation.Breached, "", "archive cold, segment subject/old/")
	s.Hold("case", "x")
	s.proves(obligation.Met, "", "")
}

func TestAnyChangedByteFailsABundle(t *testing.T) {
	s := newSite(t, "", "")
	s.put("x", -50, "")
	s.MustApply()
	report := s.proves(obligation.Met, "", "")
	log, err := audit.Open(t.Context(), s.State, "")
	s.must(err)
	stranger, err := audit.Open(t.Context(), newSite(t, "", "").State, "")
	s.must(err)
	for page, stride := range map[bool]int{false: 1, true: 37} {
		file, err := inspect.Evidence(t.Context(), &s.Engine.Env, report, page)
		s.must(err)
		evidence, err := obligation.Verify(file, log.PublicKey())
		s.must(err)
		if len(evidence.Audit.Records) != 3 || evidence.Policy.Settings["stores.subject.older_than"] != "30d" {
			t.Errorf("it has %d records, and the settings %v", len(evidence.Audit.Records), evidence.Policy.Settings)
		}
		if _, err := obligation.Verify(file, stranger.PublicKey()); err == nil {
			t.Error("it verifies with another key")
		}
		for at := 0; at < len(file); at += stride {
			changed := bytes.Clone(file)
			changed[at] ^= []byte{1, 0x20}[at%2]
			if _, err := obligation.Verify(changed, log.PublicKey()); err == nil {
				t.Fatalf("it verifies with byte %d changed: %s", at, changed[max(at-30, 0):at+1])
			}
		}
		evidence.Audit.Records[0].Record = evidence.Audit.Records[1].Record
		forged, err := evidence.Bundle(log)
		s.must(err)
		if _, err := obligation.Verify(forged, log.PublicKey()); err == nil {
			t.Error("it verifies with a record that its proof does not fit")
		}
	}
}

func TestAnEditedLogProvesNothing(t *testing.T) {
	s := newSite(t, "", "")
	s.MustApply()
	db, err := sqldb.OpenSQLite(t.Context(), s.Dir+"/.keeptil/state.db", true)
	s.must(err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), "UPDATE audit_records SET body = replace(body, '2030-01-01T', '2030-01-09T')")
	s.must(err)
	if _, err := s.on(8).Prove(t.Context(), time.Time{}, time.Time{}); !errors.As(err, &audit.VerifyError{}) {
		t.Error("it gives", err)
	}
}
