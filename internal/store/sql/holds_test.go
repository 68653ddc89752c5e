package sql_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

func TestHoldsNameOddKeys(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		bytes, value := "VARBINARY(8)", "x'00ff'"
		if d.Dialect == sqldb.Postgres {
			bytes, value = "bytea", `'\x00ff'`
		}
		d.exec("CREATE TABLE a (id INTEGER, at $TIME, folder VARCHAR(9), file VARCHAR(9), PRIMARY KEY (folder, file))",
			"INSERT INTO a VALUES (1, $OLD, 'a/b', 'c'), (2, $OLD, 'a', 'b/c'), (3, $OLD, 'x/y', 'z'), (4, $OLD, '''', '\"')",
			"CREATE TABLE b (id INTEGER, at $TIME, k "+bytes+" PRIMARY KEY)", "INSERT INTO b VALUES (1, $OLD, "+value+"), (2, $OLD, 'a')")
		b := d.bench("table: a")
		b.HoldEach("case", d.schema+".a/a%2Fb/c", d.schema+".a/x/y/z", d.schema+".b/0x00ff")
		b.MustApply()
		d.wantIDs("a", "1 3")
		b.Load(d.policy(oneRule("table: b"))).MustApply()
		d.wantIDs("b", "1")
		b.WantStanding(d.schema+".b/0x00ff", retention.Expired)
	})
}

func TestAHoldIgnoresCaseWhereTheKeyDoes(t *testing.T) {
	onEach(t, []string{"sqlite", "mysql"}, func(t *testing.T, d *database) {
		collation := map[bool]string{true: "COLLATE NOCASE"}[d.Dialect == sqldb.SQLite]
		d.exec("CREATE TABLE a (id VARCHAR(9) "+collation+" PRIMARY KEY, at $TIME)", "INSERT INTO a VALUES ('Ann', $OLD), ('Bob', $OLD), ('Cy', $OLD)",
			"CREATE TABLE b (id INTEGER PRIMARY KEY, a VARCHAR(9), FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE)", "INSERT INTO b VALUES (1, 'BOB')")
		b := d.bench("table: a, archive: {to: cold}")
		b.Hold("case", d.schema+".a/ann")
		wantCounts(t, b.MustApply(), 1, 1, 1)
		if *b.Hold("late", d.schema+".a/CY").Archived != 1 {
			t.Error("the hold misses the archived row")
		}
	})
}

func TestANearMissIsRefused(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec(`CREATE TABLE "Log ins" (id INTEGER PRIMARY KEY, at $TIME)`)
	b := d.bench(`table: '"Log ins"'`)
	for _, pattern := range []string{"Log ins/5", "main.Log ins", `main."Log ins"/5`, "main.log ins/*"} {
		match, err := retention.ParsePattern(pattern)
		must(t, err)
		_, err = b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "case", Match: match})
		if !errors.As(err, &retention.UsageError{}) || !strings.Contains(err.Error(), "main.Log ins/*") {
			t.Errorf("%s gives %v", pattern, err)
		}
	}
}

func TestAHeldTableThatIsRenamedLosesNothing(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME)", "INSERT INTO a VALUES (1, $OLD)")
	b := d.bench("table: a")
	b.Hold("case", "main.a/1")
	d.exec("ALTER TABLE a RENAME TO b")
	wantCounts(t, b.Load(d.policy(oneRule("table: b"))).MustApply(), 0, 0, 1)
}

func TestAHoldsPeriodGoesByTheRowsTime(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.parentsAndChildren("CASCADE")
	d.exec("UPDATE a SET at = '2001-01-01' WHERE id = 1")
	b := d.bench("table: a, children: [b]")
	_, err := b.AddHold(t.Context(), b.Policy.Stores[0], retention.Hold{Name: "case", Match: retention.WholeStore(), To: time.Date(2002, 1, 1, 0, 0, 0, 0, time.UTC)})
	must(t, err)
	wantCounts(t, b.MustApply(), 3, 2, 0)
}

func TestAHeldParentKeepsItsChildrenFromAnotherStore(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.parentsAndChildren("CASCADE")
	b := d.bench("table: a")
	other := fmt.Sprintf("stores:\n  other: {kind: sql, url: %q, %s}\n", d.url, oneRule("table: b"))
	b.Load(strings.Replace(d.policy(oneRule("table: a, children: [b]")), "stores:\n", other, 1)).Hold("case", "main.a/1")
	b.MustApply()
	d.wantIDs("b", "1")
}
