package dagster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// promise is a daily schedule and one obligation. rule is empty for the whole store.
func promise(rule, terms string) string {
	return fmt.Sprintf("schedule: 1d\nobligations: [{name: promise, covers: [%s], %s}]\n", strings.TrimSuffix(storetest.StoreName+"/"+rule, "/"), terms)
}

func requireVerdict(t *testing.T, result obligation.Result, verdict obligation.Verdict, culprit string) {
	t.Helper()
	if result.Verdict != verdict || strings.TrimPrefix(result.Culprit, "stores.subject.") != culprit {
		t.Fatalf("want %s by %q, got %+v", verdict, culprit, result.Conclusion)
	}
}

func requireSame[T any](t *testing.T, want, got T) {
	t.Helper()
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func (f *fixture) prove(b *storetest.Bench, verdict obligation.Verdict, culprit string) obligation.Result {
	f.t.Helper()
	report, err := b.Prove(f.t.Context(), time.Time{}, time.Time{})
	f.must(err)
	requireVerdict(f.t, report.Obligations[0], verdict, culprit)
	return report.Obligations[0]
}

func TestOfflineVerdicts(t *testing.T) {
	t.Parallel()
	const archives = "archives: {year: {url: a, keep: 365d}, always: {url: b}}\n"
	b := storetest.NewBench(t, Kind)
	for name, c := range map[string]struct {
		keys, rule, terms string
		verdict           obligation.Verdict
		culprit, says     string
	}{
		"default":           {"", "logs.debug", "gone_within: 8d", obligation.Met, "", "8d"},
		"activity":          {unprotected, "events", "from: last_activity, gone_within: 30d", obligation.Breached, "events.older_than", "at most 29d"},
		"short form":        {"logs: {info: 90d}", "logs.info", "gone_within: 30d", obligation.Breached, "logs.info", "at most 29d"},
		"unset":             {"logs:\n  info: ${DAYS}", "logs.info", "gone_within: 99d", obligation.Unknown, "logs.info.older_than", "DAYS"},
		"whole store":       {unprotected, "", "gone_within: 9y", obligation.Breached, "", "no rule covers"},
		"retries":           {"", "events", "gone_within: 9y", obligation.Breached, "protect.retries", "no end"},
		"partitions":        {"protect: {retries: false}", "events", "gone_within: 9y", obligation.Breached, "protect.partition_status", "no end"},
		"nothing to spare":  {"events: {types: [ENGINE_EVENT]}", "events", "gone_within: 9y", obligation.Met, "", "31d"},
		"archived":          {"archive: {to: year}\n" + unprotected, "events", "gone_within: 9y", obligation.Met, "", "397d"},
		"archived for ever": {"archive: {to: always}\n" + unprotected, "events", "gone_within: 9y", obligation.Breached, "archives.always.keep", "no end"},
		"deleted":           {"", "", "from: deleted, gone_within: 1d", obligation.Met, "", "0s"},
		"deleted, archived": {"archive: {to: year}", "events", "from: deleted, gone_within: 9y", obligation.Met, "", "366d"},
		"too brief":         {"", "", "keep_at_least: 30d", obligation.Breached, "logs.debug.older_than", "at least 30d"},
		"kept in archive":   {"archive: {to: year}", "", "keep_at_least: 372d", obligation.Met, "", "372d"},
	} {
		t.Run(name, func(t *testing.T) {
			b.Load(storetest.Policy("dagster", "home: .\n"+c.keys) + archives + promise(c.rule, c.terms))
			result := obligation.Offline(b.Policy, time.Now()).Obligations[0]
			requireVerdict(t, result, c.verdict, c.culprit)
			requireIn(t, result.Reason, c.says)
		})
	}
}

func TestProve(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("old", "SUCCESS", f.log("a", 10, 50), f.log("b", 10, 40))
		f.add("held", "SUCCESS", f.log("c", 10, 60))
		f.add("running", "STARTED", f.log("d", 10, 1))
		b := f.bench("").Load(f.policy("") + promise("logs.debug", "gone_within: 30d"))
		b.Hold("case", "run/held")
		seen := f.prove(b, obligation.Breached, "schedule").Findings[0].Observation
		requireSame(t, []obligation.Example{{Item: "run/old", Time: f.ago(50), Count: 2}}, seen.Overdue)

		b.MustApply()
		seen = f.prove(b, obligation.Met, "").Findings[0].Observation
		requireSame(t, []obligation.Example{{Item: "run/held", Time: f.ago(60), Count: 1, Hold: "case"}}, seen.Exceptions)
		requireSame(t, "run/running", seen.Oldest.Item)

		f.change("running", "d", stampAt(f.ago(10)))
		requireSame(t, f.ago(-20), f.prove(b, obligation.AtRisk, unfinished.ofRun("running")).Date)
		f.change("running", "d", `"timestamp" = NULL`)
		f.prove(b, obligation.Unknown, badTime)
		f.change("running", "d", stampAt(f.ago(31)))
		f.prove(b, obligation.Breached, unfinished.ofRun("running"))
	})
}

func TestProveAWholeInstance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("young", 20, 1))
	b := f.bench("").Load(f.policy(unprotected) + promise("", "gone_within: 90d"))
	b.MustApply()
	f.prove(b, obligation.Met, "")
	f.add("failed", "FAILURE", f.log("error", 40, 1))
	requireIn(t, f.prove(b, obligation.Breached, "").Reason, "no rule covers")

	f.add("damaged", "SUCCESS", sample.Event{Text: `{"level": `, Time: f.ago(99)})
	f.prove(b.Load(f.policy("")+promise("logs.warning", "gone_within: 90d")), obligation.Breached, badLevel)
}

func TestProveTrustsNoSummary(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	var events []sample.Event
	for i := range 2 * fewRows {
		events = append(events, f.log(fmt.Sprint("n", i, "."), 10, 1))
	}
	f.add("r", "SUCCESS", events...)
	b := f.bench("").Load(f.policy("") + promise("logs.debug", "gone_within: 30d"))
	b.MustApply()
	f.change("r", "n77.", stampAt(f.ago(31)))
	requireSame(t, 1, f.prove(b, obligation.Breached, "").Findings[0].Observation.OverdueItems())
}
