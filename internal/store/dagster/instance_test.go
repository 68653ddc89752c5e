package dagster

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func (f *fixture) digests() map[string][sha256.Size]byte {
	digests, home := map[string][sha256.Size]byte{}, os.DirFS(f.Home)
	f.must(fs.WalkDir(home, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(home, path)
		digests[path] = sha256.Sum256(content)
		return err
	}))
	return digests
}

func TestSQLiteFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log(payload, 10, 99), f.log("error", 40, 99))
	f.add("deleted", "SUCCESS", f.log("gone", 10, 99))
	strays := map[string]string{"starting.db": "", "._r.db": "macOS", "notes.txt": "text"}
	for name, content := range strays {
		f.must(os.WriteFile(filepath.Join(f.Home, "history", "runs", name), []byte(content), 0o600))
	}
	before, b := f.digests(), f.bench("")
	plan := b.SavedPlan()
	diff := cmp.Diff(before, f.digests())
	if diff != "" {
		t.Errorf("a plan changed the folder:\n%s", diff)
	}
	f.must(os.Remove(filepath.Join(f.Home, sample.FileOf("deleted"))))
	debug := storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan})).Rules[0]
	if debug.Done.Items != 1 || debug.Skipped.Items != 1 {
		t.Errorf("got %+v", debug.Outcome)
	}
	if content, err := os.ReadFile(filepath.Join(f.Home, sample.FileOf("r"))); err != nil || strings.Contains(string(content), payload) {
		t.Errorf("the deleted text is still in the file (%v)", err)
	}
	after := f.digests()
	if len(after) != len(before)-1 {
		t.Errorf("the folder has %d files, and had %d", len(after), len(before))
	}
}

func TestReadOnlySQLiteFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "SUCCESS", f.log("due", 10, 99))
	before, b := f.digests(), f.bench("")
	for path := range before {
		f.must(os.Chmod(filepath.Join(f.Home, path), 0o400))
	}
	due := b.SavedPlan().Report().Rules[0].Due.Items
	if due != 1 {
		t.Errorf("%d rows are due", due)
	}
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "is read-only; run keeptil as Dagster's user")
	diff := cmp.Diff(before, f.digests())
	if diff != "" {
		t.Errorf("the folder changed:\n%s", diff)
	}
	f.at = func(step storetest.Step) error {
		if step.Call == storetest.Describe {
			return os.Chtimes(filepath.Join(f.Home, sample.RunsFile), f.ago(1), f.ago(1))
		}
		return nil
	}
	requireIn(t, b.MakePlan().Report().Stores[0].Error, "runs.db changed while it was read")
}

func TestConsolidatedSQLite(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	f.add("r", "FAILURE", f.asset("superseded", planned, "a", "", 99), f.asset("newest", planned, "a", "", 98))
	f.must(os.Rename(filepath.Join(f.Home, sample.IndexFile), filepath.Join(f.Home, "history", "runs", consolidatedFile)))
	f.must(os.Remove(filepath.Join(f.Home, sample.FileOf("r"))))
	b := f.bench("")
	b.MustApply()
	f.requireLeft("newest")
	if b.Hold("case", "run/r").Matched.Items != 1 {
		t.Error("the hold did not find the run")
	}
}

func TestNotAnInstance(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]string{
		fmt.Sprintf("home: %q", t.TempDir()):   "the folder that holds history/runs",
		"url: " + testserver.Postgres(t).URL(): "has no table event_logs",
		"url: " + testserver.MySQL(t).URL():    "has no table event_logs",
	} {
		requireIn(t, storetest.NewBench(t, Kind).Load(storetest.Policy("dagster", keys)).MakePlan().Report().Stores[0].Error, want)
	}
}

func TestOldSchemaWithoutRunRecords(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.event("planned", planned, 99), f.event("output", stepOutput, 99), f.log("error", 40, 99))
		for _, table := range []string{"runs", "run_tags", "instance_info", "kvs"} {
			f.exec(sample.RunsFile, "DROP TABLE %s", table)
		}
		f.exec(sample.FileOf("r"), "DROP TABLE %s", tagsTable)
		f.exec(sample.FileOf("r"), `ALTER TABLE event_logs RENAME COLUMN "partition" TO other`)
		b := f.bench("")
		requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "set protect.unfinished_runs")
		f.requireRows("r", 3)
		b.Load(f.policy("protect: {unfinished_runs: false, retries: false}"))
		notes := b.Hold("case", "run/other").Notes
		if notes[0].Topic != "no_marker" {
			t.Errorf("got %+v", notes)
		}
		b.MustApply()
		f.requireRows("r", 1)
	})
}

// Dagster 0.7 has other class names, local time in the timestamp column, 32-bit ids and no asset columns.
func TestRowsOfDagster07(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	old := func(e sample.Event) sample.Event {
		class := map[bool]string{true: "LogMessageRecord", false: "DagsterEventRecord"}[e.Type == ""]
		e.Text, e.Time = strings.Replace(e.JSON("r"), "EventLogEntry", class, 1), e.Time.Add(-7*time.Hour)
		return e
	}
	f.add("r", "SUCCESS", old(f.log("young", 20, 60-anHour)), old(f.log("old", 20, 60+anHour)), old(f.log("error", 40, 99)),
		old(f.event("recent", "ENGINE_EVENT", 30-anHour)), old(f.event("output", stepOutput, 99)), old(f.event("asset", "STEP_MATERIALIZATION", 99)))
	f.exec("", `ALTER TABLE event_logs ALTER id TYPE integer, DROP asset_key, DROP "partition"`)
	f.exec("", "DROP TABLE instance_info, kvs")
	f.archiving("archive: {to: cold}").MustApply()
	f.requireLeft("young", "error", "recent", "asset")
}

func TestIdentity(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		other, seen := newFixture(t, f.dialect), map[string]bool{}
		for range 2 {
			for _, f := range []*fixture{f, other} {
				seen[f.bench("").MustApply().Stores[0].Identity] = true
				f.exec(sample.RunsFile, "DELETE FROM instance_info")
			}
		}
		seen[f.bench("").MustApply().Stores[0].Identity] = true
		if len(seen) != 4 {
			t.Errorf("two instances, with and without an id of their own, are %v", seen)
		}
	})
}

// asUser returns a policy for a new user, who has only the grants.
func (f *fixture) asUser(keys string, grants ...string) string {
	user := testserver.Name()
	f.exec("", "CREATE USER %s %s '%s'", user, map[sqldb.Dialect]string{sqldb.Postgres: "PASSWORD", sqldb.MySQL: "IDENTIFIED BY"}[f.dialect], testserver.Password)
	for _, grant := range grants {
		privileges, tables, _ := strings.Cut(grant, " ON ")
		for table := range strings.FieldsSeq(tables) {
			f.exec("", "GRANT %s ON %s TO %s", privileges, table, user)
		}
	}
	return strings.Replace(f.policy(keys), "://keeptil:", "://"+user+":", 1)
}

func TestGrants(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.asset("planned", planned, "a", "", 99), f.event("output", stepOutput, 99))
		f.exec("", "DELETE FROM instance_info")
		const keys, read = "protect: {partition_status: false}", "SELECT ON event_logs runs run_tags instance_info kvs"
		b := f.bench("")
		due := b.Load(f.asUser(keys, read)).SavedPlan().Report().Rules[3].Due.Items
		if due != 2 {
			t.Errorf("a reader's plan has %d rows due", due)
		}
		// Tags that cannot be seen must not be taken for no tags.
		requireIn(t, b.Load(f.asUser(keys, read, "DELETE ON event_logs")).Try(engine.ApplyRequest{}).Stores[0].Error, "denied", tagsTable)
		f.requireLeft("planned", "output")
		b.Load(f.asUser(keys, read, "SELECT, DELETE ON event_logs "+tagsTable)).MustApply()
		f.requireLeft()
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestGrantsForHoldsRestoreAndOptimize(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.asset("planned", planned, "a", "", 99))
		keys, grants := "archive: {to: cold}\n"+unprotected, []string{"SELECT ON runs run_tags instance_info", "SELECT, INSERT, DELETE ON event_logs kvs " + tagsTable}
		if f.dialect == sqldb.Postgres {
			grants = append(grants, "USAGE ON kvs_id_seq", "USAGE, UPDATE ON event_logs_id_seq asset_event_tags_id_seq")
		} else {
			keys += "\nreclaim: vacuum"
		}
		b := f.bench("").Load(f.asUser(keys, grants...) + storetest.Archives(t))
		b.Hold("case", "run/r")
		b.Release("case")
		b.MustApply()
		f.requireLeft()
		b.MustRestore(archive.Query{})
		f.requireLeft("planned")
	}, sqldb.Postgres, sqldb.MySQL)
}

func TestPostgresCascadeAndATriggerThatKeepsRows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "SUCCESS", f.asset("kept", planned, "a", "", 99), f.asset("due", planned, "b", "", 99))
	f.exec("", "ALTER TABLE event_logs ALTER id TYPE integer")
	f.exec("", "ALTER TABLE asset_event_tags ADD FOREIGN KEY (event_id) REFERENCES event_logs ON DELETE CASCADE")
	f.exec("", "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
	f.exec("", "CREATE TRIGGER keep BEFORE DELETE ON event_logs FOR EACH ROW WHEN (OLD.id = 1) EXECUTE FUNCTION keep()")
	report := f.bench(unprotected).Try(engine.ApplyRequest{})
	events := report.Rules[3]
	if !report.Any(engine.Failed) || events.Done.Items != 1 || events.Failed.Items != 1 || f.count("", tagsTable) != 1 {
		t.Errorf("got %+v", events.Outcome)
	}
	f.requireLeft("kept")
}

func TestLockTimeout(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		f.add("r", "SUCCESS", f.log("locked", 10, 99))
		b := f.bench("lock_timeout: 20ms")
		b.Margins.Tries = 2
		acts := 0
		f.at = func(step storetest.Step) error {
			if step.Call == storetest.Act {
				acts++
			}
			return nil
		}
		f.must(f.In(t.Context(), sample.FileOf("r"), func(db *sqldb.DB) error {
			tx, err := db.BeginTx(t.Context(), nil)
			f.must(err)
			_, err = tx.ExecContext(t.Context(), "UPDATE event_logs SET step_key = 'x'")
			f.must(err)
			requireIn(t, strings.ToLower(b.Try(engine.ApplyRequest{}).Stores[0].Error), "lock")
			return tx.Rollback()
		}))
		f.requireLeft("locked")
		if acts != 2 {
			t.Errorf("the delete was tried %d times", acts)
		}
		b.MustApply()
		f.requireLeft()
	})
}
