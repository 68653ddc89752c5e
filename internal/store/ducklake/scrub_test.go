package ducklake_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	erased    = "erased-customer"
	scrubbing = "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\n" + erasing
)

// withErasedTable has a value in the statistics of a table that was dropped long ago. The catalog's writer has overwritten them often.
func withErasedTable(t *testing.T, dialect sqldb.Dialect) *world {
	w := newWorld(t, dialect)
	w.replace("kept", 100)
	w.open(func() {
		for day := 99; day > 95; day-- {
			w.commit(day, func(c *sample.Commit) { c.Insert("gone", sample.Row{ID: int64(day), Customer: erased}) })
		}
	})
	w.commit(90, func(c *sample.Commit) { c.Drop("gone") })
	return w
}

// catalogHas searches the files that the catalog's tables are in.
func (w *world) catalogHas(value string) bool {
	ctx := w.t.Context()
	paths, err := filepath.Glob(w.file + "*")
	switch w.dialect {
	case sqldb.Postgres:
		must(w.t, sqldb.ExecAll(ctx, w.server, "CHECKPOINT"))
		paths, err = sqldb.Column[string](ctx, w.server,
			"SELECT current_setting('data_directory') || '/' || pg_relation_filepath(oid) FROM pg_class WHERE relname LIKE 'ducklake%'")
	case sqldb.MySQL:
		paths = w.flushedMySQLFiles()
	case sqldb.SQLite, sqldb.DuckDB:
	}
	must(w.t, err)
	return slices.ContainsFunc(paths, func(path string) bool {
		// Closing a file would drop the locks that this process has on it.
		content, err := exec.CommandContext(ctx, "cat", path).Output()
		must(w.t, err)
		return bytes.Contains(content, []byte(value))
	})
}

func (w *world) flushedMySQLFiles() (paths []string) {
	ctx := w.t.Context()
	conn, err := w.server.Conn(ctx)
	must(w.t, err)
	defer conn.Close()
	var dir string
	must(w.t, conn.QueryRowContext(ctx, "SELECT @@datadir").Scan(&dir))
	tables, err := sqldb.Column[string](ctx, conn, "SHOW TABLES")
	must(w.t, err)
	must(w.t, sqldb.ExecAll(ctx, conn, "FLUSH TABLES "+strings.Join(tables, ", ")+" FOR EXPORT", "UNLOCK TABLES"))
	return storekit.Map(tables, func(table string) string { return filepath.Join(dir, w.server.Name, table+".ibd") })
}

func line(t *testing.T, report *engine.Report, name string) *engine.RuleReport {
	t.Helper()
	rule := storekit.First(report.Rules, func(r *engine.RuleReport) bool { return strings.HasSuffix(r.Rule, name) })
	if rule == nil {
		t.Fatalf("the report has no line %s", name)
	}
	return rule
}

func noteOn(t *testing.T, report *engine.Report, topic string) retention.Note {
	t.Helper()
	notes := report.Stores[0].Notes
	i := slices.IndexFunc(notes, func(n retention.Note) bool { return n.Topic == topic })
	if i < 0 {
		t.Fatalf("no note on %s among %+v", topic, notes)
	}
	return notes[i]
}

func TestAnErasedValueLeavesTheCatalogsBytes(t *testing.T) {
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			w := withErasedTable(t, dialect)
			equal(t, "whether the catalog has the value at first", true, w.catalogHas(erased))
			b := w.promised(scrubbing, "snapshots")
			equal(t, "the scrubs in the plan", 1, line(t, b.MakePlan().Report(), "compact.scrub").Due.Items)
			equal(t, "the scrubs done", 1, line(t, b.MustApply(), "compact.scrub").Done.Items)
			equal(t, "whether the catalog has the value", false, w.catalogHas(erased))
			equal(t, "whether it has what was not erased", true, w.catalogHas(planted))
			wantVerdict(t, prove(t, b), obligation.Met, "")

			equal(t, "the scrubs of an idle run", 0, line(t, b.MustApply(), "compact.scrub").Due.Items)
			w.commit(50, func(c *sample.Commit) { c.Insert("kept", rows(0, 1)...) })
			report := b.MustApply()
			equal(t, "the snapshots expired", 1, line(t, report, "snapshots").Done.Items)
			equal(t, "the scrubs after an expiry that erased nothing", 0, line(t, report, "compact.scrub").Due.Items)
			wantVerdict(t, prove(t, b), obligation.Met, "")
		})
	}
}

func TestWhatAnotherProgramErasedIsScrubbedBeforeItIsMet(t *testing.T) {
	t.Chdir(t.TempDir())
	w := withErasedTable(t, sqldb.DuckDB)
	must(t, os.Chmod(w.file, 0o640))
	describe := func() (about []string) {
		w.use(func(db *sqldb.DB) {
			var err error
			about, err = sqldb.Column[string](t.Context(), db, "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'lake' UNION ALL FROM lake.main.mine")
			must(t, err)
		})
		info, err := os.Stat(w.file)
		must(t, err)
		return append(about, info.Mode().String())
	}
	w.exec("", "CREATE TABLE lake.main.mine AS SELECT 'a table of the user' AS text")
	before := describe()
	w.verb("expire-snapshots", "--older-than", "30d").exits(0)
	w.verb("cleanup-old-files", "--all").exits(0)
	equal(t, "whether the catalog has the value", true, w.catalogHas(erased))

	b := w.promised(scrubbing, "snapshots")
	result := prove(t, b)
	equal(t, "the verdict", obligation.Unknown, result.Verdict)
	mentions(t, result.Reason, "catalog:free-pages")
	must(t, os.MkdirAll(w.file+".keeptil-scrub", 0o700))
	must(t, os.WriteFile(w.file+".keeptil-scrub/copy", []byte("what a killed run left of "+erased), 0o600))
	b.MustApply()
	equal(t, "whether the catalog has the value after the run", false, w.catalogHas(erased))
	equal(t, "the file's format, other tables and mode", before, describe())
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAProgramThatOpenedTheOldCatalogFileCannotCommitToIt(t *testing.T) {
	w := withErasedTable(t, sqldb.DuckDB)
	late, err := os.Open(w.file)
	must(t, err)
	defer late.Close()
	w.bench(scrubbing).MustApply()
	start := make([]byte, 16)
	_, err = late.ReadAt(start, 0)
	must(t, err)
	equal(t, "the old file's header", make([]byte, 16), start)
}

func TestAScrubWaitsForATransactionThatCanReadTheValue(t *testing.T) {
	for _, dialect := range []sqldb.Dialect{sqldb.SQLite, sqldb.Postgres} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			w := withErasedTable(t, dialect)
			b := w.promised(scrubbing, "snapshots")
			w.use(func(db *sqldb.DB) {
				if dialect == sqldb.SQLite {
					must(t, sqldb.ExecAll(t.Context(), db, "PRAGMA journal_mode = WAL"))
				}
				must(t, db.InSnapshot(t.Context(), func(tx *sql.Tx) error {
					_, err := sqldb.Column[int64](t.Context(), tx, "SELECT snapshot_id FROM ducklake_snapshot")
					noteOn(t, b.MustApply(), "catalog_busy")
					return err
				}))
				equal(t, "whether the catalog has the value", true, w.catalogHas(erased))
				equal(t, "the verdict meanwhile", obligation.Unknown, prove(t, b).Verdict)
				b.MustApply()
				equal(t, "whether it has after the next run", false, w.catalogHas(erased))
				wantVerdict(t, prove(t, b), obligation.Met, "")
			})
		})
	}
}

func TestTablesThatTheRoleMayNotVacuumAreNotObserved(t *testing.T) {
	w := withErasedTable(t, sqldb.Postgres)
	role := testserver.Name()
	must(t, sqldb.ExecAll(t.Context(), w.server, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, testserver.Password),
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "+role, "ALTER TABLE ducklake_table_column_stats OWNER TO "+role))
	b := w.bench("")
	b.Load(strings.Replace(w.policy(scrubbing), "keeptil:", role+":", 1) + promise("snapshots", "from: deleted, gone_within: 40d"))
	mentions(t, noteOn(t, b.MustApply(), "not_scrubbed").Text, "ducklake_file_column_stats")
	unobserved := strings.Join(prove(t, b).Findings[0].Observation.NotObserved, "; ")
	mentions(t, unobserved, "this role may not", "ducklake_file_column_stats", "logs")
	equal(t, "whether the role's own table is named", false, strings.Contains(unobserved, "ducklake_table_column_stats"))
}

func TestTheExtensionWritesBesideAndAfterAScrub(t *testing.T) {
	needExtension(t)
	t.Chdir(t.TempDir())
	for _, dialect := range []sqldb.Dialect{sqldb.DuckDB, sqldb.Postgres} {
		w := newWorld(t, dialect)
		address := map[sqldb.Dialect]string{sqldb.DuckDB: w.file, sqldb.Postgres: "postgres:" + w.address()}[dialect]
		w.ask(address, "CREATE TABLE kept (id INT); CREATE TABLE t (id INT, who TEXT); ALTER TABLE t SET PARTITIONED BY (who);"+
			"INSERT INTO t SELECT range, '"+erased+"' FROM range(50); INSERT INTO t VALUES (1, '"+erased+"'); DROP TABLE t")
		b := w.bench("snapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 0s}\n" + erasing)
		inserts := strings.Repeat("INSERT INTO kept VALUES (1);", 40)
		written := make(chan error, 1)
		write := func() {
			cmd := exec.CommandContext(t.Context(), "duckdb", "-bail", "-c", "ATTACH "+sqldb.Literal("ducklake:"+address)+" AS lake; USE lake; "+inserts)
			written <- cmd.Run()
		}
		if dialect == sqldb.Postgres {
			go write()
		}
		b.MustApply()
		if dialect == sqldb.DuckDB {
			write()
		}
		must(t, <-written)
		b.MustApply()
		equal(t, "the rows", "40", w.ask(address, "SELECT sum(id) FROM kept"))
		equal(t, "whether the catalog has the value", false, w.catalogHas(erased))
		equal(t, "the folders of the dropped table", nil, w.partitionFolders())
	}
}

func TestAWriterBesideScrubsOfSQLiteLosesNothing(t *testing.T) {
	for _, mode := range []string{"DELETE", "WAL"} {
		t.Run(mode, func(t *testing.T) {
			w := withErasedTable(t, sqldb.SQLite)
			w.exec("", "PRAGMA journal_mode = "+mode)
			b := w.bench(scrubbing)
			w.open(func() {
				writing, stop := context.WithCancel(t.Context())
				var commits atomic.Int64
				var writer errgroup.Group
				writer.Go(func() error {
					for writing.Err() == nil {
						insert := func(c *sample.Commit) { c.Insert("live", sample.Row{ID: commits.Load()}) }
						if err := w.Commit(t.Context(), w.now, insert); err != nil {
							return err
						}
						commits.Add(1)
						time.Sleep(10 * time.Millisecond)
					}
					return nil
				})
				finish := func() {
					stop()
					must(t, writer.Wait())
				}
				defer finish()
				b.MustApply()
				c, first := w.openCatalog(), commits.Load()
				// A scrub may give way to the writer, but must not always do so.
				for scrubs, tries := 0, 0; scrubs < 10 || commits.Load() < first+10; tries++ {
					err := c.Scrub(t.Context())
					if tries == 200 || err != nil && !retry.IsBusy(err) {
						t.Fatalf("after %d scrubs beside %d commits: %v", scrubs, commits.Load()-first, err)
					}
					if err == nil {
						scrubs++
					}
					time.Sleep(10 * time.Millisecond)
				}
				finish()
				equal(t, "SQLite's own check", []string{"ok"}, w.column("", "PRAGMA integrity_check"))
				equal(t, "whether the catalog has the value", false, w.catalogHas(erased))
				want := []int64{100, 101}
				for id := range commits.Load() {
					want = append(want, id)
				}
				equal(t, "the rows", slices.Sorted(slices.Values(want)), w.idsAt(t, w.Snapshot))
			})
		})
	}
}
