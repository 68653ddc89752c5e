package jetstream_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	met      = obligation.Met
	atRisk   = obligation.AtRisk
	unknown  = obligation.Unknown
	breached = obligation.Breached
)

// promise loads an hourly policy with one obligation on rule r.
func (f *fixture) promise(rule, promise string) *fixture {
	f.t.Helper()
	f.Load(f.policy(rule) + "schedule: 1h\n" + storetest.Promise("r", promise))
	return f
}

func keptBy(story *inspect.Story) string {
	var keepers []string
	for _, keeper := range story.KeptBy {
		keepers = append(keepers, keeper.String())
	}
	return strings.Join(keepers, ", ")
}

func TestVerdictsByThePolicyAlone(t *testing.T) {
	t.Parallel()
	const archives = "archives: {cold: {url: cold, keep: 1y}, brief: {url: brief, keep: 5d}, ever: {url: ever}}\n"
	b := storetest.NewBench(t, jetstream.Kind)
	for _, c := range []struct {
		rule, promise string
		verdict       obligation.Verdict
		culprit       string
	}{
		{"max_age: 30d", "gone_within: 31d, keep_at_least: 30d", met, ""},
		{"max_age: 30d", "gone_within: 29d", breached, "streams.0.max_age"},
		{"max_age: 5min", "gone_within: 30min", breached, "schedule"},
		{"max_age: 30d", "gone_within: 1s, from: deleted", met, ""},
		{"max_messages: 9", "gone_within: 9y", unknown, "streams.0.max_age"},
		{"max_messages: 9", "keep_at_least: 1d", unknown, "streams.0.max_age"},
		{"max_age: 30d, archive: {to: cold}", "gone_within: 1y 4d, keep_at_least: 1y", met, ""},
		{"max_age: 30d, archive: {to: cold}", "gone_within: 1y", breached, "archives.cold.keep"},
		{"max_age: 30d, archive: {to: cold}", "gone_within: 1d, from: deleted", breached, "archives.cold.keep"},
		{"max_age: 30d, archive: {to: ever}", "gone_within: 99y", breached, "archives.ever.keep"},
		{"max_age: 30d, archive: {to: ever}", "keep_at_least: 99y", met, ""},
		{"max_age: 30d, archive: {to: brief}", "keep_at_least: 31d", breached, "streams.0.max_age"},
		{"max_age: 30d, archive: {to: cold, subjects: a.>}", "keep_at_least: 31d", breached, "streams.0.max_age"},
		{"max_age: 30min, archive: {to: cold}", "keep_at_least: 1d", breached, "streams.0.max_age"},
	} {
		t.Log(c.rule, " against ", c.promise)
		store := storetest.Policy("jetstream", "url: ${UNSET}\nstreams: [{name: r, match: s, "+c.rule+"}]")
		b.Load(store+archives+"schedule: 1h\n"+storetest.Promise("r", c.promise)).WantOffline(c.verdict, c.culprit)
	}
	for match, verdict := range map[string]obligation.Verdict{"s": breached, "'*'": met} {
		store := storetest.Policy("jetstream", "url: nats://host\nstreams: [{match: "+match+", max_age: 1d}]")
		b.Load(store+"schedule: 1h\n"+storetest.Promise("", "gone_within: 2d")).WantOffline(verdict, "")
	}
}

func TestAHundredMessagesASecondAgainstThirtyDays(t *testing.T) {
	t.Parallel()
	const usual, month = "match: s, max_age: 30d, max_messages: 10_000_000", "keep_at_least: 30d"
	f := newFixture(t).promise(usual, month)
	f.create(js.StreamConfig{Name: "s"}, 3)
	f.WantProof(met, "")
	f.publish("s", 147)
	first := f.info("s").State.FirstTime
	time.Sleep(time.Until(first.Add(1500 * time.Millisecond)))

	f.MustApply()
	before := time.Now()
	risk := f.WantProof(atRisk, "streams.0.max_messages")
	full := func(at time.Time) time.Time { return first.Add(at.Sub(first) / 149 * 10_000_000) }
	if risk.Date.Before(full(before).Add(-time.Minute)) || risk.Date.After(full(time.Now()).Add(time.Minute)) {
		t.Errorf("the stream is to be full at %s, not near %s", risk.Date, full(before))
	}
	f.promise(usual+", archive: {to: cold}", month).WantProof(met, "")
	f.promise(usual+", archive: {to: cold, subjects: s.>}", month).WantProof(met, "")
	f.promise(usual+", archive: {to: cold, subjects: s.t1.>}", month).WantProof(atRisk, "max_messages")

	const tight = "match: s, max_age: 30d, max_messages: 100"
	f.rule(tight).MustApply()
	got := f.promise(tight, month).WantProof(breached, "streams.0.max_messages")
	if got.Basis != obligation.Observed || len(got.Findings[0].Fixes) > 0 || strings.Contains(got.Reason, "would take") { // two seconds are too few to advise from
		t.Errorf("%+v", got)
	}
	// The stream does not last from one run to the next.
	f.promise("match: s, max_age: 30d, max_messages: 100, archive: {to: cold}", month).WantProof(breached, "max_messages")
	f.promise(usual, month).WantProof(breached, "until a run raises")
}

func TestOnlyWhatTheArchiveAddsNeedsRuns(t *testing.T) {
	t.Parallel()
	const rule = "match: s, max_age: 30d, archive: {to: cold}"
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 3)
	f.promise(rule, "keep_at_least: 29d").WantProof(met, "")
	f.promise(rule, "keep_at_least: 90d").WantProof(atRisk, "schedule")
	f.MustApply()
	f.WantProof(met, "")
	f.promise(rule, "gone_within: 1y 4d").WantProof(met, "")
}

func TestStreamsThatBreakAPromise(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "plain"}, 3)
	f.create(js.StreamConfig{Name: "queue", Retention: js.WorkQueuePolicy}, 3)
	f.create(js.StreamConfig{Name: "last", MaxMsgsPerSubject: 1}, 3)
	f.create(js.StreamConfig{Name: "sealed"}, 3)
	sealed := f.info("sealed").Config
	sealed.Sealed = true
	get(f.js.UpdateStream(t.Context(), sealed))
	f.create(js.StreamConfig{Name: "ttl", AllowMsgTTL: true}, 0)
	f.send("ttl.a", nats.Header{"Nats-TTL": {"never"}}, planted)

	f.promise("match: plain, max_messages: 1000", "gone_within: 1y").WantProof(breached, "streams.0.max_age")
	f.promise("match: sealed, max_age: 1d", "gone_within: 1y").WantProof(breached, "streams.0.match")
	f.promise("match: queue, max_age: 1d", "keep_at_least: 1h").WantProof(breached, "work-queue")
	f.promise("match: last, max_age: 1d", "keep_at_least: 1h").WantProof(unknown, "")
	f.promise("match: ttl, max_age: 1d", "gone_within: 2d").MustApply()
	date := f.WantProof(atRisk, "Nats-TTL: never").Date
	if !date.Equal(f.info("ttl").State.FirstTime.Add(2 * retention.Day)) {
		t.Error("it is to fail at", date)
	}
	story := f.WantStanding("ttl/ttl.a", retention.Live)
	if !story.Earliest.IsZero() || keptBy(story) != "Nats-TTL: never, max_age" {
		t.Errorf("%+v", story)
	}
	f.Load(f.policy("match: ttl, max_age: 1d") + "schedule: 1h\n" + storetest.Promise("", "gone_within: 2d"))
	f.WantProof(breached, "stores.subject.streams")
	f.server.Stop()
	f.promise("match: plain, max_age: 1d", "gone_within: 2d").WantProof(unknown, "")
}

func TestOverdueMessagesAndLawfulExceptions(t *testing.T) {
	t.Parallel()
	f := newFixture(t).promise("match: s, max_age: 1d, archive: {to: cold}", "gone_within: 100ms")
	f.create(js.StreamConfig{Name: "s"}, 90)
	f.Hold("case", "s/s.t0.*")
	time.Sleep(200 * time.Millisecond)
	seen := f.WantProof(breached, "").Findings[0].Observation
	if seen.OverdueItems() != 60 || seen.Oldest.Item != "s/s.t1.e1" || len(seen.Exceptions) != 1 || seen.Exceptions[0].Hold != "case" {
		t.Errorf("%+v", seen)
	}
}

func TestExplain(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule("match: s, max_age: 30d, archive: {to: cold}")
	f.create(js.StreamConfig{Name: "s"}, 30)
	f.Hold("case", "s/s.t0.*")
	story := f.WantStanding("s/s.t1.e1", retention.Live)
	if story.Rules[0] != "subject/r" || !story.Earliest.Equal(story.Time.Add(30*retention.Day)) || keptBy(story) != "max_age" {
		t.Errorf("%+v", story)
	}
	story = f.WantStanding("s/s.t0.e0", retention.Live)
	if keptBy(story) != "hold case, max_age" || len(story.Archived) != 1 {
		t.Errorf("%+v", story)
	}
	f.rule(keepTen).WantStanding("s/s.t1.e19", retention.Expired)
	f.WantStanding("s/s.t2.e20", retention.Live)
	f.MustApply()
	deletions := func(item string, standing retention.Standing) (n int64) {
		for _, event := range f.WantStanding(item, standing).History {
			if event.Action == retention.Delete && event.Rule == "subject/r" {
				n += event.Items
			}
		}
		return n
	}
	gone, left, never := deletions("s/s.t1.e19", retention.Gone), deletions("s/s.t2.e20", retention.Live), deletions("s/s.x", retention.Gone)
	if gone != 1 || left+never > 0 {
		t.Errorf("the deletions are %d, %d and %d", gone, left, never)
	}
	f.WantStanding("absent/a", retention.Gone)
	for _, name := range []string{"s", "s/", "/a", "s/s.>", "s/s.*.e1", "s.t1/e1", "s/a b"} {
		if _, err := f.Explain(t.Context(), f.Policy.Stores[0], name); !errors.As(err, &retention.UsageError{}) {
			t.Errorf("%q gives %v", name, err)
		}
	}
	if strings.Contains(f.Output.String(), planted) {
		t.Error("a payload is in the output")
	}
}

func TestDiscover(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, testserver.NATS(t, "authorization {user: ann, password: hunter2}"), nats.UserInfo("ann", "hunter2"))
	address := strings.Replace(f.url, "://", "://ann:hunter2@", 1)
	f.Drafted(jetstream.Kind, address)
	f.create(js.StreamConfig{Name: "${odd}[#"}, 1)
	f.create(js.StreamConfig{Name: "KV_a"}, 1)
	f.Drafted(jetstream.Kind, address)
	f.create(js.StreamConfig{Name: "odd", MaxAge: 90 * time.Minute, MaxMsgs: 5000, MaxBytes: 1 << 20}, 1)
	plain, guessed := f.Drafted(jetstream.Kind, address)
	report := f.MustApply()
	if strings.Contains(plain, "hunter2") || len(report.Rules) != 3 || ruleOf(t, report, "odd_2.limits").Due.Items > 0 {
		t.Errorf("the draft should have one rule, which changes nothing:\n%s", plain)
	}
	f.Load(guessed).MustApply()
	if f.info("${odd}[#").Config.MaxAge != 30*retention.Day || f.info("KV_a").Config.MaxAge != 0 {
		t.Errorf("the guesses are wrong:\n%s", guessed)
	}
	if drafts, err := jetstream.Kind.Discover(t.Context(), "redis://host", config.Environment{}); drafts != nil || err != nil {
		t.Error(drafts, err)
	}
}

func TestInitGuessesNoLimitWhereOldMessagesMayBeNeeded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	lasting := []js.StreamConfig{
		{Name: "work", Retention: js.WorkQueuePolicy}, {Name: "OBJ_files"}, {Name: "backup", Mirror: &js.StreamSource{Name: "clicks"}},
		{Name: "all", Sources: []*js.StreamSource{{Name: "clicks"}}}, {Name: "prices", MaxMsgsPerSubject: 1}, {Name: "payments", DenyDelete: true},
		{Name: "orders", Discard: js.DiscardNew}, {Name: "MAIL_DLQ"},
	}
	for _, stream := range append(lasting, js.StreamConfig{Name: "clicks"}) {
		f.create(stream, 0)
	}
	plain, _ := f.Drafted(jetstream.Kind, f.url)
	if strings.Count(plain, "max_age") != 1 || !strings.Contains(plain, `match: "clicks", max_age: 30d`) || !strings.Contains(plain, "since it mirrors clicks") {
		t.Errorf("only clicks should get a guess:\n%s", plain)
	}
}

func TestAGapBreachesAMinimumThatCoversIt(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 5)
	f.promise("match: s, max_age: 30d, archive: {to: cold}", "keep_at_least: 29d").MustApply()
	f.WantProof(obligation.Met, "")
	f.publish("s", 5)
	f.must(f.stream("s").Purge(t.Context()))
	f.applyFails("gap")
	f.MustApply()
	got := f.WantProof(breached, "audit record")
	if !strings.Contains(got.Reason, "lost data before it was archived") {
		t.Errorf("the reason is %q", got.Reason)
	}
}
