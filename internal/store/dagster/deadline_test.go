package dagster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// archivingFor makes a bench whose rules archive to a place with the given keep. Its clock may be set back by a year.
func (f *fixture) archivingFor(keep, obligations string) *storetest.Bench {
	archives := fmt.Sprintf("archives: {cold: {url: %q, keep: %s}}\n", f.t.TempDir(), keep)
	b := f.bench("").Load(f.policy("archive: {to: cold}") + archives + obligations)
	b.Margins.MaxSkew = 365 * retention.Day
	return b
}

// runAt applies the policy as of some days ago.
func (f *fixture) runAt(b *storetest.Bench, daysAgo float64) {
	f.t.Helper()
	b.SetNow(f.ago(daysAgo))
	b.MustApply()
}

func TestRestoredEventsThatOutliveTheDeadlineAreOverdue(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.log("restored", 10, 200), f.log("never deleted", 40, 200))
		b := f.archivingFor("10d", promise("logs.debug", "from: deleted, gone_within: 30d"))
		f.runAt(b, 40)
		f.prove(b, obligation.Met, "")

		b.SetNow(f.ago(35))
		_, err := b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog(), Keep: retention.Span(34 * retention.Day)})
		f.must(err)
		f.runAt(b, 20)
		const keeper = "the time for which it was restored"
		requireAbout(t, f.ago(10), f.prove(b, obligation.AtRisk, keeper).Date)

		f.runAt(b, 5)
		overdue := f.prove(b, obligation.Breached, keeper).Findings[0].Observation.Overdue
		requireSame(t, 1, overdue[0].Count)
		requireAbout(t, f.ago(40), overdue[0].Time)

		// The restore's time is over, and no run has come since.
		b.SetNow(f.ago(0.5))
		f.prove(b, obligation.Breached, "schedule")
		f.runAt(b, 0.5)
		f.requireLeft("never deleted")
		f.prove(b, obligation.Met, "")
	})
}

func requireAbout(t *testing.T, want, got time.Time) {
	t.Helper()
	if got.Sub(want).Abs() > time.Hour {
		t.Errorf("got %s, want about %s", got, want)
	}
}

func TestARestoreThatEndsInTimeIsNoRisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("restored", 10, 200))
	b := f.archivingFor("10d", promise("logs.debug", "from: deleted, gone_within: 30d"))
	b.MustApply()
	b.MustRestore(archive.Query{})
	f.requireLeft("restored")
	f.prove(b, obligation.Met, "")
}

func TestAHoldKeepsNoOtherEventOfItsSegment(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("held", "SUCCESS", f.log("held", 10, 50))
	f.add("other", "SUCCESS", f.log("a", 10, 50), f.log("b", 10, 50))
	b := f.archivingFor("10d", promise("logs.debug", "gone_within: 30d"))
	f.runAt(b, 40)
	b.Hold("case", "run/held")
	f.runAt(b, 0)

	seen := f.prove(b, obligation.Met, "").Findings[0].Observation
	requireSame(t, 0, seen.OverdueItems())
	requireSame(t, 1, seen.Exceptions[0].Count)
}

func TestAHoldOnAPeriodExcusesNoOtherEventOfTheRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "STARTED", f.log("before", 10, 90), f.log("during", 10, 80), f.log("after", 10, 70))
	b := f.bench("").Load(f.policy("") + promise("logs.debug", "gone_within: 30d"))
	_, err := b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "case", Match: retention.WholeStore(), From: f.ago(85), To: f.ago(75)})
	f.must(err)
	b.MustApply()

	seen := f.prove(b, obligation.Breached, unfinished.ofRun("r")).Findings[0].Observation
	requireSame(t, 2, seen.OverdueItems())
	requireSame(t, 1, seen.Exceptions[0].Count)
}

func TestProtectedEventsAreOverdueWithTheirKeeper(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("running", "STARTED", f.event("engine", "ENGINE_EVENT", 90))
		f.add("failed", "FAILURE", f.event("output", stepOutput, 80), f.asset("plan", planned, "a", "mon", 70))
		f.add("fanned", "SUCCESS", f.output("dynamic", `"eu"`, "null"))
		// The child needs its parent's output. A hold on the child names no event of the parent.
		f.add("parent", "SUCCESS", f.event("parent's", stepOutput, 60))
		f.addChild("child", "FAILURE", "parent")
		b := f.bench("").Load(f.policy("") + promise("events", "gone_within: 40d"))
		b.Hold("case", "run/child")
		b.MustApply()

		seen := b.WantProof(obligation.Breached, "").Findings[0].Observation
		overdue := map[retention.Keeper]int64{}
		for _, group := range seen.Overdue {
			overdue[group.Keeper] += group.Count
		}
		plans := int64(1)
		if f.Home != "" {
			plans = 2 // the index has a copy
		}
		requireSame(t, map[retention.Keeper]int64{
			{Kind: "protection", Name: unfinished.ofRun("running")}:                  1,
			{Kind: "protection", Name: forRetry.ofRun("failed")}:                     1,
			{Kind: "protection", Name: forRetry.ofRun("child")}:                      1,
			{Kind: "protection", Name: fannedOut.ofRun("fanned")}:                    1,
			{Kind: "protection", Name: lastAttempt.of(`asset "a", partition "mon"`)}: plans,
		}, overdue)
		requireSame(t, 0, len(seen.Exceptions))
	})
}

func TestAnEventWithoutATypeCountsUnderTheRuleForEvents(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", sample.Event{Time: f.ago(99), Text: `{"dagster_event": {"event_type_value": "ENGINE_EVENT"}, "level": 10}`})
	for _, logs := range []string{"", "\nlogs: {debug: never, info: never, warning: never}"} {
		b := f.bench("").Load(f.policy(unprotected+logs) + promise("events", "gone_within: 40d"))
		b.MustApply()
		f.prove(b, obligation.Breached, noType)
	}
}

func TestTheArchiveOfARuleThatWasTurnedOffStillCounts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("archived", 10, 200))
	archives := storetest.Archives(t)
	b := f.bench("").Load(f.policy("logs: {debug: {archive: {to: cold}}}") + archives)
	b.MustApply()
	b.Load(f.policy(unprotected+"\nlogs: {debug: never}") + archives + promise("", "gone_within: 90d")).MustApply()
	requireIn(t, b.WantProof(obligation.Breached, "").Reason, "archive cold")
}

func TestProveSeesRowsThatNoRunReads(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("negative id", 10, 99))
	f.change("r", "negative", "id = -5")
	b := f.bench("").Load(f.policy("") + promise("logs.debug", "gone_within: 30d"))
	b.MustApply()
	f.prove(b, obligation.Breached, "")
}

func TestRowsThatTheServerHidesAreNotTakenForGone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "SUCCESS", f.log("hidden", 10, 99))
	f.exec("", "ALTER TABLE event_logs ENABLE ROW LEVEL SECURITY")
	reader := f.asUser("", "SELECT ON event_logs runs run_tags instance_info kvs")
	b := f.bench("").Load(reader + promise("logs.debug", "gone_within: 30d"))
	b.MustApply()
	requireIn(t, f.prove(b, obligation.Unknown, "").Reason, "row-level security")
}

func TestAHoldNeedsNoRunRecords(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("old", 10, 99))
	f.exec(sample.RunsFile, "DROP TABLE runs")
	b := f.bench("")
	requireSame(t, 1, b.Hold("case", "run/r").Matched.Items)
	b.Release("case")
	story := b.WantStanding("run/r", retention.Expired)
	requireSame(t, true, story.Earliest.IsZero() && strings.Contains(story.KeptBy[0].Name, "run records"))
}

func TestARestoredEventStaysUnderTheRuleThatArchivedIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.event("restored", "ENGINE_EVENT", 200))
	rest := fmt.Sprintf("archives: {cold: {url: %q, keep: 10d}}\n", t.TempDir()) + promise("events", "from: deleted, gone_within: 30d")
	b := f.bench("").Load(f.policy("archive: {to: cold}") + rest)
	f.runAt(b, 40)
	_, err := b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog(), Keep: retention.Span(50 * retention.Day)})
	f.must(err)

	f.runAt(b.Load(f.policy("events: {types: [LOADED_INPUT], archive: {to: cold}}")+rest), 0)
	b.WantProof(obligation.Breached, "restored")
	requireSame(t, true, b.WantStanding("run/r", retention.Live).Earliest.IsZero())
}
