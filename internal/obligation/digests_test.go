package obligation_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/redis"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func finding(name string, created time.Time, keepers ...retention.Keeper) retention.Finding {
	return retention.Finding{Names: retention.Named(name, created), Times: retention.Times{Created: created}, Keepers: keepers}
}

func TestEvidenceOfARedisNamesNoKey(t *testing.T) {
	const covered, stray = "run_someone@example.com", "cart_other@example.com"
	ctx, server := t.Context(), testserver.Redis(t, "redis-server")
	s := site{storetest.NewBench(t, redis.Kind), t}
	s.must(server.MSet(ctx, covered, "value", stray, "value", "run_held@example.com", "value").Err())
	s.Load(storetest.Policy("redis", "url: "+server.URL()+"\nkeys: [{name: runs, match: 'run_*', ttl: 30d}]") +
		"schedule: 1d\nobligations: [{name: o, covers: [subject], gone_within: 40d}]\n")
	s.Hold("case", "run_held@example.com")
	report, err := s.Prove(ctx, time.Time{}, time.Time{})
	s.must(err)

	for _, page := range []bool{false, true} {
		file, err := inspect.Evidence(ctx, &s.Engine.Env, report, page)
		s.must(err)
		if strings.Contains(string(file), "example.com") {
			t.Errorf("the evidence names a key:\n%s", file)
		}
		story, err := s.Explain(ctx, s.Policy.Stores[0], covered)
		s.must(err)
		if !audit.IsDigest(story.Digest) || !strings.Contains(string(file), story.Digest) {
			t.Errorf("the evidence lacks %q, the digest of %s", story.Digest, covered)
		}
	}
	told := asJSON(t, report)
	if !strings.Contains(told, covered) {
		t.Errorf("the operator's own report has lost its names: %s", told)
	}
}

func TestDigestsReachEveryTextOfAStore(t *testing.T) {
	s, salt := newSite(t, "", ""), audit.Salt("salt")
	see := func(subject *obligation.Subject, findings ...retention.Finding) *obligation.Observation {
		seen := obligation.NewObservation(day0, retention.FromCreated, *subject.Obligation.GoneWithin)
		for _, finding := range findings {
			seen.See(finding)
		}
		subject.Observations["old"] = seen
		return seen
	}
	for want, fill := range map[string]func(*obligation.Subject){
		"kept by tag " + salt.Digest("ann's"): func(subject *obligation.Subject) {
			see(subject, finding("ann/1", day(-50), retention.Keeper{Kind: "tag", Name: "ann's"}),
				finding("ann/2", day(-50), retention.Keeper{Kind: retention.ByHold, Name: "case"}))
		},
		salt.Digest("ann/1") + " is kept by a link to " + salt.Digest("ann/2"): func(subject *obligation.Subject) {
			see(subject, finding("ann/1", day(-5), retention.Keeper{Kind: retention.ByDoubt, Name: `a link to "ann/2"`}))
		},
		"such as " + salt.Digest("ann/1"): func(subject *obligation.Subject) {
			see(subject, finding("ann/1", time.Time{})).Method = retention.Method{How: `read "ann/1"`, NotObserved: []string{`copies of "ann/1"`}}
		},
		"it could not be read: permission denied": func(subject *obligation.Subject) { see(subject).Error = "open ann/1: permission denied" },
		"the store could not be read: the error":  func(subject *obligation.Subject) { subject.Error = "bad document {who: ann/1}" },
		"keys such as " + salt.Digest(`ann/"1`): func(subject *obligation.Subject) {
			endless := retention.ChainOf(subject.Question.Endless(`keys such as "ann/\"1" never expire`, ""))
			subject.Lifetimes = []retention.Lifetime{{Rule: "old", Longest: []retention.Chain{endless}, Assumptions: []string{`nobody renews "ann/1"`}}}
		},
	} {
		subjects := obligation.Subjects(s.Policy)
		fill(subjects[0])
		history := obligation.NewHistory(s.Policy, time.Time{}, day0)
		history.Add(audit.Record{Type: audit.Run, Run: "1", Facts: map[string]string{"command": audit.ApplyCommand}})
		history.Add(audit.Record{Type: audit.Result, Run: "1", Time: day0, Facts: map[string]string{"subject": "ok"}})
		report := obligation.Evaluate(s.Policy, subjects, history, day0)
		before := asJSON(t, report)

		sent := report.WithDigests(salt)
		got := sent.Obligations[0]
		if strings.Contains(asJSON(t, sent), "ann/") || strings.Contains(asJSON(t, sent), "ann's") || !strings.Contains(got.Reason, want) {
			t.Errorf("wanted %q and no name in: %s", want, asJSON(t, sent))
		}
		if got.Verdict != report.Obligations[0].Verdict || asJSON(t, report) != before {
			t.Errorf("the verdict became %s, or the original changed: %s", got.Verdict, before)
		}
	}
}

func TestExplainTellsWhatAPinsDigestStandsFor(t *testing.T) {
	s := newSite(t, "", "")
	s.put("y", -41, "pinned")
	sent, err := inspect.WithDigests(t.Context(), &s.Engine.Env, s.proves(obligation.Breached, "pin on y", ""))
	s.must(err)
	_, err = s.Explain(t.Context(), s.Policy.Stores[0], strings.TrimPrefix(sent.Obligations[0].Culprit, "pin "))
	if err == nil || !strings.Contains(err.Error(), "stands for pin on y, which is no item; it keeps y") {
		t.Error("it gives", err)
	}
}
