package sql_test

import (
	stdsql "database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// database is an empty database that a test reads and writes with none of the kind's code.
type database struct {
	testserver.Database
	t           *testing.T
	url, schema string
}

var engines = []string{"sqlite", "postgres", "mysql"}

func newDatabase(t *testing.T, engine string) *database {
	t.Helper()
	d := &database{t: t}
	switch engine {
	case "sqlite":
		path := filepath.Join(t.TempDir(), "app.db")
		must(t, os.WriteFile(path, nil, 0o600))
		db, err := sqldb.OpenSQLite(t.Context(), path, true, "synchronous(0)", "secure_delete(1)")
		must(t, err)
		t.Cleanup(func() { _ = db.Close() })
		d.DB, d.url, d.schema = db, "sqlite:"+path, "main"
		return d
	case "postgres":
		d.Database = testserver.Postgres(t)
		d.schema = "public"
	case "mariadb":
		d.Database = testserver.MySQL(t)
		d.schema = d.Name
	default:
		d.Database = testserver.RealMySQL(t)
		d.schema = d.Name
	}
	d.url = d.URL()
	return d
}

func onEach(t *testing.T, engines []string, test func(*testing.T, *database)) {
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) { test(t, newDatabase(t, engine)) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// exec takes statements in which $OLD and $NEW are times, and $TIME is a column's type for them.
func (d *database) exec(statements ...string) {
	d.t.Helper()
	timeType := "DATETIME"
	if d.Dialect == sqldb.Postgres {
		timeType = "timestamptz"
	}
	words := strings.NewReplacer("$OLD", daysAgo(100), "$NEW", daysAgo(1), "$TIME", timeType)
	for _, statement := range statements {
		if _, err := d.ExecContext(d.t.Context(), words.Replace(statement)); err != nil {
			d.t.Fatalf("%s: %v", statement, err)
		}
	}
}

var today = time.Now().UTC().Truncate(time.Hour)

func daysAgo(days int) string { return "'" + today.AddDate(0, 0, -days).Format(time.DateTime) + "'" }

// rows gives each row's columns as text.
func (d *database) rows(query string) (rows [][]string) {
	d.t.Helper()
	must(d.t, sqldb.Each(d.t.Context(), d, func(result *stdsql.Rows) error {
		columns, _ := result.Columns()
		values := make([]stdsql.NullString, len(columns))
		into := make([]any, len(columns))
		for i := range values {
			into[i] = &values[i]
		}
		err := result.Scan(into...)
		row := make([]string, len(columns))
		for i, value := range values {
			row[i] = map[bool]string{true: value.String, false: "null"}[value.Valid]
		}
		rows = append(rows, row)
		return err
	}, query))
	return rows
}

// text joins columns with a colon, and rows with a space.
func (d *database) text(query string) string {
	d.t.Helper()
	var lines []string
	for _, row := range d.rows(query) {
		lines = append(lines, strings.Join(row, ":"))
	}
	return strings.Join(lines, " ")
}

func (d *database) want(query, want string) {
	d.t.Helper()
	got := d.text(query)
	if got != want {
		d.t.Errorf("%s gives %q, and should give %q", query, got, want)
	}
}

func (d *database) wantIDs(table, want string) {
	d.t.Helper()
	d.want("SELECT id FROM "+table+" ORDER BY id", want)
}

func (d *database) policy(keys string) string {
	return storetest.Policy("sql", fmt.Sprintf("url: %q\n%s", d.url, keys)) + storetest.Archives(d.t)
}

// bench has one rule, named old, that takes what is older than 30 days.
func (d *database) bench(keys string) *storetest.Bench {
	d.t.Helper()
	return storetest.NewBench(d.t, sql.Kind).Load(d.policy(oneRule(keys)))
}

func oneRule(keys string) string {
	if !strings.Contains(keys, "time:") {
		keys += ", time: {column: at}"
	}
	return "tables: [{name: old, older_than: 30d, " + keys + "}]"
}

// before returns a bench on which something happens just before the first call of a sort.
func (d *database) before(call storetest.Call, keys string, happen func()) *storetest.Bench {
	return storetest.NewBench(d.t, storetest.Intercept(sql.Kind, func(step storetest.Step) error {
		if step.Call == call && happen != nil {
			happen()
			happen = nil
		}
		return nil
	})).Load(d.policy(oneRule(keys)))
}

// wantCounts compares the rows that the first rule did, held and had blocked.
func wantCounts(t *testing.T, report *engine.Report, done, held, blocked int64) {
	t.Helper()
	rule := report.Rules[0]
	if rule.Done.Items != done || rule.Held.Items != held || rule.Blocked.Items != blocked {
		t.Errorf("%+v should have %d done, %d held and %d blocked", rule, done, held, blocked)
	}
}

func wantFailure(t *testing.T, b *storetest.Bench, words string) {
	t.Helper()
	store := b.Try(engine.ApplyRequest{}).Stores[0]
	if store.Status != engine.Failed || !strings.Contains(store.Error, words) {
		t.Errorf("the run should fail with %q: %+v", words, store)
	}
}
