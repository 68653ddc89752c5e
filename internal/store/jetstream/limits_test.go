package jetstream_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestEveryOtherSettingStays(t *testing.T) {
	f := newFixture(t)
	config := func() (config map[string]json.RawMessage) {
		f.must(json.Unmarshal(f.api("STREAM.INFO.s", "")["config"], &config))
		return config
	}
	f.api("STREAM.CREATE.s", `{"name": "s", "subjects": ["s.>"], "description": "ours", "max_bytes": 1000000, "max_msgs": 5,
		"max_consumers": 7, "max_msgs_per_subject": 9, "duplicate_window": 60000000000, "deny_delete": true, "allow_direct": true, "compression": "s2",
		"allow_msg_ttl": true, "allow_atomic": true, "allow_msg_schedules": true, "metadata": {"team": "a"}, "republish": {"src": "s.>", "dest": "copy.>"}}`)
	want := config()
	want["max_age"], want["max_msgs"] = json.RawMessage("2678400000000000"), json.RawMessage("10000000")

	report := f.rule("match: s, max_age: 1mo, max_messages: 10_000_000").MustApply()
	diff := cmp.Diff(want, config())
	if diff != "" || ruleOf(t, report, "r.limits").Done.Items != 1 {
		t.Errorf("the config (-want +got):\n%s", diff)
	}
	due := ruleOf(t, f.MustApply(), "r.limits").Due.Items
	if due != 0 {
		t.Errorf("%d streams still drift", due)
	}
}

// The server is the model: what the plan counts must be what it then drops, to the byte.
func TestPlanCountsWhatTheServerDrops(t *testing.T) {
	for seed := range uint64(8) {
		f, random := newFixture(t), rand.New(rand.NewPCG(seed, 1))
		f.create(js.StreamConfig{Name: "s", Storage: js.StorageType(seed % 2)}, 0)
		n := 20 + random.IntN(300)
		for i := range n {
			header := []nats.Header{nil, {"Trace": {strings.Repeat("h", i%7+1)}}}[random.IntN(2)]
			f.send(fmt.Sprint("s.", i), header, strings.Repeat("x", random.IntN(200)))
		}
		for seq := 2; seq < n && seed%4 > 1; seq += 1 + random.IntN(9) {
			f.must(f.stream("s").DeleteMsg(t.Context(), uint64(seq)))
		}
		before := f.info("s").State
		f.rule(fmt.Sprintf("match: s, max_messages: %d, max_bytes: %d", 1+random.IntN(int(before.Msgs)-1), 400+random.IntN(int(before.Bytes))))
		planned := ruleOf(t, f.MakePlan().Report(), "r").Due
		done := ruleOf(t, f.MustApply(), "r").Done
		after := f.info("s").State
		want := (retention.Tally{Items: int64(before.Msgs - after.Msgs), Bytes: int64(before.Bytes - after.Bytes)})
		if planned != want || done != want {
			t.Errorf("seed %d: planned %+v, done %+v, and the server dropped %+v", seed, planned, done, want)
		}
	}
}

func TestLowerMaxAge(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", AllowMsgTTL: true}, 0)
	f.send("s.first", nats.Header{"Nats-TTL": {"never"}}, "stays")
	f.publish("s", 100)
	time.Sleep(300 * time.Millisecond)

	report := f.rule("match: s, max_age: 200ms, archive: {to: cold}").MustApply()
	rule := ruleOf(t, report, "r")
	if rule.Done.Items != 100 || rule.Blocked.Items != 1 {
		t.Errorf("the rule is %+v, with %+v", rule, rule.Outcome)
	}
	noteOf(t, report, "duplicate_window")
	f.requireMessages("s", 1)
	diff := cmp.Diff(span(1, 101), f.archivedSeqs("*"))
	if diff != "" {
		t.Errorf("the archive (-want +got):\n%s", diff)
	}
}

func TestAsOfCountsWhatWillHaveExpired(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", MaxAge: 30 * retention.Day}, 10)
	f.rule("match: s, max_age: 30d")
	for days, want := range map[int]int64{29: 0, 31: 10} {
		plan, err := f.Plan(t.Context(), engine.PlanRequest{Stores: f.Policy.Stores, AsOf: time.Now().AddDate(0, 0, days)})
		f.must(err)
		got := ruleOf(t, plan.Report(), "r").Due.Items
		if got != want {
			t.Errorf("in %d days %d are due, not %d", days, got, want)
		}
		f.must(plan.Close())
	}
}

func TestSavedPlanDeletesLittleMoreThanItCounted(t *testing.T) {
	for _, c := range []struct {
		had, arrive int
		left        uint64
	}{{had: 10, arrive: 50, left: 60}, {had: 120, arrive: 50, left: 170}, {had: 120, arrive: 10, left: 20}} {
		f := newFixture(t)
		f.create(js.StreamConfig{Name: "s"}, c.had)
		plan := f.rule("match: s, max_messages: 20, archive: {to: cold}").SavedPlan()
		f.publish("s", c.arrive)
		storetest.RequireOK(t, f.Try(engine.ApplyRequest{Saved: plan}))
		f.requireMessages("s", c.left)
		got := f.stored()
		if got != int64(c.had+c.arrive) {
			t.Errorf("%+v: %d are archived", c, got)
		}
	}
}

func TestUnusualStreams(t *testing.T) {
	f := newFixture(t)
	for _, config := range []js.StreamConfig{{Name: "plain"}, {Name: "sealed"}, {Name: "jobs", Retention: js.WorkQueuePolicy}, {Name: "KV_b"}, {Name: "OBJ_b"}} {
		f.create(config, 100)
	}
	f.create(js.StreamConfig{Name: "news", Retention: js.InterestPolicy}, 0)
	_, err := f.js.CreateConsumer(t.Context(), "news", js.ConsumerConfig{Durable: "reader"})
	f.must(err)
	f.publish("news", 100)
	f.create(js.StreamConfig{Name: "mirror", Mirror: &js.StreamSource{Name: "plain"}}, 0)
	f.create(js.StreamConfig{Name: "sourced", Sources: []*js.StreamSource{{Name: "plain"}}}, 0)
	sealed := f.info("sealed").Config
	sealed.Sealed = true
	_, err = f.js.UpdateStream(t.Context(), sealed)
	f.must(err)
	f.eventually("the copies are made", func() bool { return f.info("mirror").State.Msgs+f.info("sourced").State.Msgs == 200 })

	report := f.rule(`match: "*", max_messages: 10, archive: {to: cold}`).MustApply()
	for name, want := range map[string]uint64{"plain": 10, "mirror": 10, "sourced": 10, "sealed": 100, "jobs": 100, "news": 100, "KV_b": 100, "OBJ_b": 100} {
		f.requireMessages(name, want)
	}
	for _, topic := range []string{"sealed", "queue", "mirror", "source", "buckets"} {
		noteOf(t, report, topic)
	}
	rule := ruleOf(t, report, "r")
	if rule.Blocked.Items != 270 || f.stored() != 600 {
		t.Errorf("%d are blocked, and %d archived", rule.Blocked.Items, f.stored())
	}

	// Consuming is no loss. A stream that is named gets its limit, whatever it is.
	f.publish("jobs", 5)
	f.must(f.stream("jobs").DeleteMsg(t.Context(), 103))
	report = f.rule(`match: [jobs, KV_b], max_messages: 10, archive: {to: cold}`).MustApply()
	f.requireMessages("jobs", 10)
	f.requireMessages("KV_b", 10)
	noteOf(t, report, "uncovered")
	noteOf(t, report, "unlimited")
}

func TestLimitOfAStoreCountsMessagesAndNotSettings(t *testing.T) {
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 100)
	f.rule("match: s, max_messages: 90, archive: {to: cold}", "limits: {max_percent: 20}").MustApply()
	f.publish("s", 5)
	f.rule("match: s, max_messages: 10, archive: {to: cold}", "limits: {max_percent: 20}")
	report := f.Try(engine.ApplyRequest{})
	if !report.Any(engine.Limited) || f.stored() != 105 {
		t.Errorf("the run is %s, and %d are archived", report.Stores[0].Status, f.stored())
	}
	f.requireMessages("s", 90)
}

func TestBadPolicies(t *testing.T) {
	b := newFixture(t)
	for keys, want := range map[string]string{
		"match: s":                                       "needs max_age",
		"max_age: 1d":                                    "match: is required",
		"match: s, max_age: 0s":                          "at least 100ms",
		"match: s, max_messages: 0":                      "no limit",
		"match: s, max_bytes: 0":                         "no limit",
		"match: a.b.*, max_age: 1d":                      "not subjects",
		"match: s, archive: {to: cod}":                   `did you mean "cold"`,
		"match: s, archive: {to: cold, subjects: a.b*}":  "not a NATS subject",
		"match: s, archive: {to: cold, subjects: a.>.b}": "not a NATS subject",
	} {
		if _, err := b.Parse(b.policy(keys)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("{%s} gives %v, and should say %q", keys, err, want)
		}
	}
}
