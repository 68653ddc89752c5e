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

// newEventLake deletes every hundredth row.
func newEventLake(t *testing.T, duckdb string, rows, files int) eventLake {
	l := eventLake{t, duckdb, t.TempDir()}
	var script strings.Builder
	script.WriteString("CALL l.set_option('target_file_size', '100GB'); CREATE TABLE events (id BIGINT, seen TIMESTAMPTZ, user_id INT, kind VARCHAR, email VARCHAR, amount DOUBLE);")
	for file := range files {
		fmt.Fprintf(&script, `INSERT INTO events SELECT i, to_timestamp(1700000000 + i), hash(i) %% 1000000, ['view', 'click', 'buy'][1 + i %% 3],
			'user' || hash(i) %% 1000000 || '@example.com', hash(i, 1) %% 100000 / 100 FROM range(%d, %d) r(i);`, rows/files*file, rows/files*(file+1))
	}
	l.ask(script.String() + "DELETE FROM events WHERE id % 100 = 7")
	return l
}

func TestDuckLake_erase(t *testing.T) {
	duckdb, err := exec.LookPath("duckdb")
	if err != nil {
		t.Skip("`duckdb` is not on PATH, and it writes this job's lake")
	}
	rows := scaled(t, 10_000_000)
	for _, files := range []int{100, 1} {
		ours := newEventLake(t, duckdb, rows, files)
		theirs := eventLake{t, duckdb, t.TempDir()}
		must(t, os.CopyFS(theirs.dir, os.DirFS(ours.dir)))
		baseline := measure(t, theirs.command("CALL ducklake_rewrite_data_files('l', 'events', delete_threshold => 0)"))
		p := newProject(t, fmt.Sprint("ducklake-erase-", files), "stores: {warehouse: {kind: ducklake, catalog: %q, compact: {erase_deleted: 0s}}}", filepath.Join(ours.dir, "catalog.ducklake"))
		spent, done := p.apply()
		same(t, "the table and the scrub reported as done", done, 2)
		const digest = "SELECT count(*), sum(hash(rowid, events)) FROM events"
		want := theirs.ask(digest)
		same(t, "the rows", ours.ask(digest), want)
		same(t, "the rows from before the delete", ours.ask(fmt.Sprintf("%s AT (VERSION => %d)", digest, files+1)), want)
		job := fmt.Sprintf("DuckLake: erase 1%% of %s rows from all history, in %d files", count(rows), files)
		printRow(strings.Replace(job, " 1 files", " one file", 1), spent, baseline.of("The extension's `rewrite_data_files`"), speed(spent, baseline, 1), memory(spent, 512))
	}
}
