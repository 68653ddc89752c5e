package ducklake_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// intended names the cases in which we clean more than the recording. In no case do we migrate.
var intended = map[string][]string{
	"inlining": {deadInlinedRows}, "inlining-postgres": {deadInlinedRows}, "inlining-sqlite": {deadInlinedRows}, "erasure": {deadInlinedRows},
}

// rightAnswer names the recording to match where a case's own shows a defect of the extension.
var rightAnswer = map[string]string{"dml-sqlite": "dml", "same-day-sqlite": "same-day"}

// sharedFile is what the extension wrongly deletes in the case shared-file.
const sharedFile = "ext/shared.parquet"

// usersFile is what it deletes in the case orphans, though it is in no schema's folder and not named like a file of DuckLake's.
const usersFile = "data/top.parquet"

type fixture struct {
	Backend sqldb.Dialect
	Steps   []step
	dir     string
}

type step struct {
	SQL, Error, State string
	Now               time.Time
	Output            []map[string]json.RawMessage
}

type storedFile struct {
	Path  string
	Mtime time.Time
}

func (f fixture) read(t testing.TB, path ...string) []byte {
	text, err := os.ReadFile(filepath.Join(f.dir, filepath.Join(path...)))
	must(t, err)
	return text
}

func loadFixture(t testing.TB, dir string) fixture {
	f := decode[fixture](t, fixture{dir: dir}.read(t, "case.json"))
	f.dir = dir
	return f
}

// restore puts the lake as it was before the first step in a new working directory.
func (f fixture) restore(t *testing.T) database {
	dir := t.TempDir()
	t.Chdir(dir)
	d := newDatabase(t, f.Backend, dir)
	if f.Backend == sqldb.Postgres {
		_, err := d.server.ExecContext(t.Context(), string(f.read(t, "before/catalog.pg.sql")))
		must(t, err)
	} else {
		name := map[sqldb.Dialect]string{sqldb.DuckDB: "catalog.ducklake.gz", sqldb.SQLite: "catalog.sqlite.gz"}[f.Backend]
		packed, err := gzip.NewReader(strings.NewReader(string(f.read(t, "before", name))))
		must(t, err)
		content, err := io.ReadAll(packed)
		must(t, err)
		must(t, os.WriteFile(d.file, content, 0o600))
	}
	if strings.HasPrefix(filepath.Base(f.dir), "upstream-") {
		return d
	}
	for _, file := range decode[[]storedFile](t, f.read(t, "before/files.json")) {
		must(t, os.MkdirAll(filepath.Dir(file.Path), 0o700))
		must(t, os.WriteFile(file.Path, f.read(t, "before", file.Path), 0o600))
		must(t, os.Chtimes(file.Path, file.Mtime, file.Mtime))
	}
	return d
}

var (
	call       = regexp.MustCompile(`^CALL ducklake_(\w+)\('lake'`)
	setOption  = regexp.MustCompile(`^CALL lake.set_option\('(\w+)','([^']*)'(?:,table_name=>'(\w+)')?\)`)
	argument   = regexp.MustCompile(`(\w+) => (\[[^]]*\]|TIMESTAMPTZ '[^']*'|now\(\) - INTERVAL \w+ \w+|now\(\)|\w+)`)
	changeWord = regexp.MustCompile(`[^][{}=:, ']+`)
	sqlValue   = strings.NewReplacer("now() - INTERVAL ", "", "now()", "now", "TIMESTAMPTZ ", "", "'", "", "[", "", "]", "")
)

// command turns a recorded call into ours.
func command(statement string) []string {
	if statement == "CHECKPOINT" {
		return []string{"checkpoint", "--orphans"}
	}
	option := setOption.FindStringSubmatch(statement)
	if option != nil && option[3] != "" {
		return []string{"set-option", option[1], option[2], "--table", option[3]}
	} else if option != nil {
		return []string{"set-option", option[1], option[2]}
	}
	args := []string{strings.ReplaceAll(call.FindStringSubmatch(statement)[1], "_", "-")}
	for _, arg := range argument.FindAllStringSubmatch(statement, -1) {
		args = append(args, "--"+strings.ReplaceAll(strings.TrimPrefix(arg[1], "cleanup_"), "_", "-")+"="+sqlValue.Replace(arg[2]))
	}
	if len(args) == 1 && strings.HasSuffix(args[0], "d-files") { // we make the user say the extension's default
		args = append(args, "--older-than=2d")
	}
	return args
}

func outputLines(t testing.TB, rows []map[string]json.RawMessage, shown func(table, column string) bool) []string {
	d := dump{"output": nil}
	for _, values := range rows {
		r := row{}
		for column, value := range values {
			r[column] = spell(fmt.Sprint(decode[any](t, value)))
			if column == "changes" { // DuckDB 1.4 gave the map as text
				r[column] = fmt.Sprint(slices.Sorted(slices.Values(changeWord.FindAllString(strings.TrimPrefix(r[column], "map"), -1))))
			}
		}
		d["output"] = append(d["output"], r)
	}
	return d.lines(shown)["output"]
}

func everything(_, column string) bool { return column != "schedule_start" }

// onlyIDs is for a lake whose file names and times cannot be the recording's.
func onlyIDs(_, column string) bool {
	return strings.HasSuffix(column, "_id") || strings.HasSuffix(column, "_snapshot") || strings.HasPrefix(column, "files_") || column == "rows_flushed"
}

func TestFixtures(t *testing.T) {
	root := testserver.Fixture(t, "fixtures/ducklake")
	cases, err := filepath.Glob(filepath.Join(root, "*", "case.json"))
	if err != nil || len(cases) == 0 {
		t.Fatal("there are no cases", err)
	}
	for _, path := range cases {
		f, name := loadFixture(t, filepath.Dir(path)), filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			if strings.HasPrefix(name, "upstream-") {
				f.expireUnmigrated(t)
			} else if other, exists := rightAnswer[name]; exists {
				f.replay(t, name, loadFixture(t, filepath.Join(root, other)))
			} else {
				f.replay(t, name, f)
			}
		})
	}
}

func (f fixture) replay(t *testing.T, name string, answer fixture) {
	d, exact := f.restore(t), answer.dir == f.dir
	equal(t, "the restored catalog", readDump(t, f.read(t, "before/catalog.json")).lines(everything), d.dump().lines(everything))
	f.carryQueueToToday(t, d)
	var differences []string
	for i, s := range f.Steps {
		clock := func() time.Time { return s.Now }
		writesParquet := regexp.MustCompile("CHECKPOINT|flush|rewrite").MatchString(s.SQL)
		if writesParquet || !exact && answer.dir == f.dir {
			needExtension(t)
			clock, exact = time.Now, false // DuckDB stamps its snapshots by its own clock
		}
		if name == "erasure" && !exact {
			f.finishErasure(t, d, f.Steps[i:])
			break
		}
		if f.Backend == sqldb.Postgres { // the server has a clock of its own, and ours must agree with it
			clock = time.Now
			s.SQL = strings.Replace(s.SQL, "now() - INTERVAL 7 DAY", "TIMESTAMPTZ '"+s.Now.AddDate(0, 0, -7).Format(time.RFC3339)+"'", 1)
		}
		shown, want := everything, answer.Steps[i]
		if !exact {
			shown = onlyIDs
		}
		catalog := readDump(t, answer.read(t, want.State, "catalog.json"))
		differences = append(differences, catalog.cleanFurther()...)
		var files []string
		for _, file := range decode[[]storedFile](t, answer.read(t, want.State, "files.json")) {
			files = append(files, file.Path)
		}
		spared := map[string]string{"shared-file": sharedFile, "orphans": usersFile}[name]
		if spared != "" {
			if !slices.Contains(files, spared) {
				files = append(files, spared)
			}
			want.Output = slices.DeleteFunc(want.Output, func(r map[string]json.RawMessage) bool { return string(r["path"]) == strconv.Quote(spared) })
		}
		// The extension stores an expiry age for one table, and then ignores it. We refuse it.
		catalog["metadata"] = slices.DeleteFunc(catalog["metadata"], func(r row) bool { return r["key"] == "expire_older_than" && r["scope"] == "table" })

		for statement := range strings.SplitSeq(s.SQL, "; ") {
			args := command(statement)
			if args[0] == "cleanup-old-files" { // the extension deletes an added file wherever it lies
				args = append(args, "--owned-path", "ext")
			}
			got := run(t, clock, slices.Concat([]string{"ducklake"}, args, []string{"--catalog", d.address(), "--json"})...)
			refused := s.Error != "" || slices.Contains(args, "--table") || slices.Equal(args, []string{"expire-snapshots"})
			if refused {
				got.exits(2)
				continue
			}
			output := rowsIn[map[string]json.RawMessage](got)
			if args[0] != "checkpoint" && args[0] != "set-option" {
				equal(t, "the rows of "+s.SQL, outputLines(t, want.Output, shown), outputLines(t, output, shown))
			}
		}
		equal(t, "the catalog after "+s.SQL, catalog.lines(shown), d.dump().withoutTombstones().lines(shown))
		stored := filesUnder(t, "data", "ext")
		if exact {
			equal(t, "the files after "+s.SQL, slices.Sorted(slices.Values(files)), stored)
		} else {
			equal(t, "the number of files after "+s.SQL, len(files), len(stored))
		}
	}
	equal(t, "the intended differences", intended[name], slices.Compact(slices.Sorted(slices.Values(differences))))
}

// carryQueueToToday makes the entries of the deletion queue as old by a server's clock as they were in the recording.
func (f fixture) carryQueueToToday(t *testing.T, d database) {
	if f.Backend != sqldb.Postgres {
		return
	}
	const statement = "UPDATE public.ducklake_files_scheduled_for_deletion SET schedule_start = schedule_start + (now() - $1::timestamptz)"
	_, err := d.server.ExecContext(t.Context(), statement, f.Steps[0].Now)
	must(t, err)
}

// finishErasure compares only the end: the dead inlined row is gone already, so DuckDB has other files to write than in the recording.
func (f fixture) finishErasure(t *testing.T, d database, steps []step) {
	for _, s := range steps {
		run(t, time.Now, slices.Concat([]string{"ducklake"}, command(s.SQL), []string{"--catalog", d.address()})...).exits(0)
	}
	want, got := readDump(t, f.read(t, "after/catalog.json")), d.dump()
	equal(t, "the snapshots left", len(want["snapshot"]), len(got["snapshot"]))
	equal(t, "the files left", len(got["data_file"]), len(filesUnder(t, "data")))
	for _, path := range filesUnder(t, "data") {
		content, err := os.ReadFile(path)
		must(t, err)
		if strings.Contains(fmt.Sprint(got, string(content)), "zz-secret") {
			t.Errorf("a deleted row is still in the catalog or in %s", path)
		}
	}
}

// expireUnmigrated compares with a recording in which the extension first migrated to 1.0. We must not, and so compare what both formats have.
func (f fixture) expireUnmigrated(t *testing.T) {
	d, s := f.restore(t), f.Steps[1]
	before := d.dump()
	output := rowsIn[map[string]json.RawMessage](run(t, func() time.Time { return s.Now }, "ducklake", "expire-snapshots", "--older-than", "now", "--catalog", d.address(), "--json"))
	got := d.dump()
	equal(t, "the format and options", before["metadata"], got["metadata"])
	for table := range got {
		if _, known := before[table]; !known {
			t.Errorf("table %s is new", table)
		}
	}
	if s.Error != "" { // the extension could not migrate this one
		equal(t, "the snapshots expired and left", []int{len(before["snapshot"]) - 1, 1}, []int{len(output), len(got["snapshot"])})
		return
	}
	equal(t, "the rows", outputLines(t, s.Output, everything), outputLines(t, output, everything))

	want := readDump(t, f.read(t, "after/catalog.json"))
	equal(t, "the intended differences", intended[filepath.Base(f.dir)], slices.Compact(want.cleanFurther()))
	if _, old := got["file_column_statistics"]; old {
		want["file_column_statistics"] = want["file_column_stats"]
	}
	// A migration adds tables and columns, and fills schema_versions and the partitions' column ids anew.
	maps.DeleteFunc(want, func(table string, _ []row) bool { _, had := before[table]; return !had })
	for _, rewritten := range []string{"metadata", "schema_versions"} {
		delete(want, rewritten)
		delete(got, rewritten)
	}
	shared := func(table, column string) bool {
		return table+"."+column != "partition_column.column_id" && (onlyIDs(table, column) || column == "path" && strings.Contains(table, "file")) && (len(before[table]) == 0 || before[table][0][column] != "")
	}
	equal(t, "the catalog", want.lines(shared), got.lines(shared))
}
