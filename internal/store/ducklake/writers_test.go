package ducklake_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// writer is a DuckDB session with the real extension, which keeps its transaction open between statements.
type writer struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Scanner
}

func (w *world) attachStatement() string {
	return fmt.Sprintf("ATTACH %s AS lake; USE lake", sqldb.Literal("ducklake:postgres:"+w.address()))
}

// withWriter is a lake on PostgreSQL, and a session on it.
func withWriter(t *testing.T) (*world, writer) {
	needExtension(t)
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.Postgres)
	return w, w.newWriter(t)
}

func (w *world) newWriter(t *testing.T) writer { return startWriter(t, w.attachStatement()) }

func startWriter(t *testing.T, attach string) writer {
	cmd := exec.CommandContext(t.Context(), "duckdb", "-csv", "-noheader")
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has ended it
	session := writer{t, input, bufio.NewScanner(output)}
	session.do(".bail off\n" + attach)
	return session
}

// try returns all that the statements print, errors included.
func (w writer) try(statements string) string {
	const end = "end-of-answer"
	_, err := fmt.Fprintf(w.input, "%s;\n.print %s\n", statements, end)
	must(w.t, err)
	var lines []string
	for w.output.Scan() {
		if w.output.Text() == end {
			return strings.Join(lines, "\n")
		}
		lines = append(lines, w.output.Text())
	}
	w.t.Fatalf("DuckDB ended at %s: %s", statements, lines)
	return ""
}

func (w writer) do(statements string) string {
	w.t.Helper()
	said := w.try(statements)
	if strings.Contains(said, "Error") {
		w.t.Fatalf("%s: %s", statements, said)
	}
	return said
}

// commits reports whether the statements took effect. The only failure that it allows is a conflict.
func (w writer) commits(statements string) bool {
	w.t.Helper()
	said := w.try(statements)
	if said != "" && !strings.Contains(said, "Transaction conflict") {
		w.t.Fatalf("%s: %s", statements, said)
	}
	return said == ""
}

// fill makes a table with work for each step: two small files, two with deleted rows, and inlined rows. A plain table beside it is the model.
func (w writer) fill(table string) {
	for _, name := range []string{table, "memory.model"} {
		w.do(strings.ReplaceAll(`CREATE OR REPLACE TABLE {} AS SELECT range AS id, 0 AS n FROM range(0, 100);
			INSERT INTO {} SELECT range, 0 FROM range(100, 200); INSERT INTO {} SELECT range, 0 FROM range(200, 300);
			INSERT INTO {} SELECT range, 0 FROM range(300, 400); INSERT INTO {} VALUES (400, 0), (401, 0), (402, 0);
			DELETE FROM {} WHERE id BETWEEN 200 AND 219; DELETE FROM {} WHERE id IN (220, 300); DELETE FROM {} WHERE id = 402`, "{}", name))
	}
}

func (w writer) matchesModel(table string) {
	w.t.Helper()
	equal(w.t, "the rows that are too many or missing", "", w.do(fmt.Sprintf(
		"SELECT 'extra', * FROM (FROM %s EXCEPT ALL FROM memory.model); SELECT 'missing', * FROM (FROM memory.model EXCEPT ALL FROM %[1]s)", table)))
	const bounds = "SELECT count(*), min(id), max(id), max(n) FROM " // DuckDB may answer this from the statistics
	equal(w.t, "the bounds", w.do(bounds+"memory.model"), w.do(bounds+table))
}

// changes reach each sort of row that fill makes, both by an inlined delete and by a delete file.
var changes = map[string]string{
	"a small delete":     "DELETE FROM {} WHERE id IN (5, 250, 400)",
	"a large delete":     "DELETE FROM {} WHERE id BETWEEN 10 AND 40 OR id BETWEEN 250 AND 280",
	"a small update":     "UPDATE {} SET n = 1 WHERE id IN (5, 250, 400)",
	"a small insert":     "INSERT INTO {} VALUES (1000, 7)",
	"a large insert":     "INSERT INTO {} SELECT range, 7 FROM range(1000, 1100)",
	"a delete of a file": "DELETE FROM {} WHERE id < 100",
}

var compactingVerbs = [][]string{{"merge-adjacent-files"}, {"rewrite-data-files", "--delete-threshold", "0"}, {"flush-inlined-data"}}

func TestAWriterWhoCommitsAfterCompactionLosesNothing(t *testing.T) {
	w, session := withWriter(t)
	for _, verb := range compactingVerbs {
		for name, change := range changes {
			t.Log(verb[0], "and", name)
			session.fill("t")
			session.do("BEGIN; " + strings.ReplaceAll(change, "{}", "t"))
			w.verb(append(verb, "--json")...).exits(0, `"table_name":"t"`)
			if session.commits("COMMIT") {
				session.do(strings.ReplaceAll(change, "{}", "memory.model"))
			} else if strings.HasPrefix(change, "INSERT") {
				t.Fatal("an insert was refused")
			}
			session.matchesModel("t")
		}
	}
}

// interrupting is a duckdb program after which, the first so many times that it has compacted, another session commits.
func (w *world) interrupting(statement string, times int) string {
	dir := w.t.TempDir()
	must(w.t, os.WriteFile(dir+"/change.sql", []byte(w.attachStatement()+"; "+statement+";"), 0o600))
	program := fmt.Sprintf(`#!/bin/sh
cat > "%[1]s/script.sql"
duckdb "$@" < "%[1]s/script.sql" || exit
grep -q "FROM ducklake_" "%[1]s/script.sql" || exit 0
echo >> "%[1]s/runs"
[ "$(wc -l < "%[1]s/runs")" -gt %[2]d ] || duckdb -bail < "%[1]s/change.sql" >&2
`, dir, times)
	must(w.t, os.WriteFile(dir+"/duckdb", []byte(program), 0o700))
	return dir + "/duckdb"
}

// hasNoOrphans requires that the catalog names every file in storage.
func (w *world) hasNoOrphans() {
	w.t.Helper()
	named := fmt.Sprint(w.dump())
	equal(w.t, "the orphans", nil, slices.DeleteFunc(w.stored(), func(key string) bool { return strings.Contains(named, filepath.Base(key)) }))
}

func TestAWriterWhoCommitsDuringCompactionLosesNothing(t *testing.T) {
	w, session := withWriter(t)
	for _, verb := range compactingVerbs {
		for name, change := range changes {
			t.Log(verb[0], "and", name)
			session.fill("t")
			// A third small file leaves a merge some work, whichever the change touches.
			session.do("INSERT INTO t SELECT range, 0 FROM range(500, 600); INSERT INTO memory.model SELECT range, 0 FROM range(500, 600)")
			program := w.interrupting(strings.ReplaceAll(change, "{}", "t"), 1)
			w.verb(append(verb, "--json", "--duckdb", program)...).exits(0, `"table_name":"t"`)
			session.do(strings.ReplaceAll(change, "{}", "memory.model"))
			session.matchesModel("t")
		}
	}
	w.hasNoOrphans()
}

func TestAWriterWhoCommitsAfterAnErasureOrADeleteLosesNothing(t *testing.T) {
	w, session := withWriter(t)
	for keys, onModel := range map[string]string{
		"compact: {erase_deleted: 0s}": "",
		`rows: [{table: t, time: {column: id, as: seconds}, older_than: 1d, where: "id IN (6, 20, 251, 400)"}]`: "DELETE FROM memory.model WHERE id IN (6, 20, 251, 400)",
	} {
		b := w.bench(keys)
		for name, change := range changes {
			t.Log(keys, "and", name)
			session.fill("t")
			session.do("BEGIN; " + strings.ReplaceAll(change, "{}", "t"))
			if b.MustApply().Rules[0].Done.Items == 0 {
				t.Fatal("nothing was done")
			}
			if session.commits("COMMIT") {
				session.do(strings.ReplaceAll(change, "{}", "memory.model"))
			} else if strings.HasPrefix(change, "INSERT") {
				t.Fatal("an insert was refused")
			}
			session.do(onModel)
			session.matchesModel("t")
		}
	}
	w.hasNoOrphans()
}

func TestABusyTableIsLeftForTheNextRun(t *testing.T) {
	w, session := withWriter(t)
	session.fill("t")
	program := w.interrupting("DELETE FROM t WHERE id = (SELECT max(id) FROM t WHERE id < 300)", 100)
	w.verb("merge-adjacent-files", "--json", "--duckdb", program).exits(0, "[]", "left for the next run")
	session.do("DELETE FROM memory.model WHERE id BETWEEN 297 AND 299")
	session.matchesModel("t")
	w.hasNoOrphans()
}

func TestExpiryLeavesAnOpenTransactionItsConflict(t *testing.T) {
	w, session := withWriter(t)
	session.fill("t")
	session.do("BEGIN; DELETE FROM t WHERE id = 250")
	w.verb("rewrite-data-files", "--delete-threshold", "0").exits(0)
	w.verb("merge-adjacent-files").exits(0)
	w.verb("expire-snapshots", "--older-than", "now").exits(0)
	equal(t, "the snapshots left", 1, len(w.snapshots()))
	equal(t, "whether the delete commits", false, session.commits("COMMIT"))
	session.matchesModel("t")
	equal(t, "the snapshots that DuckDB lists", "1", session.do("SELECT count(*) FROM lake.snapshots()"))
}

func TestCompactionKeepsEveryTypeAndAllHistory(t *testing.T) {
	w, session := withWriter(t)
	session.do(`CREATE TABLE t (id INT, "it's" VARCHAR, b BLOB, f FLOAT, d DOUBLE, n DECIMAL(30, 5), h UBIGINT, tiny TINYINT, ok BOOLEAN, u UUID, day DATE,
			at_ TIMESTAMPTZ, ns TIMESTAMP_NS, clock TIME, span INTERVAL, j JSON, l VARCHAR[], s STRUCT(a INT, "b c" DOUBLE[]), m MAP(VARCHAR, INT));
		ALTER TABLE t SET PARTITIONED BY (ok);
		INSERT INTO t VALUES (1, 'a,"b"' || chr(10) || 'é\x41', '\x00\xFF\x5C'::BLOB, 0.1, 0.1 + 1e-16, -1234567890123456789012.34567, 18446744073709551615, -128, true,
			uuid(), '0044-03-15 (BC)', '2020-01-02 03:04:05.678901+02', '2020-01-02 03:04:05.123456789', '23:59:59.999999',
			INTERVAL '14 months 3 days 100 hours 6.789 seconds', '{"a": [1]}', ['x, y', '', NULL, 'NULL'], {a: 1, 'b c': [1.5, NULL]}, MAP {'k=': 1});
		INSERT INTO t (id, "it's", b, f, d, ok) VALUES (2, '', ''::BLOB, 'nan', '-inf', true), (3, NULL, NULL, NULL, NULL, false), (4, repeat('long', 600000), NULL, 1, 1, true);
		ALTER TABLE t ADD COLUMN later INT DEFAULT 5; ALTER TABLE t ALTER tiny TYPE INT;
		INSERT INTO t (id, ok) SELECT range, range % 2 = 0 FROM range(10, 60); INSERT INTO t (id, ok) SELECT range, true FROM range(60, 90);
		INSERT INTO t (id, tiny, ok) VALUES (5, 1000, true); DELETE FROM t WHERE id IN (3, 11); UPDATE t SET later = 6 WHERE id IN (2, 13)`)
	history := func() (rows []string) {
		for _, id := range w.snapshots()[1:] {
			rows = append(rows, session.do(fmt.Sprintf("SELECT rowid, md5(t::VARCHAR) FROM t AT (VERSION => %d) ORDER BY id", id)))
		}
		return rows
	}
	before := history()
	for _, verb := range slices.Backward(compactingVerbs) {
		w.verb(append(verb, "--json")...).exits(0, `"table_name":"t"`)
	}
	newest := before[len(before)-1]
	equal(t, "the rows of each snapshot", append(before, newest, newest, newest), history())
	for table, rows := range w.dump() {
		if strings.HasPrefix(table, "inlined_d") && table != "inlined_data_tables" && len(rows) > 0 {
			t.Errorf("%s was not flushed", table)
		}
	}
}

func TestWritesBesideBackToBackRunsAreNeitherLostNorDoubled(t *testing.T) {
	w, session := withWriter(t)
	session.fill("t")
	b := w.bench("compact: {erase_deleted: 0s, merge: true}\nsnapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 1h}\norphans: {older_than: 1h}")
	const runs = 9
	reports := make(chan *engine.Report, runs)
	go func() {
		defer close(reports)
		for range runs {
			report, err := b.Apply(t.Context(), engine.ApplyRequest{Stores: b.Policy.Stores})
			if err != nil {
				t.Error(err)
				return
			}
			reports <- report
		}
	}()
	defer func() {
		for range reports { // a test that has failed must not end under a run
		}
	}()
	var writes, conflicts, compactions int64
	write := func(change string, open time.Duration) {
		writes++
		statement := strings.ReplaceAll(change, "{}", "t")
		if open > 0 {
			session.do("BEGIN; " + statement)
			time.Sleep(open)
			statement = "COMMIT"
		}
		if session.commits(statement) {
			session.do(strings.ReplaceAll(change, "{}", "memory.model"))
		} else if strings.HasPrefix(change, "INSERT") {
			t.Error("an insert was refused")
		} else {
			conflicts++
		}
	}
	for run := range runs {
		// In some runs the writer is busy all the time. In others its transactions grow longer and longer, so that
		// compactions fall inside them. In the rest it stops early, so that one surely gets through.
		for burst := 0; len(reports) == 0 && (run%3 < 2 || burst == 0); burst++ {
			var open time.Duration
			if run%3 == 1 {
				open = 500 * time.Millisecond << burst
			}
			write(fmt.Sprintf("DELETE FROM {} WHERE id = %d", writes*7%400), open)
			write(fmt.Sprintf("UPDATE {} SET n = n + 1 WHERE id = %d", writes*11%400), open)
			write(fmt.Sprintf("INSERT INTO {} VALUES (%d, 0)", 1000+writes), 0)
		}
		report, open := <-reports
		if !open {
			return
		}
		compactions += storetest.RequireOK(t, report).Rules[0].Done.Items
	}
	t.Logf("%d writes, %d conflicts, %d runs that compacted", writes, conflicts, compactions)
	session.matchesModel("t")
	if compactions == 0 || conflicts == writes {
		t.Error("the two never met")
	}
}
