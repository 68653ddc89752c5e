package dagster

import (
	"database/sql"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var dialects = []sqldb.Dialect{sqldb.Postgres, sqldb.MySQL, sqldb.SQLite}

// fixture is an instance of one test's own. Tests name each event in its message, between < and >.
type fixture struct {
	sample.Instance
	t       *testing.T
	dialect sqldb.Dialect
	server  testserver.Database
	now     time.Time
	// at intercepts the store's calls.
	at storetest.Interceptor
}

func newFixture(t *testing.T, dialect sqldb.Dialect) *fixture {
	t.Helper()
	f := &fixture{t: t, dialect: dialect, now: time.Now().UTC().Truncate(time.Second)}
	start := map[sqldb.Dialect]func(testing.TB) testserver.Database{sqldb.Postgres: testserver.Postgres, sqldb.MySQL: testserver.MySQL}[dialect]
	if start != nil {
		f.server = start(t)
		f.Server = f.server.DB
	} else {
		f.Home = t.TempDir()
	}
	f.must(f.Create(t.Context()))
	return f
}

func onEach(t *testing.T, test func(t *testing.T, f *fixture), only ...sqldb.Dialect) {
	t.Helper()
	if only == nil {
		only = dialects
	}
	for _, dialect := range only {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(t, newFixture(t, dialect))
		})
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) policy(keys string) string {
	if f.Home != "" {
		return storetest.Policy("dagster", fmt.Sprintf("home: %q\n%s", f.Home, keys))
	}
	return storetest.Policy("dagster", "url: "+f.server.URL()+"\n"+keys)
}

func (f *fixture) bench(keys string) *storetest.Bench {
	f.t.Helper()
	return storetest.NewBench(f.t, storetest.Intercept(Kind, func(step storetest.Step) error {
		if f.at == nil {
			return nil
		}
		return f.at(step)
	})).Load(f.policy(keys))
}

func (f *fixture) ago(days float64) time.Time {
	return f.now.Add(-time.Duration(days * float64(retention.Day)))
}

func (f *fixture) log(name string, level int, days float64) sample.Event {
	return sample.Event{Message: "<" + name + ">", Level: level, Time: f.ago(days)}
}

func (f *fixture) event(name string, kind eventType, days float64) sample.Event {
	e := f.log(name, 10, days)
	e.Type = string(kind)
	return e
}

func (f *fixture) asset(name string, kind eventType, asset, partition string, days float64) sample.Event {
	e := f.event(name, kind, days)
	e.Asset, e.Partition = asset, partition
	return e
}

func (f *fixture) add(run, status string, events ...sample.Event) {
	f.t.Helper()
	f.must(f.Add(f.t.Context(), sample.Run{ID: run, Status: status, Events: events}))
}

// exec runs a statement, in which " quotes a name, on the server or on one file.
func (f *fixture) exec(file, format string, args ...any) {
	f.t.Helper()
	statement := fmt.Sprintf(format, args...)
	if f.dialect == sqldb.MySQL {
		statement = strings.ReplaceAll(statement, `"`, "`")
	}
	f.must(f.In(f.t.Context(), file, func(db *sqldb.DB) error {
		_, err := db.ExecContext(f.t.Context(), statement)
		return err
	}))
}

// change updates the event with a name.
func (f *fixture) change(run, name, set string) {
	f.t.Helper()
	f.exec(sample.FileOf(run), "UPDATE event_logs SET %s WHERE event LIKE '%%u003c%s%%'", set, name)
}

func stampAt(t time.Time) string { return `"timestamp" = '` + t.Format(time.DateTime) + "'" }

func (f *fixture) count(file, from string) (n int64) {
	f.t.Helper()
	f.must(f.In(f.t.Context(), file, func(db *sqldb.DB) error {
		return db.QueryRowContext(f.t.Context(), "SELECT count(*) FROM "+from).Scan(&n)
	}))
	return n
}

var eventName = regexp.MustCompile(`(?:<|\\u003c)([^\\>]+)`)

// contents has each event under its name, its copy in a SQLite index under "NAME index", and its tags under "NAME tag".
func (f *fixture) contents() storetest.Contents {
	f.t.Helper()
	files, contents := []string{""}, storetest.Contents{}
	if f.Home != "" {
		files, _ = filepath.Glob(filepath.Join(f.Home, "history", "runs", "*.db"))
	}
	for _, file := range files {
		f.must(f.In(f.t.Context(), strings.TrimPrefix(file, f.Home), func(db *sqldb.DB) error {
			named := map[string]string{}
			for _, table := range []string{"event_logs", tagsTable} {
				err := sqldb.Each(f.t.Context(), db, func(rows *sql.Rows) error {
					t, err := sqlrows.ScanRow(rows)
					name := named[t.Text("event_id")] + " tag"
					match := eventName.FindStringSubmatch(t.Text("event"))
					if match != nil {
						name, named[t.Text("id")] = match[1], match[1]
						if filepath.Base(file) == indexFile {
							name += " index"
						}
					} else if table != tagsTable {
						return err
					}
					contents[name] += encode(archived{Row: t})
					return err
				}, "SELECT * FROM "+table)
				if err != nil {
					return err
				}
			}
			return nil
		}))
	}
	return contents
}

// requireLeft checks which events are left, in all their copies, and that no tag has lost its event.
func (f *fixture) requireLeft(want ...string) {
	f.t.Helper()
	left := map[string]bool{}
	for name := range f.contents() {
		left[strings.TrimSuffix(strings.TrimSuffix(name, " index"), " tag")] = true
	}
	diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(maps.Keys(left)), cmpopts.EquateEmpty())
	if diff != "" {
		f.t.Fatalf("the events left (-want +got):\n%s", diff)
	}
}

func noteOn(report *engine.Report, topic string) string {
	var text string
	for _, note := range report.Stores[0].Notes {
		if note.Topic == topic {
			text += note.Text + " " + string(note.Data)
		}
	}
	return text
}

func reasons(report *engine.Report) map[string]int64 {
	all := map[string]int64{}
	for _, rule := range report.Rules {
		for reason, n := range rule.Reasons {
			all[reason] += n
		}
	}
	return all
}

func requireIn(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}
