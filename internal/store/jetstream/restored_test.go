package jetstream_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const (
	everything   = `match: "*", max_messages: 3, archive: {to: cold}`
	restoredRule = "restored.streams"
	instant      = time.Nanosecond
)

// archivedThirty has archived 30 messages of stream s, which keeps the last 3.
func archivedThirty(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t)
	f.create(js.StreamConfig{Name: "s"}, 30)
	f.rule(everything).MustApply()
	return f
}

func (f *fixture) restore(pattern, into string, keep time.Duration) {
	f.t.Helper()
	_, err := f.Restore(f.t.Context(), restore.Request{
		Store: f.Policy.Stores[0], Catalog: f.Catalog(), Query: archive.Query{Match: get(retention.ParseGlob(pattern))}, Into: into, Keep: retention.Span(keep),
	})
	f.must(err)
}

func (f *fixture) requireNoStream(name string) {
	f.t.Helper()
	if _, err := f.js.Stream(f.t.Context(), name); !errors.Is(err, js.ErrStreamNotFound) {
		f.t.Fatalf("stream %s is still there: %v", name, err)
	}
}

func TestARestoredStreamStaysForItsKeepAndThenGoes(t *testing.T) {
	f := archivedThirty(t)
	f.restore("*", "", time.Hour)
	f.restore("*", "brief", instant)
	f.MakePlan()
	f.requireMessages("brief", 30)
	report := f.MustApply()
	f.requireMessages("RESTORED_s", 30)
	f.requireNoStream("brief")
	requireBlocked(t, report, restoredRule, "restored, and kept until", 30)
	audited := slices.ContainsFunc(f.Records(), func(r audit.Record) bool {
		return r.Type == audit.Outcome && r.Rule == "subject/"+restoredRule && r.Done.Items == 30
	})
	limit := f.info("RESTORED_s").Config.MaxMsgs
	if limit > 0 || f.stored() != 30 || !audited {
		t.Errorf("it has max_msgs %d, %d records are archived, and the deletion is audited: %t", limit, f.stored(), audited)
	}
	story := f.WantStanding("RESTORED_s/s.t0.e0", retention.Expired)
	if !slices.Contains(story.Rules, "subject/"+restoredRule) || len(story.KeptBy) != 1 || story.KeptBy[0].Kind != "restore" || !story.Earliest.Equal(story.KeptBy[0].Until) {
		t.Errorf("%+v", story)
	}
}

func TestEachRestoreHasItsOwnKeep(t *testing.T) {
	f := archivedThirty(t)
	f.restore("s/s.t0.*", "", time.Hour)
	f.restore("s/s.t1.*", "", instant)
	f.restore("s/s.t2.*", "", instant)
	// Restoring a message again makes it stay longer, and never shorter.
	f.restore("s/s.t2.e2", "", time.Hour)
	f.restore("s/s.t0.e0", "", instant)
	done := ruleOf(t, f.MustApply(), restoredRule).Done.Items
	if done != 19 {
		t.Errorf("%d went", done)
	}
	f.requireMessages("RESTORED_s", 11)
	get(f.stream("RESTORED_s").GetLastMsgForSubject(t.Context(), "s.t2.e2"))
}

func TestWhatKeepsRestoredMessagesPastTheirTime(t *testing.T) {
	f := archivedThirty(t)
	f.restore("*", "", instant)
	plan := f.SavedPlan()
	f.Hold("by its old name", "s/s.t1.*")
	f.Hold("by its new name", "RESTORED_s/s.t0.e0")
	storetest.RequireOK(t, f.Try(engine.ApplyRequest{Saved: plan}))
	f.MustApply()
	f.requireMessages("RESTORED_s", 11)
	f.Release("by its old name")
	f.Release("by its new name")

	plan = f.SavedPlan()
	f.send("keeptil-restore.RESTORED_s.mine", nil, "the application's own")
	storetest.RequireOK(t, f.Try(engine.ApplyRequest{Saved: plan}))
	requireBlocked(t, f.MustApply(), restoredRule, "no restore wrote", 1)
	f.requireMessages("RESTORED_s", 1)
}

func TestWhatAnEarlierVersionRestoredStays(t *testing.T) {
	f := archivedThirty(t)
	const inlet = "keeptil-restore.RESTORED_s."
	get(f.js.CreateStream(t.Context(), js.StreamConfig{
		Name: "RESTORED_s", Metadata: map[string]string{"keeptil.restored": "true"}, MaxMsgs: 3,
		Subjects: []string{inlet + ">"}, SubjectTransform: &js.SubjectTransformConfig{Source: inlet + ">", Destination: ">"},
	}))
	found, _ := f.Archived(archive.Query{})
	f.send(inlet+"s.t0.e0", nats.Header{"Keeptil-Id": {string(found[0].ID)}, "Keeptil-Time": {found[0].Time.Format(time.RFC3339Nano)}}, planted)
	requireBlocked(t, f.MustApply(), restoredRule, "no end", 1)

	f.restore("*", "", instant)
	f.requireMessages("RESTORED_s", 30) // the limit that a glob left on it is lifted
	f.MustApply()
	f.requireMessages("RESTORED_s", 1)
}

func TestRestoredMessagesKeepTheirAgeInEvidence(t *testing.T) {
	f := archivedThirty(t)
	f.restore("*", "", time.Hour)
	f.must(f.stream("s").Purge(t.Context()))
	found, _ := f.Archived(archive.Query{})
	f.archives = ""
	seen := f.promise(`match: "*", max_age: 100ms`, "gone_within: 1ms").WantProof(obligation.Breached, "").Findings[0].Observation
	const itemLists = 2 // the deadline covers the audit log's too
	if seen.OverdueItems() != 30+itemLists || !seen.Oldest.Time.Equal(found[0].Time) {
		t.Errorf("%+v", seen)
	}
}

func TestWorkersRaiseLimitsAndDeleteRestoredStreams(t *testing.T) {
	f := archivedThirty(t)
	f.restore("*", "", instant)
	f.create(js.StreamConfig{Name: "stuck", Discard: js.DiscardNew}, 9)
	config := f.info("stuck").Config
	config.MaxMsgs = 3
	get(f.js.UpdateStream(t.Context(), config))
	f.OnWorkers(func(jobs.Job, []int) {})
	f.MustApply()
	f.requireNoStream("RESTORED_s")
	f.send("stuck.more", nil, planted)
	if f.stored() != 39 {
		t.Errorf("%d records are archived", f.stored())
	}
}
