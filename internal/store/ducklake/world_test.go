package ducklake_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/cli"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// asKeeptil is a variable that makes this program act as keeptil.
const asKeeptil = "KEEPTIL_TEST_AS_KEEPTIL"

// TestMain lowers a limit, so that small lakes are read in several windows.
func TestMain(m *testing.M) {
	if os.Getenv(asKeeptil) != "" {
		os.Exit(cli.Main(time.Now))
	}
	catalog.RowsAtOnce = 7
	testserver.Main(m)
}

const planted = "planted-customer"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty())
	if diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in: %s", part, text)
		}
	}
}

// database is an empty catalog of any dialect.
type database struct {
	t       testing.TB
	dialect sqldb.Dialect
	file    string
	server  testserver.Database
}

func newDatabase(t testing.TB, dialect sqldb.Dialect, dir string) database {
	d := database{t: t, dialect: dialect, file: filepath.Join(dir, "catalog."+string(dialect))}
	switch dialect {
	case sqldb.Postgres:
		d.server = testserver.Postgres(t)
	case sqldb.MySQL:
		d.server = testserver.MySQL(t)
	case sqldb.SQLite:
		must(t, os.WriteFile(d.file, nil, 0o600))
	case sqldb.DuckDB:
		if !sqldb.HasDuckDB() {
			testserver.Skip(t, "this build has no cgo")
		}
	}
	return d
}

func (d database) address() string {
	if d.server.DB != nil {
		return d.server.URL()
	}
	return string(d.dialect) + ":" + d.file
}

// use keeps a file open no longer than it must, since DuckDB's lock keeps other processes out.
func (d database) use(work func(*sqldb.DB)) {
	switch d.dialect {
	case sqldb.SQLite:
		db, err := sqldb.OpenSQLite(d.t.Context(), d.file, true, "synchronous(OFF)")
		must(d.t, err)
		defer db.Close()
		work(db)
	case sqldb.DuckDB:
		file, err := sqldb.OpenDuckDB(d.t.Context(), d.file, true)
		must(d.t, err)
		defer file.Close()
		work(file)
	case sqldb.Postgres, sqldb.MySQL:
		work(d.server.DB)
	}
}

// world is a sample lake, and a plain record of what each snapshot reads.
type world struct {
	*sample.Lake
	database
	dir   string
	now   time.Time
	times map[int64]time.Time
	reads map[int64]map[string][]string
}

// newWorld records the data path as data/, beside the catalog, unless prepare moves it.
func newWorld(t testing.TB, dialect sqldb.Dialect, prepare ...func(*world)) *world {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	w := &world{Lake: &sample.Lake{Data: blob.Place{Key: dir + "/data/"}}, database: newDatabase(t, dialect, dir), dir: dir, now: time.Now()}
	w.times, w.reads = map[int64]time.Time{0: w.ago(1000)}, map[int64]map[string][]string{}
	w.Bucket, err = blob.Open(t.Context(), w.Data, blob.Options{})
	must(t, err)
	for _, change := range prepare {
		change(w)
	}
	recorded := w.Data.String()
	if w.Data.Key == dir+"/data/" && w.server.DB == nil {
		recorded = "data/"
	}
	w.open(func() { must(t, w.Create(t.Context(), recorded, w.times[0])) })
	return w
}

func (w *world) ago(days int) time.Time { return w.now.AddDate(0, 0, -days).Truncate(time.Second) }

func (w *world) open(work func()) {
	if w.DB != nil {
		work()
		return
	}
	w.use(func(db *sqldb.DB) {
		w.DB = db
		defer func() { w.DB = nil }()
		work()
	})
}

// exec takes {} for the table.
func (w *world) exec(table, statement string) {
	w.open(func() {
		_, err := w.DB.ExecContext(w.t.Context(), strings.ReplaceAll(statement, "{}", w.Name(table)))
		must(w.t, err)
	})
}

func (w *world) commit(days int, work func(*sample.Commit)) {
	w.open(func() { must(w.t, w.Commit(w.t.Context(), w.ago(days), work)) })
	w.times[w.Snapshot], w.reads[w.Snapshot] = w.ago(days), w.Files()
}

func rows(first, count int) (rows []sample.Row) {
	for id := first; id < first+count; id++ {
		rows = append(rows, sample.Row{ID: int64(id), Customer: planted})
	}
	return rows
}

// replace overwrites a table once on each of the days.
func (w *world) replace(table string, days ...int) {
	w.open(func() {
		for _, day := range days {
			w.commit(day, func(c *sample.Commit) { c.Replace(table, rows(day, 2)...) })
		}
	})
}

// randomStep commits an insert, a delete, an overwrite, a rename or a drop.
func (w *world) randomStep(random *rand.Rand, days int) {
	names := []string{"a", "b", "c d"}
	name, other := names[random.IntN(3)], names[random.IntN(3)]
	w.commit(days, func(c *sample.Commit) {
		choice := random.IntN(10)
		switch {
		case choice < 3 || !slices.Contains(w.Tables(), name):
			c.Insert(name, rows(random.IntN(9), 4)...)
		case choice < 6:
			c.Delete(name, func(r sample.Row) bool { return r.ID%3 == int64(choice-3) })
		case choice < 8:
			c.Replace(name, rows(0, 4)...)
		case !slices.Contains(w.Tables(), other):
			c.Rename(name, other)
		default:
			c.Drop(name)
		}
	})
}

// stray puts down a file that the catalog does not name.
func (w *world) stray(key string, days int) string {
	must(w.t, w.Put(w.t.Context(), key, []byte("stray")))
	if w.Data.IsLocal() {
		must(w.t, os.Chtimes(w.Data.Key+key, w.ago(days), w.ago(days)))
	}
	return key
}

func (w *world) snapshots() (ids []int64) {
	w.open(func() {
		var err error
		ids, err = sqldb.Column[int64](w.t.Context(), w.DB, "SELECT snapshot_id FROM "+w.Name("snapshot")+" ORDER BY 1")
		must(w.t, err)
	})
	return ids
}

func (w *world) stored() (keys []string) {
	for object, err := range w.Bucket.List(w.t.Context(), w.Data.Key) {
		must(w.t, err)
		keys = append(keys, strings.TrimPrefix(object.Key, w.Data.Key))
	}
	return slices.Sorted(slices.Values(keys))
}

// needed lists the files that some snapshots read, and others.
func (w *world) needed(snapshots []int64, keys ...string) []string {
	for _, id := range snapshots {
		keys = slices.Concat(append(slices.Collect(maps.Values(w.reads[id])), keys)...)
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

func (w *world) policy(keys string) string {
	return storetest.Policy("ducklake", fmt.Sprintf("catalog: %q\n%s", w.address(), keys))
}

func (w *world) bench(keys string) *storetest.Bench {
	return storetest.NewBench(w.t, ducklake.Kind).Load(w.policy(keys))
}

// result is what a command line gave.
type result struct {
	t              testing.TB
	code           int
	stdout, stderr string
}

func run(t testing.TB, clock retention.Clock, args ...string) result {
	var stdout, stderr bytes.Buffer
	code := cli.Run(t.Context(), cli.Process{Args: args, Stdin: &bytes.Buffer{}, Stdout: &stdout, Stderr: &stderr, Clock: clock})
	return result{t, code, stdout.String(), stderr.String()}
}

// verb runs a ducklake command on the lake, in the working directory.
func (w *world) verb(args ...string) result {
	return run(w.t, time.Now, slices.Concat([]string{"ducklake"}, args, []string{"--catalog", w.address()})...)
}

func (r result) exits(code int, said ...string) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("exit code %d, not %d:\n%s%s", r.code, code, r.stdout, r.stderr)
	}
	mentions(r.t, r.stdout+r.stderr, said...)
	return r
}

func decode[T any](t testing.TB, text []byte) (value T) {
	t.Helper()
	must(t, json.Unmarshal(text, &value))
	return value
}

func rowsIn[T any](r result) []T {
	r.t.Helper()
	return decode[[]T](r.t, []byte(r.exits(0).stdout))
}

func filesUnder(t testing.TB, dirs ...string) (paths []string) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // a folder that is not there has no files
			if err == nil && !entry.IsDir() {
				paths = append(paths, path)
			}
			return err
		})
	}
	t.Helper()
	return slices.Sorted(slices.Values(paths))
}

// needExtension skips a test unless the duckdb on PATH has the DuckLake extension.
func needExtension(t testing.TB) {
	if _, err := ducklake.FindDuckDB(t.Context(), testserver.Optional(t, "duckdb")); err != nil {
		testserver.Skip(t, "duckdb lacks the DuckLake extension")
	}
}
