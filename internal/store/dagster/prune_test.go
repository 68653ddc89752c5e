package dagster

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const anHour = 1.0 / 24

func TestDefaults(t *testing.T) {
	t.Parallel()
	onEach(t, func(_ *testing.T, f *fixture) {
		var events []sample.Event
		var stay []string
		for level, days := range map[int]float64{10: 7, 20: 60, 30: 60} {
			stay = append(stay, fmt.Sprint("young", level))
			events = append(events, f.log(fmt.Sprint("young", level), level, days-anHour), f.log(fmt.Sprint("old", level), level, days+anHour))
		}
		for _, kind := range []eventType{"HANDLED_OUTPUT", "LOADED_INPUT", "ENGINE_EVENT", "ASSET_MATERIALIZATION_PLANNED", "STEP_OUTPUT"} {
			stay = append(stay, "young"+string(kind))
			events = append(events, f.event("young"+string(kind), kind, 30-anHour), f.event("old"+string(kind), kind, 30+anHour))
		}
		for _, kind := range []eventType{materialized, "STEP_SUCCESS", "STEP_FAILURE", "STEP_INPUT", "PIPELINE_SUCCESS", "FROM_THE_FUTURE", "engine_event"} {
			stay = append(stay, string(kind))
			events = append(events, f.event(string(kind), kind, 999))
		}
		for _, level := range []int{15, 40, 50, 100} {
			stay = append(stay, fmt.Sprint("level", level))
			events = append(events, f.log(fmt.Sprint("level", level), level, 999))
		}
		f.add("r", "SUCCESS", events...)
		f.add("odd", "", f.log("empty type", 10, 999))
		f.change("odd", "empty type", "dagster_event_type = ''")
		stay = append(stay, "empty type")
		f.add("deleted", "", f.log("orphan", 10, 8))
		f.add("", "", f.log("runless", 10, 8))
		f.bench("").MustApply()
		f.requireLeft(stay...)
		n := f.count(sample.RunsFile, "runs")
		if n != 1 {
			f.t.Errorf("%d run records are left", n)
		}
	})
}

func TestDamagedEntries(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		var events []sample.Event
		for _, text := range []string{
			plainEntry + `10, "user_message": "<nul> \u0000 \ud800"}`,
			plainEntry + `10, "user_message": "<cut> of`,
			`{"user_message":"<compact>","x":NaN,"level":20}`,
			plainEntry + `40, "user_message": "<quoting> \"level\": 10, "}`,
			`{"error_info": {"level": 10}, "level": 40, "user_message": "<nested>"}`,
			plainEntry + `"DEBUG", "user_message": "<word>"}`,
			`<garbage>`,
			`{"dagster_event": {"event_type_value": "STEP_SUCCESS"}, "level": 10, "user_message": "<untyped>"}`,
		} {
			events = append(events, sample.Event{Time: f.ago(99), Text: text})
		}
		f.add("r", "SUCCESS", events...)
		b := f.bench("")
		for range 2 {
			report := b.MustApply()
			f.requireLeft("quoting", "nested", "word", "garbage", "untyped")
			diff := cmp.Diff(map[string]int64{badLevel + " (row 6 of run/r)": 2, noType + " (row 8 of run/r)": 1}, reasons(report))
			if diff != "" {
				t.Error(diff)
			}
			requireIn(t, noteOn(report, "unreadable_level"), "2 in all, such as row 6 of run/r")
		}
	})
}

func TestTimeZones(t *testing.T) {
	t.Parallel()
	onEach(t, func(_ *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.log("young", 10, 7-anHour), f.log("old", 10, 7+anHour), f.log("west", 10, 7-anHour), f.log("east", 10, 7+anHour))
		f.change("r", "west", stampAt(f.ago(7-anHour).Add(-5*time.Hour)))
		f.change("r", "east", stampAt(f.ago(7+anHour).Add(9*time.Hour)))
		b := f.bench("")
		switch f.dialect {
		case sqldb.Postgres:
			b.Load(storetest.Policy("dagster", "url: "+f.server.URL()+"&TimeZone=Pacific/Kiritimati"))
		case sqldb.MySQL:
			b.Load(storetest.Policy("dagster", "url: "+f.server.URL()+"?time_zone=%27-11:00%27&loc=Asia%2FTokyo"))
		default:
		}
		b.MustApply()
		f.requireLeft("young", "west")
	})
}

func TestProtections(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		for _, run := range []sample.Run{
			{ID: "grandparent", Status: "SUCCESS"}, {ID: "parent", Status: "SUCCESS", Parent: "grandparent"}, {ID: "failed", Status: "FAILURE", Parent: "parent"},
			{ID: "child", Status: "SUCCESS", Parent: "failed"}, {ID: "cancelled", Status: "CANCELED"}, {ID: "tagged", Status: "SUCCESS", Parent: "tagged"},
			{ID: "running", Status: "CANCELING"},
		} {
			run.Events = []sample.Event{f.event(run.ID, stepOutput, 99)}
			f.must(f.Add(t.Context(), run))
		}
		f.exec(sample.RunsFile, `INSERT INTO run_tags (run_id, "key", value) VALUES ('cancelled', 'dagster/parent_run_id', 'tagged')`)
		f.add("one", "FAILURE", f.asset("superseded", planned, "a", "mon", 99), f.asset("answered", planned, "a", "tue", 99),
			f.asset("other-asset", planned, "b", "tue", 99), f.asset("other-case", planned, "a", "TUE", 99), f.asset("before", materialized, "a", "mon", 99))
		f.add("two", "FAILURE", f.asset("newest", planned, "a", "mon", 98), f.asset("answer", materialized, "a", "tue", 98), f.asset("whole", planned, "a", "", 98))

		b := f.bench(unprotected)
		cost := b.MakePlan().Report()
		requireIn(t, noteOn(cost, "retries"), "(5 in all", "retries: true")
		requireIn(t, noteOn(cost, "partition_status"), map[bool]string{false: "(4 in all", true: "(8 in all"}[f.Home != ""])

		report := b.Load(f.policy("")).MustApply()
		f.requireLeft("grandparent", "parent", "failed", "cancelled", "tagged", "running", "other-asset", "other-case", "newest", "whole", "before", "answer")
		note := noteOn(report, "retries") + noteOn(report, "partition_status")
		if note != "" || reasons(report)[unfinished.ofRun("running")] != 1 {
			t.Errorf("with the protections on: %s %v", note, reasons(report))
		}
		b.Load(f.policy("protect: {unfinished_runs: false, retries: false, partition_status: false}")).MustApply()
		f.requireLeft("before", "answer")
	})
}

func TestWhatChangesAfterThePlanIsSpared(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("resumed", "FAILURE", f.log("resumed", 10, 99))
		f.add("r", "SUCCESS", f.asset("retimed", planned, "a", "", 99), f.event("retyped", "ENGINE_EVENT", 99), f.event("due", "ENGINE_EVENT", 99))
		b := f.bench(unprotected)
		plan := b.SavedPlan()
		f.exec(sample.RunsFile, "UPDATE runs SET status = 'STARTED' WHERE run_id = 'resumed'")
		f.at = func(step storetest.Step) error {
			if step.Call == storetest.Act {
				f.change("r", "retimed", stampAt(f.now))
				f.change("r", "retyped", "dagster_event_type = 'STEP_SUCCESS'")
			}
			return nil
		}
		report := storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan}))
		f.requireLeft("resumed", "retimed", "retyped")
		events := report.Rules[3]
		if events.Skipped.Items != 2 || reasons(report)[unfinished.ofRun("resumed")] != 1 {
			t.Errorf("got %+v and %v", events.Outcome, reasons(report))
		}
		if f.Home == "" && f.count("", tagsTable) != 1 {
			t.Error("a spared event lost its tag")
		}
	})
}

func TestBothHalvesOfALargeBatchAreChecked(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		left := []int64{400, 0, 0, 400}
		for i := range left {
			f.add(fmt.Sprint("r", i), "FAILURE")
			f.fill(fmt.Sprint("r", i), 1+400*i, 400, f.log("", 10, 99))
		}
		b := f.bench("")
		plan := b.SavedPlan()
		f.exec(sample.RunsFile, "UPDATE runs SET status = 'STARTED' WHERE run_id IN ('r0', 'r3')")
		rule := storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan})).Rules[0]
		if rule.Done.Items != 800 || rule.Blocked.Items != 800 {
			t.Errorf("%+v are done and %+v blocked", rule.Done, rule.Blocked)
		}
		for i, rows := range left {
			f.requireRows(fmt.Sprint("r", i), rows)
		}
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestASavedPlanIsRefusedWhenAVariableChanges(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	b := f.bench("")
	plan := b.SavedPlan()
	b.Env = map[string]string{debugVar: "30"}
	b.Load(f.policy(""))
	_, err := b.Apply(t.Context(), engine.ApplyRequest{Saved: plan, Stores: b.Policy.Stores})
	requireIn(t, fmt.Sprint(err), `logs.debug.older_than was "7d" and is "30d"`)
}

func TestHolds(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		const odd = `it's %_ "é"`
		f.add(odd, "SUCCESS", f.log("odd", 10, 99), f.event("success", "STEP_SUCCESS", 99))
		f.add("timed", "SUCCESS", f.log("before", 10, 99), f.log("during", 10, 80), f.log("after", 10, 70))
		f.add("", "", f.log("runless", 10, 99))
		b := f.bench("")
		plan := b.SavedPlan()
		place := func(pattern string, from, to time.Time) (*legalhold.Report, error) {
			match, err := retention.ParsePattern(pattern)
			f.must(err)
			return b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "case", Reason: "r", Match: match, From: from, To: to})
		}
		_, err := place("timed", time.Time{}, time.Time{})
		requireIn(t, fmt.Sprint(err), `write "run/timed"`)
		timed, err := place("run/t*", f.ago(85), f.ago(75))
		f.must(err)
		got := fmt.Sprint(timed.Matched.Items, b.Hold("odd", "run/"+odd).Matched.Items, b.Hold("all", "*").Matched.Items)
		if got != "1 2 6" {
			t.Errorf("the holds matched %s", got)
		}
		b.Release("all")
		storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan}))
		f.requireLeft("odd", "success", "during")
		b.Release("case")
		b.Release("odd")
		b.MustApply()
		f.requireLeft("success")
		if f.count(sample.RunsFile, "kvs") != 0 {
			t.Error("a marker is left")
		}
	})
}
