package dagster

import (
	"cmp"
	"database/sql"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const onlyRuns = "default_rules: false\nruns: {older_than: 90d}\n"

// addOld stores a run that succeeded 100 days ago and has one error entry, unless it says otherwise.
func (f *fixture) addOld(runs ...sample.Run) {
	f.t.Helper()
	for _, run := range runs {
		if run.Status == "" {
			run.Status = "SUCCESS"
		}
		run.Events = append([]sample.Event{f.log(run.ID, 40, 100)}, run.Events...)
		f.must(f.Add(f.t.Context(), run))
	}
}

// addNewest stores the job's newest run, which also has the index's last event.
func (f *fixture) addNewest() {
	f.t.Helper()
	f.add("newest", "SUCCESS", f.event("newest", "PIPELINE_SUCCESS", 1))
}

func (f *fixture) column(file, query string) (values []string) {
	f.t.Helper()
	f.must(f.In(f.t.Context(), file, func(db *sqldb.DB) (err error) {
		values, err = sqldb.Column[string](f.t.Context(), db, query)
		return err
	}))
	slices.Sort(values)
	return values
}

// requireRuns checks which runs have a record, and that the others have nothing else either.
func (f *fixture) requireRuns(want ...string) {
	f.t.Helper()
	slices.Sort(want)
	requireSame(f.t, want, f.column(sample.RunsFile, "SELECT run_id FROM runs"))
	others := slices.Concat(f.column(sample.RunsFile, "SELECT run_id FROM run_tags"),
		f.column(sample.IndexFile, "SELECT run_id FROM event_logs UNION SELECT run_id FROM "+checksTable))
	if f.Home != "" {
		files, err := os.ReadDir(f.Home + "/history/runs")
		f.must(err)
		for _, file := range files {
			others = append(others, strings.TrimSuffix(file.Name(), ".db"))
		}
	}
	for _, run := range others {
		if run != "index" && !slices.Contains(want, run) {
			f.t.Errorf("something is left of %s", run)
		}
	}
	requireSame(f.t, 0, f.count(sample.IndexFile, tagsTable+" WHERE event_id NOT IN (SELECT id FROM event_logs)"))
}

func (f *fixture) addCheck(run, check, status string) {
	f.t.Helper()
	f.exec(sample.IndexFile, "INSERT INTO %s (asset_key, check_name, run_id, execution_status) VALUES ('a', '%s', '%s', '%s')", checksTable, check, run, status)
}

// reasonsByItem has the empty reason for an item that is due.
func reasonsByItem(b *storetest.Bench) map[string]string {
	byItem := map[string]string{}
	for _, entry := range b.Entries(b.SavedPlan()) {
		byItem[string(entry.ID)] = entry.Reason
	}
	return byItem
}

func tags(pairs ...string) map[string]string {
	byKey := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		byKey[pair[0]] = pair[1]
	}
	return byKey
}

func TestTheNewRulesAreOffByDefault(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.addOld(sample.Run{ID: "old", Events: []sample.Event{f.asset("first", observed, "a", "", 999), f.asset("second", observed, "a", "", 998)}})
	f.addNewest()
	f.addTicks("s", "SKIPPED", 999, 998)
	f.bench("").MustApply()
	f.requireLeft("old", "first", "second", "newest")
	f.requireRuns("old", "newest")
	f.requireTicks(1, 2)
}

func TestRunsThatDagsterNeedsStay(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		with := func(events ...sample.Event) []sample.Event { return events }
		f.addOld(
			sample.Run{ID: "plain", Tags: tags("team", "data")},
			sample.Run{ID: "failed", Status: "FAILURE", Events: with(f.event("output", stepOutput, 100))},
			sample.Run{ID: "stuck", Status: "STARTED"},
			sample.Run{ID: "retired", Job: "ETL"},
			sample.Run{ID: "elsewhere", Tags: tags(repositoryTag, "other")},
			sample.Run{ID: "mon-1", Partition: "mon"}, sample.Run{ID: "mon-2", Partition: "mon"},
			sample.Run{ID: "replaced", Events: with(f.asset("", planned, "a", "x", 100), f.asset("", materialized, "a", "x", 100), f.asset("", observed, "o", "", 100))},
			sample.Run{ID: "materialized", Events: with(f.asset("", materialized, "a", "x", 100))},
			sample.Run{ID: "other-case", Events: with(f.asset("", materialized, "a", "X", 100))},
			sample.Run{ID: "observed", Events: with(f.asset("", observed, "o", "", 100))},
			sample.Run{ID: "attempt", Status: "FAILURE", Events: with(f.asset("", planned, "a", "y", 100))},
			sample.Run{ID: "keyed", Tags: tags(sensorTag, "s", runKeyTag, "k")},
			sample.Run{ID: "sensed-1", Tags: tags(sensorTag, "s")}, sample.Run{ID: "sensed-2", Tags: tags(sensorTag, "s")},
			sample.Run{ID: "daily-1", Tags: tags(scheduleTag, "daily", scheduledTag, "2020-01-01", runKeyTag, "k")},
			sample.Run{ID: "daily-2", Tags: tags(scheduleTag, "daily", scheduledTag, "2020-01-02")},
			sample.Run{ID: "daily-3", Tags: tags(scheduleTag, "daily", scheduledTag, "2020-01-02")},
			sample.Run{ID: "filling", Tags: tags(backfillTag, "open")}, sample.Run{ID: "filled", Tags: tags(backfillTag, "done")},
			sample.Run{ID: "to-retry", Status: "FAILURE", Tags: tags(willRetryTag, "true")},
			sample.Run{ID: "retried", Status: "FAILURE", Tags: tags(willRetryTag, "true", retriedByTag, "retry")},
			sample.Run{ID: "retry", Parent: "retried"},
			sample.Run{ID: "root"}, sample.Run{ID: "middle", Tags: tags(rootTag, "root")}, sample.Run{ID: "young", Parent: "middle", Time: f.ago(89)},
			sample.Run{ID: "slot"}, sample.Run{ID: "pending"},
			sample.Run{ID: "check-1"}, sample.Run{ID: "check-2"}, sample.Run{ID: "check-3"},
			sample.Run{ID: "no-time"}, sample.Run{ID: "ended-late"},
			sample.Run{ID: "late-event", Time: f.ago(100), Events: with(f.event("", "STEP_SUCCESS", 1))},
		)
		f.addNewest()
		f.exec(sample.RunsFile, `INSERT INTO bulk_actions ("key", status) VALUES ('open', 'CANCELING'), ('done', 'COMPLETED_FAILED')`)
		f.exec(sample.RunsFile, "UPDATE runs SET update_timestamp = NULL WHERE run_id = 'no-time'")
		f.exec(sample.RunsFile, "UPDATE runs SET end_time = %d WHERE run_id = 'ended-late'", f.ago(89).Unix())
		f.exec(sample.IndexFile, "INSERT INTO concurrency_slots (concurrency_key, run_id) VALUES ('db', 'slot'), ('db', NULL)")
		f.exec(sample.IndexFile, "INSERT INTO pending_steps (concurrency_key, run_id) VALUES ('api', 'pending')")
		f.addCheck("check-1", "c", "PLANNED")
		f.addCheck("check-2", "c", "FAILED")
		f.addCheck("check-3", "c", "PLANNED")

		kept := map[string]string{
			"stuck": `unfinished run "stuck"`, "retired": `newest run of job "ETL"`, "elsewhere": `newest run of job "etl"`,
			"mon-2":        `newest run of job "etl", partition "mon" (protect.partition_status)`,
			"materialized": `newest materialization of asset "a", partition "x"`, "other-case": `newest materialization of asset "a", partition "X"`,
			"observed": `newest observation of asset "o"`, "attempt": lastAttempt.of(`asset "a", partition "y"`),
			"keyed": `run key "k" of sensor "s" (protect.run_keys)`, "sensed-2": `newest run of sensor "s"`,
			"daily-2": `last tick of schedule "daily"`, "daily-3": `newest run of schedule "daily"`, "filling": `unfinished backfill "open"`,
			"to-retry": `automatic retry of run "to-retry", which Dagster has yet to launch`,
			"root":     `retry "young", which stays`, "middle": `retry "young", which stays`,
			"slot": `slot of concurrency key "db"`, "pending": `slot of concurrency key "api"`,
			"check-2": `newest execution or result of check "c" on asset "a"`, "check-3": `newest execution or result of check "c" on asset "a"`,
			"no-time": `unreadable update_timestamp of run "no-time"`,
		}
		want, left := map[string]string{}, []string{"young", "ended-late", "late-event", "newest"}
		for run := range strings.FieldsSeq("plain failed mon-1 replaced sensed-1 daily-1 filled retried retry check-1") {
			want[runPrefix+run] = ""
		}
		for run, reason := range kept {
			want[runPrefix+run] = reason
			left = append(left, run)
		}
		b := f.bench(onlyRuns)
		requireSame(t, want, reasonsByItem(b))
		requireSame(t, 10, doneIn(b.MustApply()))
		f.requireRuns(left...)
		requireSame(t, f.ago(-1), b.WantStanding("run/root", retention.Expired).Earliest)
		b.WantStanding("run/plain", retention.Gone)

		report := b.Load(f.policy(onlyRuns + "protect: {unfinished_runs: false, retries: false, partition_status: false, run_keys: false}")).MustApply()
		requireIn(t, noteOn(report, "run_keys"), "1 run with a run key")
		f.requireRuns(slices.DeleteFunc(left, func(run string) bool { return run == "keyed" || run == "attempt" || run == "mon-2" })...)
	})
}

func TestTheRunWithTheLastIDInSQLiteStays(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.addOld(sample.Run{ID: "last", Events: []sample.Event{f.event("end", "PIPELINE_SUCCESS", 100)}})
	f.add("newest", "NOT_STARTED", f.log("newest", 10, 1))
	requireIn(t, reasonsByItem(f.bench(onlyRuns))["run/last"], `newest event in "index.db"`)
}

func TestARunWaitsForItsEventsRules(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "info", Events: []sample.Event{f.log("young-info", 20, 100)}}, sample.Run{ID: "debug", Events: []sample.Event{f.log("to-archive", 10, 100)}},
			sample.Run{ID: "failed", Status: "FAILURE", Events: []sample.Event{f.event("output", stepOutput, 100)}})
		f.addNewest()
		b := f.archiving("runs: {older_than: 90d}\nlogs: {info: 120d, debug: {archive: {to: cold}}}")
		requireSame(t, f.ago(-20), b.WantStanding("run/info", retention.Live).Earliest)
		requireSame(t, false, b.WantStanding("run/failed", retention.Expired).Earliest.IsZero())
		requireSame(t, 1, reasons(b.MustApply())["events that rule logs.debug has yet to archive to cold"])
		b.MustApply()
		f.requireRuns("info", "newest")
		requireSame(t, 1, len(b.RuleRecords()))
	})
}

func TestHoldsAndMinimumsKeepRuns(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "parent"}, sample.Run{ID: "held", Parent: "parent"}, sample.Run{ID: "theirs", Tags: tags("user_id", "u7")},
			sample.Run{ID: "recent", Time: f.ago(95)}, sample.Run{ID: "free"},
			sample.Run{ID: "in-period", Time: f.ago(100), Events: []sample.Event{f.log("early", 40, 200)}})
		f.addNewest()
		b := f.bench("").Load(f.policy(onlyRuns+byUser) + promise(runsRule, "keep_at_least: 97d"))
		requireSame(t, 2, b.Hold("case", "run/held").Matched.Items)
		b.HoldPerson("person", "user=u7")
		everything, err := retention.ParsePattern("run/*")
		f.must(err)
		_, err = b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "period", Match: everything, From: f.ago(201), To: f.ago(199)})
		f.must(err)
		requireSame(t, map[string]string{
			"run/parent": `retry "held", which stays`, "run/held": "hold case", "run/theirs": "hold person", "run/in-period": "hold period",
			"run/recent": "obligation promise (keep_at_least 97d)", "run/free": "",
		}, reasonsByItem(b))
		b.MustApply()
		f.requireRuns("parent", "held", "theirs", "recent", "in-period", "newest")
	})
}

func TestARunThatIsResumedOrRetriedInMidBatchKeepsItsRecord(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "root"}, sample.Run{ID: "parent", Parent: "root"}, sample.Run{ID: "resumed"}, sample.Run{ID: "grown"}, sample.Run{ID: "due"})
		f.addNewest()
		b := f.bench(onlyRuns)
		opened, err := b.Policy.Stores[0].Config.Open(t.Context(), retention.Access{Write: true})
		f.must(err)
		defer opened.Close()
		run := retention.Run{Now: f.now, Note: func(retention.Note) {}}
		events, err := opened.(*store).newApplier(t.Context(), run)
		f.must(err)
		a := &runApplier{applier: events}
		var batch retention.Batch
		f.must(runStage{a.store}.Scan(t.Context(), run, func(planned retention.Batch) error {
			batch, err = a.check(t.Context(), planned)
			return err
		}))
		removal, err := a.newRemoval(t.Context(), batch)
		f.must(err)

		f.addChild("retry", "QUEUED", "parent")
		f.exec(sample.RunsFile, "UPDATE runs SET status = 'STARTED' WHERE run_id = 'resumed'")
		f.add("grown", "", f.log("more", 40, 100))
		f.must(removal.remove(t.Context(), runIDsOf(batch)))
		f.requireLeft("root", "parent", "resumed", "grown", "more", "newest")
		requireSame(t, []string{"grown", "newest", "parent", "resumed", "retry", "root"}, f.column(sample.RunsFile, "SELECT run_id FROM runs"))
	})
}

func TestARunThatLostOnlySomeRowsGoesInTheNextRun(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.addOld(sample.Run{ID: "large"})
	f.fill("large", 100, sqlrows.RangeSize+10, f.log("", 40, 100))
	f.addNewest()
	f.exec("", "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
	f.exec("", "CREATE TRIGGER keep BEFORE DELETE ON event_logs FOR EACH ROW WHEN (OLD.id = %d) EXECUTE FUNCTION keep()", sqlrows.RangeSize+105)
	b := f.bench(onlyRuns)
	report := b.Try(engine.ApplyRequest{})
	requireIn(t, report.Stores[0].Error, "kept row")
	requireSame(t, 1, report.Rules[0].Failed.Items)
	f.requireRows("large", 11)
	f.exec("", "DROP TRIGGER keep ON event_logs")
	b.MustApply()
	f.requireRuns("newest")
}

func TestManyRunsAndALongChainOfRetries(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.exec("", `INSERT INTO runs (run_id, pipeline_name, status, run_body, update_timestamp)
		SELECT 'r' || n, 'etl', 'SUCCESS', CASE WHEN n > 100 THEN '{"parent_run_id": "r' || n - 100 || '"}' END, '2020-01-01' FROM generate_series(1, 1100) n`)
	requireSame(t, 1100-11, doneIn(f.bench(onlyRuns).MustApply()))
	requireSame(t, 11, f.count("", "runs WHERE run_id LIKE '%00'"))
}

func TestAnArchivedRunComesBackWhole(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "old", Tags: tags("user_id", "u7"), Events: []sample.Event{f.asset("replaced", materialized, "a", "", 100)}})
		f.add("newest", "SUCCESS", f.asset("newest", materialized, "a", "", 1))
		f.exec(sample.RunsFile, "UPDATE runs SET end_time = %d.25 WHERE run_id = 'old'", f.ago(100).Unix())
		f.addCheck("old", "c", "FAILED")
		f.addCheck("newest", "c", "SUCCEEDED")
		f.addTicks("s", "SKIPPED", 100, 1)
		before := f.everything()
		b := f.archiving(onlyRuns + "ticks: {older_than: 30d}\narchive: {to: cold}\n" + byUser)
		b.MustApply()
		f.requireRuns("newest")
		archivedOnce := len(b.RuleRecords())

		f.restoreDaysAgo(b, 9, archive.Query{})
		requireSame(t, before, f.everything())
		b.MustApply()
		f.requireRuns("newest")
		requireSame(t, archivedOnce, len(b.RuleRecords()))

		b.MustRestore(archive.Query{})
		requireIn(t, fmt.Sprint(reasons(b.MustApply())), "restored, and kept until")
		requireSame(t, before, f.everything())

		b.Erase("seven", "user=u7")
		b.MustApply()
		b.RequireStatus("seven", erasure.Done)
		requireSame(t, 1, len(b.RuleRecords())) // the tick
	})
}

func TestProveRuns(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.addOld(sample.Run{ID: "old"})
		f.addNewest()
		b := f.bench("").Load(f.policy("runs: {older_than: 30d}") + promise(runsRule, "gone_within: 40d"))
		b.WantOffline(obligation.Breached, "logs.info")
		b.Load(f.policy("runs: {older_than: 90d}\n"+unprotected) + promise("", "gone_within: 95d"))
		b.WantProof(obligation.Breached, "")
		b.MustApply()
		b.WantProof(obligation.Met, "")

		f.addOld(sample.Run{ID: "retired", Job: "retired"})
		b.WantProof(obligation.Breached, "newest run of job")
		f.add("", "", f.asset("runless", materialized, "a", "", 1))
		requireIn(t, fmt.Sprint(b.WantProof(obligation.Breached, "").Findings), "have no run record")
	})
}

func TestADamagedFileKeepsOnlyItsOwnRun(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, f *fixture, damage func() func()) {
		f.addNewest()
		b := f.bench(impatient + onlyRuns)
		repair := damage()
		requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, badFile)
		repair()
		f.requireRuns("bad", "newest")
		b.MustApply()
		f.requireRuns("newest")
	}
	onEachDamage(t, some("empty", "a bad index", "write lock"), test)
}

// everything is contents, with the runs' records and tags, the check executions and the ticks.
func (f *fixture) everything() storetest.Contents {
	f.t.Helper()
	contents := f.contents()
	for table, file := range map[string]string{runsTable: sample.RunsFile, runTagsTable: sample.RunsFile, checksTable: sample.IndexFile, ticksTable: sample.TicksFile} {
		f.must(f.In(f.t.Context(), file, func(db *sqldb.DB) error {
			return sqldb.Each(f.t.Context(), db, func(rows *sql.Rows) error {
				whole, err := sqlrows.ScanRow(rows)
				name := cmp.Or(whole.Text("run_id"), "tick"+whole.Text("id"))
				contents[name+" "+table] += encode(archived{Row: whole})
				return err
			}, "SELECT * FROM "+table+" ORDER BY id")
		}))
	}
	return contents
}
