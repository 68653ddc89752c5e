package sql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestPolicyProblems(t *testing.T) {
	b := storetest.NewBench(t, sql.Kind)
	for keys, want := range map[string]string{
		`table: a, where: "1=1) OR (1=1"`:                 "did not open",
		`table: a, where: "(a = 1"`:                       "does not close",
		`table: a, where: "a = 1 -- b"`:                   "comment",
		`table: a, where: "a = 1 /*! OR 1*/"`:             "comment",
		`table: a, where: "a = 1 # b"`:                    `no "#"`,
		`table: a, where: "a = 1; SELECT 1"`:              `no ";"`,
		`table: a, where: "a = ?"`:                        `no "?"`,
		`table: a, where: "a = '\\'') OR ('"`:             "backslash",
		`table: a, where: '"a" <> 1'`:                     "double quote",
		`table: a b`:                                      "not a table's name",
		`table: a, clear: [b], children: [c]`:             "takes no children",
		`table: a, time: {column: b, zone: Mars/Olympus}`: "not a time zone",
		`table: a, time: {column: at}}, {table: a, time: {column: at}, older_than: 1d`: "narrower rule first",
	} {
		_, err := b.Parse(storetest.Policy("sql", "url: mysql://db.invalid/app\n"+oneRule(keys)))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, and should give %q", keys, err, want)
		}
	}
	if _, err := b.Parse(storetest.Policy("sql", "url: app.db")); err == nil || !strings.Contains(err.Error(), "sqlite:FILE") {
		t.Errorf("a bare path gives %v", err)
	}
}

func TestARuleThatDoesNotFitDeletesNothing(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME, n BIGINT NOT NULL)", "CREATE TABLE b (id INTEGER PRIMARY KEY)", "INSERT INTO a VALUES (1, $OLD, 1)")
		for keys, want := range map[string]string{
			"table: aa":                      "did you mean",
			"table: a, time: {column: when}": `no column "when"`,
			"table: a, time: {column: n}":    "needs `as`",
			"table: a, clear: [n]":           "cannot be cleared",
			"table: a, children: [b]":        "no foreign key leads",
			"table: a, where: '" + d.Dialect.Quote("typo") + " <> 1'": "typo",
		} {
			wantFailure(t, d.bench(keys), want)
		}
		d.wantIDs("a", "1")
	})
}

func TestWhereOnlyNarrowsAndTheFirstRuleHasTheRow(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		table := d.Dialect.Quote(`Log "ins"; --`)
		d.exec("CREATE TABLE "+table+" (id INTEGER PRIMARY KEY, at $TIME, how TEXT)",
			"INSERT INTO "+table+" VALUES (1, $OLD, 'fraud'), (2, $OLD, 'a);'), (3, $NEW, 'a);'), (4, $OLD, NULL), (5, NULL, 'b'), (6, $OLD, 'b')")
		storetest.NewBench(t, sql.Kind).Load(d.policy(`tables:
  - {table: '"Log ""ins""; --"', time: {column: at}, older_than: 1y, where: "how = 'fraud'"}
  - {table: '"Log ""ins""; --"', time: {column: at}, older_than: 30d, where: "how = 'a);' OR how IS NULL OR id IN (1, 3, 5)"}`)).MustApply()
		d.wantIDs(table, "1 3 5 6")
	})
}

func TestTimes(t *testing.T) {
	cutoff := time.Now().Add(-30 * retention.Day)
	old, young := cutoff.Add(-time.Hour), cutoff.Add(time.Hour)
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	must(t, err)
	onEach(t, engines, func(t *testing.T, d *database) {
		naive := map[bool]string{true: "timestamp", false: "DATETIME"}[d.Dialect == sqldb.Postgres]
		in := func(zone *time.Location, layout string) func(time.Time) string {
			return func(at time.Time) string { return "'" + at.In(zone).Format(layout) + "'" }
		}
		for i, c := range []struct {
			column, keys string
			write        func(time.Time) string
			unreadable   string
		}{
			{naive, "", in(time.UTC, time.DateTime), "'1970-01-01 00:00:00'"},
			{naive, ", zone: Asia/Tokyo", in(tokyo, time.DateTime), "'1900-01-01 00:00:00'"},
			{"TEXT", ", as: iso", in(time.FixedZone("", -8*3600), time.RFC3339), "'yesterday'"},
			{"BIGINT", ", as: seconds", func(at time.Time) string { return fmt.Sprint(at.Unix()) }, fmt.Sprint(old.UnixMilli())},
			{"BIGINT", ", as: nanos", func(at time.Time) string { return fmt.Sprint(at.UnixNano()) }, fmt.Sprint(old.Unix())},
			{"DOUBLE PRECISION", ", as: seconds", func(at time.Time) string { return fmt.Sprint(at.Unix(), ".5") }, "0"},
		} {
			table := fmt.Sprint("t", i)
			d.exec(fmt.Sprintf("CREATE TABLE %s (id INTEGER PRIMARY KEY, at %s)", table, c.column),
				fmt.Sprintf("INSERT INTO %s VALUES (1, %s), (2, %s), (3, NULL)", table, c.write(old), c.write(young)))
			b := d.bench("table: " + table + ", time: {column: at" + c.keys + "}")
			wantCounts(t, b.MustApply(), 1, 0, 0)
			d.exec(fmt.Sprintf("INSERT INTO %s VALUES (1, %s), (4, %s)", table, c.write(old), c.unreadable))
			wantCounts(t, b.MustApply(), 1, 0, 1)
			d.wantIDs(table, "2 3 4")
		}
	})
}

func TestATableWithNoKeyIsBlocked(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE a (id INTEGER UNIQUE, at $TIME)", "INSERT INTO a VALUES (1, $OLD), (2, $OLD), (3, $NEW)",
			"CREATE TABLE b (id INTEGER NOT NULL UNIQUE, at $TIME)", "INSERT INTO b VALUES (1, $OLD), (2, $NEW)")
		b := d.bench("table: a")
		wantCounts(t, b.MustApply(), 0, 0, 2)
		b.Load(d.policy(oneRule("table: a"))+"schedule: 1h\n"+storetest.Promise("old", "from: created, gone_within: 1y")).WantProof(obligation.Breached, "tables.0")
		if *b.Hold("all", "*").Copied != 5 {
			t.Error("a hold should copy the rows of both tables")
		}
		d.wantIDs("a", "1 2 3")
		b.Release("all")
		wantCounts(t, d.bench("table: b").MustApply(), 1, 0, 0)
	})
}

func TestProve(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME)", "INSERT INTO a VALUES (1, $OLD), (2, $NEW)")
	b := d.bench("table: a")
	b.Load(d.policy(oneRule("table: a")) + "schedule: 1h\n" + storetest.Promise("old", "from: created, gone_within: 40d"))
	b.WantOffline(obligation.Met, "")
	b.WantProof(obligation.Breached, "")
	b.MustApply()
	b.WantProof(obligation.Met, "")
	b.WantStanding("main.a/1", retention.Gone)
	d.exec("INSERT INTO a VALUES (3, NULL)")
	b.WantProof(obligation.Unknown, "")
}

func TestAMinimumKeepsARowFromAnotherRule(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME)", "CREATE TABLE b (id INTEGER PRIMARY KEY, at $TIME, a INTEGER REFERENCES a, note TEXT)",
		"INSERT INTO a VALUES (1, $OLD), (2, $OLD)", "INSERT INTO b VALUES (1, $OLD, 1, 'x')")
	b := storetest.NewBench(t, sql.Kind).Load(d.policy(`tables:
  - {name: a, table: a, time: {column: at}, older_than: 30d, children: [b]}
  - {name: b, table: b, time: {column: at}, older_than: 2y}
  - {name: notes, table: b, time: {column: at}, older_than: 30d, clear: [note]}`) + storetest.Promise("b", "from: created, keep_at_least: 1y"))
	wantCounts(t, b.MustApply(), 1, 0, 2)
	d.want("SELECT id, a, note FROM b", "1:1:null")
}

func TestInit(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, created_at $TIME)",
			"CREATE TABLE carts (id INTEGER PRIMARY KEY, created_at BIGINT, owner INTEGER, FOREIGN KEY (owner) REFERENCES users (id))",
			"CREATE TABLE items (id INTEGER PRIMARY KEY, cart INTEGER, FOREIGN KEY (cart) REFERENCES carts (id))",
			"INSERT INTO users VALUES (1, 'a@example.com', '2001-01-01')", fmt.Sprintf("INSERT INTO carts VALUES (1, %d, 1)", today.AddDate(-2, 0, 0).UnixMilli()),
			"INSERT INTO items VALUES (1, 1)")
		b := storetest.NewBench(t, sql.Kind)
		plain, guessed := b.Drafted(sql.Kind, d.url)
		for _, want := range []string{config.Guess + `- {name: "carts"`, "as: millis", `children: ["` + d.schema + `.items"]`, "users gets no rule of its own, since it has accounts"} {
			if !strings.Contains(plain, want) {
				t.Errorf("the draft lacks %s:\n%s", want, plain)
			}
		}
		b.MustApply()
		d.wantIDs("items", "1")
		b.Load(guessed).MustApply()
		d.wantIDs("items", "")
		d.wantIDs("users", "1")
	})
}

func TestInitGuessesNoRuleForWhatStaysInUse(t *testing.T) {
	d := newDatabase(t, "sqlite")
	for _, table := range []string{"products", "invoices", "schema_migrations", "api_keys", "articles", "delayed_jobs", "login_events"} {
		d.exec("CREATE TABLE " + table + " (id INTEGER PRIMARY KEY, created_at $TIME)")
	}
	d.exec("CREATE TABLE notifications (id INTEGER PRIMARY KEY, expires_at $TIME)")
	b := storetest.NewBench(t, sql.Kind)
	_, guessed := b.Drafted(sql.Kind, d.url)
	rules := b.Load(guessed).Policy.Stores[0].Config.RuleNames()
	if !slices.Equal(rules, []string{"login_events"}) {
		t.Errorf("the guesses are %v", rules)
	}
}
