package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// eventLake is a lake in a DuckDB file, with one table that the extension has written. Its paths are relative, so that it can be copied.
type eventLake struct {
	t           *testing.T
	duckdb, dir string
}

func (l eventLake) command(statements string) *exec.Cmd {
	cmd := exec.CommandContext(l.t.Context(), l.duckdb, "-bail", "-csv", "-noheader", "-c",
		"ATTACH 'ducklake:catalog.ducklake' AS l (DATA_PATH 'data/', DATA_INLINING_ROW_LIMIT 0); USE l; "+statements)
	cmd.Dir = l.dir
	return cmd
}

func (l eventLake) ask(statements string) string {
	output, err := l.command(statements).CombinedOutput()
	if err != nil {
		l.t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

// newEventLake ends by deleting the rows that meet a condition.
func newEventLake(t *testing.T, rows, files int, deleted string) eventLake {
	duckdb, err := exec.LookPath("duckdb")
	if err != nil {
		t.Skip("`duckdb` is not on PATH, and it writes this job's lake")
	}
	l := eventLake{t, duckdb, t.TempDir()}
	var script strings.Builder
	script.WriteString("CALL l.set_option('target_file_size', '100GB'); CREATE TABLE events (id BIGINT, seen TIMESTAMPTZ, user_id INT, kind VARCHAR, email VARCHAR, amount DOUBLE);")
	for file := range files {
		fmt.Fprintf(&script, `INSERT INTO events SELECT i, to_timestamp(1700000000 + i), hash(i) %% 1000000, ['view', 'click', 'buy'][1 + i %% 3],
			'user' || hash(i) %% 1000000 || '@example.com', hash(i, 1) %% 100000 / 100 FROM range(%d, %d) r(i);`, rows/files*file, rows/files*(file+1))
	}
	l.ask(script.String() + "DELETE FROM events WHERE " + deleted)
	return l
}

// erase measures the run that takes the deleted rows out of all history.
func (l eventLake) erase(name string) cost {
	p := newProject(l.t, name, "stores: {warehouse: {kind: ducklake, catalog: %q, compact: {erase_deleted: 0s}}}", filepath.Join(l.dir, "catalog.ducklake"))
	spent, done := p.apply()
	same(l.t, "the table and the scrub reported as done", done, 2)
	return spent
}

// copy is a lake of its own.
func (l eventLake) copy() eventLake {
	other := eventLake{l.t, l.duckdb, l.t.TempDir()}
	must(l.t, os.CopyFS(other.dir, os.DirFS(l.dir)))
	return other
}

// rewrite measures the extension's own way to drop deleted rows.
func (l eventLake) rewrite() cost {
	return measure(l.t, l.command("CALL ducklake_rewrite_data_files('l', 'events', delete_threshold => 0)"))
}

func describeRewrite(c cost) string {
	return fmt.Sprintf("The extension's `rewrite_data_files`: %s (%s CPU), %s", lasting(c.wall), lasting(c.cpu), megabytes(c.peak))
}

// hasErased requires that the newest snapshot, and the one from before the delete, read as the other lake's newest.
func (l eventLake) hasErased(other eventLake, files int) {
	const digest = "SELECT count(*), sum(hash(rowid, events)) FROM events"
	want := other.ask(digest)
	same(l.t, "the rows", l.ask(digest), want)
	same(l.t, "the rows from before the delete", l.ask(fmt.Sprintf("%s AT (VERSION => %d)", digest, files+1)), want)
}

func TestDuckLake_erase(t *testing.T) {
	rows := scaled(t, 10_000_000)
	for _, files := range []int{100, 1} {
		ours := newEventLake(t, rows, files, "id % 100 = 7")
		theirs := ours.copy()
		baseline := theirs.rewrite()
		spent := ours.erase(fmt.Sprint("ducklake-erase-", files))
		ours.hasErased(theirs, files)
		job := fmt.Sprintf("DuckLake: erase 1%% of %s rows from all history, in %d files", count(rows), files)
		printRow(strings.Replace(job, " 1 files", " one file", 1), spent, describeRewrite(baseline), speed(spent, baseline, 1), memory(spent, 512))
	}
}
