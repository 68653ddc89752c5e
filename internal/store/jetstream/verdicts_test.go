package jetstream_test

import (
	"strings"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	monthly         = "match: s, max_age: 30d"
	monthlyArchived = monthly + ", archive: {to: cold}"
)

// edit changes a stream's config behind keeptil's back.
func (f *fixture) edit(name string, change func(*js.StreamConfig)) {
	f.t.Helper()
	config := f.info(name).Config
	change(&config)
	_, err := f.js.UpdateStream(f.t.Context(), config)
	f.must(err)
}

func TestARestoredCopyThatOutlivesTheDeadlineIsNotMet(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		from    string
		change  func(*js.StreamConfig)
		culprit string
	}{
		"from created":        {"created", func(*js.StreamConfig) {}, "restored"},
		"from deleted":        {"deleted", func(*js.StreamConfig) {}, "restored"},
		"with other subjects": {"created", func(c *js.StreamConfig) { c.Subjects, c.SubjectTransform = []string{"mine.>"}, nil }, "other subjects"},
		"with another config": {"created", func(c *js.StreamConfig) { *c = js.StreamConfig{Name: c.Name} }, "other subjects"},
		"with no metadata":    {"created", func(c *js.StreamConfig) { c.Metadata = nil }, "no end"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.create(js.StreamConfig{Name: "s"}, 9)
			f.promise(monthlyArchived, "gone_within: 1y 4d, from: "+c.from).MustApply()
			f.must(f.stream("s").Purge(t.Context()))
			f.restore("*", "brief", time.Hour)
			f.WantProof(met, "")
			f.restore("*", "", 2*365*retention.Day)
			f.edit("RESTORED_s", c.change)
			f.WantProof(atRisk, c.culprit)

			f.must(f.js.DeleteStream(t.Context(), "brief"))
			seen := f.promise(monthlyArchived, "gone_within: 1ms, from: "+c.from).WantProof(breached, "").Findings[0].Observation
			if seen.OverdueItems() != 9+9+1 {
				t.Errorf("9 archived messages, 9 restored ones and the item list of their archiving should be overdue: %+v", seen)
			}
		})
	}
}

func TestAMessageIsNotGoneWhileItHasARestoredCopy(t *testing.T) {
	f := archivedThirty(t)
	f.WantStanding("s/s.t0.e0", retention.Gone)
	f.restore("s/s.t0.*", "", time.Hour)
	f.restore("s/s.t1.*", "", instant)
	story := f.WantStanding("s/s.t0.e0", retention.Expired)
	if len(story.KeptBy) != 1 || story.KeptBy[0].Kind != retention.ByRestore {
		t.Errorf("%+v", story)
	}
	f.WantStanding("s/s.t1.e1", retention.Expired)
	f.MustApply()
	history := f.WantStanding("s/s.t1.e1", retention.Gone).History
	last := history[len(history)-1]
	if last.Rule != "subject/"+restoredRule || last.Items != 1 {
		t.Errorf("the history is %+v", history)
	}
}

func TestMessagesBesideAHeldOneAreNoLawfulException(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 0)
	f.promise(archiveAll, "gone_within: 2d").MustApply()
	f.Hold("case", "s/s.t0.*")
	f.publish("s", 9)
	neighbour := retention.Neighbour("case", "stream")

	// Without an archive, the rule may not lower the stream's limits.
	f.archives = ""
	f.promise("match: s, max_age: 1d", "gone_within: 2d").WantProof(atRisk, neighbour.Name)
	f.promise("match: s, max_age: 100ms", "gone_within: 100ms")
	time.Sleep(200 * time.Millisecond)
	seen := f.WantProof(breached, "").Findings[0].Observation
	if seen.OverdueItems() != 6 || seen.Overdue[0].Keeper != neighbour || len(seen.Exceptions) != 1 || seen.Exceptions[0].Count != 3 {
		t.Errorf("%+v", seen)
	}
	story := f.WantStanding("s/s.t1.e1", retention.Expired)
	if len(story.KeptBy) != 1 || story.KeptBy[0] != neighbour || !story.Earliest.IsZero() {
		t.Errorf("%+v", story)
	}
}

func TestAMessageBehindOneThatAPurgeCannotPassIsKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 30)
	f.promise("match: s, max_messages: 10, archive: {to: cold, subjects: [s.t0.>, s.t1.>]}", "keep_at_least: 1y")
	if f.WantStanding("s/s.t1.e1", retention.Expired).Earliest.IsZero() {
		t.Error("the message before the first that must stay cannot go")
	}
	story := f.WantStanding("s/s.t0.e3", retention.Expired)
	if len(story.KeptBy) != 1 || !story.Earliest.IsZero() {
		t.Errorf("%+v", story)
	}
}

func TestLostMessagesBreachAMinimum(t *testing.T) {
	t.Parallel()
	purge := func(f *fixture) { f.must(f.stream("s").Purge(f.t.Context())) }
	remove := func(f *fixture) { f.must(f.js.DeleteStream(f.t.Context(), "s")) }
	for name, c := range map[string]struct {
		rule string
		lose func(*fixture)
	}{
		"a limit that is raised since": {monthly, func(f *fixture) {
			f.edit("s", func(c *js.StreamConfig) { c.MaxMsgs = 3 })
			f.edit("s", func(c *js.StreamConfig) { c.MaxMsgs = -1 })
		}},
		"a max_age that is raised since": {monthly, func(f *fixture) {
			// A message that came of age between the plan and its check would block the new limit.
			time.Sleep(100 * time.Millisecond)
			f.rule("match: s, max_age: 100ms").MustApply()
			f.eventually("they have expired", func() bool { return f.info("s").State.Msgs == 0 })
			f.rule(monthly).MustApply()
		}},
		"a purge":          {monthly, purge},
		"a single delete":  {monthly, func(f *fixture) { f.must(f.stream("s").DeleteMsg(f.t.Context(), 5)) }},
		"a deleted stream": {monthly, remove},
		"a stream that is made again": {monthly, func(f *fixture) {
			remove(f)
			f.create(js.StreamConfig{Name: "s"}, 20)
		}},
		"a gap that no run has recorded yet": {monthlyArchived, func(f *fixture) {
			f.publish("s", 5)
			purge(f)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.create(js.StreamConfig{Name: "s"}, 9)
			f.promise(c.rule, "keep_at_least: 29d").MustApply()
			f.WantProof(met, "")
			c.lose(f)
			f.promise(c.rule, "keep_at_least: 29d").WantProof(breached, "")
			f.Try(engine.ApplyRequest{})
			f.WantProof(breached, "")

			// What was lost need not be there any more under a shorter promise.
			time.Sleep(time.Second)
			f.promise(c.rule, "keep_at_least: 1ms").WantProof(met, "")
		})
	}
}

func TestALossIsNotForgottenWithTheRulesNameOrByALaterArchive(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s", MaxMsgs: 5}, 9)
	const roomy = monthlyArchived + ", max_messages: 1_000_000_000"
	f.promise(roomy, "keep_at_least: 29d").MustApply()
	f.MustApply()
	f.WantProof(breached, "lost")

	f.create(js.StreamConfig{Name: "other"}, 9)
	const other = "match: other, max_age: 30d, archive: {to: cold}"
	f.promise(other, "keep_at_least: 29d").MustApply()
	f.must(f.stream("other").Purge(t.Context()))
	f.WantProof(met, "") // all of it is archived
	f.publish("other", 5)
	f.must(f.stream("other").Purge(t.Context()))
	f.applyFails("gap")
	f.Load(strings.Replace(f.policy(other), "name: r", "name: renamed", 1) + "schedule: 1h\n" + storetest.Promise("renamed", "keep_at_least: 29d"))
	f.WantProof(breached, "audit record")
}

func TestAPromiseOnTheWholeStoreCoversWhatThePolicyNoLongerNames(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 9)
	f.create(js.StreamConfig{Name: "other"}, 0)
	f.rule(monthlyArchived).MustApply()
	f.Load(strings.Replace(f.policy("match: other, max_age: 1d"), "name: r", "name: another", 1) + "schedule: 1h\n" + storetest.Promise("", "gone_within: 1ms"))
	requireOverdue := func(want int64) {
		t.Helper()
		var overdue int64
		for _, finding := range f.WantProof(breached, "").Findings {
			overdue += finding.Observation.OverdueItems()
		}
		if overdue != want {
			t.Errorf("%d are overdue, not %d", overdue, want)
		}
	}
	requireOverdue(9 + 9 + 1) // in the stream, in the archive, and the item list of their archiving
	f.must(f.js.DeleteStream(t.Context(), "s"))
	requireOverdue(9 + 1)
}

func TestMessagesThatExpireOnTimeAreNoLoss(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 9)
	f.promise("match: s, max_age: 1s", "keep_at_least: 1s").MustApply()
	f.eventually("they have expired", func() bool { return f.info("s").State.Msgs == 0 })
	f.WantProof(met, "")
	f.publish("s", 3)
	f.MustApply()
	f.WantProof(met, "")
}

func TestExplainTellsWhenTheLastMessageOnASubjectGoes(t *testing.T) {
	t.Parallel()
	f := newFixture(t).rule(monthly)
	f.create(js.StreamConfig{Name: "s"}, 0)
	for range 3 {
		f.send("s.busy", nil, planted)
		f.publish("s", 100) // enough for a consumer
	}
	newest := get(f.stream("s").GetLastMsgForSubject(t.Context(), "s.busy"))
	story := f.WantStanding("s/s.busy", retention.Live)
	if !story.Time.Equal(f.info("s").State.FirstTime) || !story.Earliest.Equal(newest.Time.Add(30*retention.Day)) {
		t.Errorf("%+v", story)
	}
}
