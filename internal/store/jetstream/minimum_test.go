package jetstream_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestNoLimitTakesWhatAMinimumKeeps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		rule, promise string
		// left counts what stays of 30 messages, and blocked what the obligation keeps.
		left    uint64
		blocked int64
		set     bool
	}{
		"max_age":                     {"max_age: 100ms", "keep_at_least: 1y", 30, 30, false},
		"max_messages":                {"max_messages: 10", "keep_at_least: 1y", 30, 20, false},
		"max_bytes":                   {"max_bytes: 1", "keep_at_least: 1y", 30, 30, false},
		"a limit not yet reached":     {"max_messages: 40", "keep_at_least: 1y", 30, 0, false},
		"an age not yet reached":      {"max_age: 1d", "keep_at_least: 1y", 30, 0, false},
		"from the delete":             {"max_age: 9y", "keep_at_least: 1d, from: deleted", 30, 0, false},
		"an archive of some subjects": {"max_messages: 10, archive: {to: cold, subjects: [s.t0.>, s.t1.>]}", "keep_at_least: 1y", 28, 18, false},
		"an archive that is too late": {"max_messages: 10, archive: {to: cold}", "keep_at_least: 1y", 10, 0, false},
		"an archive in time":          {"max_age: 2h, archive: {to: cold}", "keep_at_least: 1y", 30, 0, true},
		"limits that keep it":         {"max_age: 1y, max_messages: 100_000_000", "keep_at_least: 1y", 30, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.create(js.StreamConfig{Name: "s"}, 30)
			time.Sleep(150 * time.Millisecond)
			report := f.promise("match: s, "+c.rule, c.promise).MustApply()
			f.requireMessages("s", c.left)
			requireBlocked(t, report, "r", "obligation promise", c.blocked)
			config := f.info("s").Config
			set := config.MaxAge > 0 || config.MaxMsgs > 0 || config.MaxBytes > 0
			if set != c.set || ruleOf(t, report, "r").Done.Items != int64(30-c.left) {
				t.Errorf("the stream has %+v, after %+v", config, ruleOf(t, report, "r").Outcome)
			}
			if !c.set {
				requireBlocked(t, report, "r.limits", "obligation promise", 1)
			}
		})
	}
}

func TestWhatIsPastTheMinimumStillGoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 10)
	time.Sleep(2100 * time.Millisecond)
	f.promise("match: s, max_age: 100ms", "keep_at_least: 2s")
	f.publish("s", 5)
	young := f.info("s").State.LastTime
	time.Sleep(150 * time.Millisecond)
	report := f.MustApply()
	// On a slow machine the later ones are past the minimum too by now, and may go.
	after := f.info("s")
	tooEarly := after.State.Msgs == 0 && time.Since(young) < 2*time.Second
	if after.State.FirstSeq < 11 || tooEarly || after.Config.MaxAge != 0 || ruleOf(t, report, "r").Done.Items != int64(15-after.State.Msgs) {
		t.Errorf("the stream is %+v, after %+v", after, ruleOf(t, report, "r").Outcome)
	}
}

func TestAMaxAgeFromBeforeTheMinimumIsRaised(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 3)
	f.rule("match: s, max_age: 7d").MustApply()
	f.promise("match: s, max_age: 7d", "keep_at_least: 30d").MustApply()
	f.MustApply()
	age := f.info("s").Config.MaxAge
	if age != 30*retention.Day {
		t.Errorf("max_age is %s", age)
	}
	story := f.WantStanding("s/s.t0.e0", retention.Live)
	until := story.Time.Add(30 * retention.Day)
	want := []retention.Keeper{
		{Kind: retention.ByObligation, Name: "promise", Until: until},
		{Kind: retention.ByRule, Name: "max_age", Until: story.Time.Add(7 * retention.Day)},
	}
	if !cmp.Equal(story.KeptBy, want) || !story.Earliest.Equal(until) {
		t.Errorf("%+v", story)
	}
}

func TestAMinimumBindsASecondStoreAndOnlyItsOwnStreams(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "kept"}, 30)
	f.create(js.StreamConfig{Name: "free"}, 30)
	second := fmt.Sprintf("  second: {kind: jetstream, url: %s, streams: [{match: '*', max_messages: 10}]}\n", f.url)
	f.Load(storetest.Policy("jetstream", "url: "+f.url+"\nstreams: [{name: r, match: kept, max_age: 1y}]") + second + storetest.Promise("r", "keep_at_least: 1y"))
	f.MustApply()
	f.requireMessages("kept", 30)
	f.requireMessages("free", 10)
}

func TestAStreamThatDeniesPurgesKeepsAllUnderAMinimum(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", DenyPurge: true}, 30)
	report := f.promise("match: s, max_messages: 10, archive: {to: cold, subjects: s.t0.>}", "keep_at_least: 1y").MustApply()
	requireBlocked(t, report, "r", "obligation promise", 20)
	f.requireMessages("s", 30)
}
