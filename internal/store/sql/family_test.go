package sql_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (d *database) parentsAndChildren(onDelete string) {
	d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME)",
		"CREATE TABLE b (id INTEGER PRIMARY KEY, at $TIME, a INTEGER, FOREIGN KEY (a) REFERENCES a (id) ON DELETE "+onDelete+")",
		"INSERT INTO a VALUES (1, $OLD), (2, $OLD), (3, $OLD)", "INSERT INTO b VALUES (1, $OLD, 1), (2, $OLD, 2)")
}

func TestARowThatIsReferredToIsBlocked(t *testing.T) {
	onEach(t, append(engines, "mariadb"), func(t *testing.T, d *database) {
		for _, onDelete := range []string{"CASCADE", "SET NULL"} {
			d.parentsAndChildren(onDelete)
			wantCounts(t, d.bench("table: a").MustApply(), 1, 0, 2)
			d.want("SELECT id, a FROM b ORDER BY id", "1:1 2:2")
			wantCounts(t, d.bench("table: a, children: [b]").MustApply(), 4, 0, 0)
			d.wantIDs("b", "")
			d.exec("DROP TABLE b", "DROP TABLE a")
		}
	})
}

func TestAChildThatCommitsDuringTheDeleteKeepsItsParent(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.parentsAndChildren("CASCADE")
		committed := make(chan error, 1)
		b := d.before(storetest.Act, "table: a, children: [b]", func() {
			tx, err := d.BeginTx(t.Context(), nil)
			must(t, err)
			must(t, sqldb.ExecAll(t.Context(), tx, "INSERT INTO b VALUES (9, NULL, 3)"))
			time.AfterFunc(300*time.Millisecond, func() { committed <- tx.Commit() })
		})
		wantCounts(t, b.MustApply(), 4, 0, 0)
		must(t, <-committed)
		d.wantIDs("a", "3")
		d.wantIDs("b", "9")
	})
}

func TestAForeignKeyThatIsAddedInMidRunStopsIt(t *testing.T) {
	d := newDatabase(t, "postgres")
	d.parentsAndChildren("CASCADE")
	wantFailure(t, d.before(storetest.Act, "table: a", func() {
		d.exec("CREATE TABLE c (id INTEGER REFERENCES a ON DELETE CASCADE)", "INSERT INTO c VALUES (3)")
	}), "foreign keys changed")
	d.wantIDs("c", "3")
}

func TestCyclesGoAndComeBackWhole(t *testing.T) {
	onEach(t, append(engines, "mariadb"), func(t *testing.T, d *database) {
		d.exec("CREATE TABLE a (id INTEGER PRIMARY KEY, at $TIME, reply_to INTEGER, last_b INTEGER, FOREIGN KEY (reply_to) REFERENCES a (id))",
			"CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER NOT NULL, FOREIGN KEY (a) REFERENCES a (id) ON DELETE RESTRICT)")
		if d.Dialect == sqldb.SQLite {
			d.exec("ALTER TABLE a DROP COLUMN last_b", "ALTER TABLE a ADD COLUMN last_b INTEGER REFERENCES B")
		} else {
			d.exec("ALTER TABLE a ADD FOREIGN KEY (last_b) REFERENCES b (id)")
		}
		d.exec("INSERT INTO a (id, at) VALUES (1, $OLD), (2, $OLD), (3, $OLD), (4, $OLD), (5, $NEW)", "INSERT INTO b VALUES (1, 1)",
			"UPDATE a SET last_b = 1, reply_to = 1 WHERE id = 1", "UPDATE a SET reply_to = 5 - id WHERE id IN (2, 3)", "UPDATE a SET reply_to = 4 WHERE id = 5")
		const all = "SELECT a.*, b.id FROM a LEFT JOIN b ON b.a = a.id ORDER BY a.id"
		before := d.text(all)
		b := d.bench("table: a, children: [b], archive: {to: cold}")
		wantCounts(t, b.MustApply(), 2, 0, 3)
		d.wantIDs("a", "2 3 4 5")
		b.MustRestore(archive.Query{})
		d.want(all, before)
		wantCounts(t, b.MustApply(), 0, 0, 5)

		b = d.bench("table: a, children: [a, b], archive: {to: cold}")
		wantCounts(t, b.MustApply(), 6, 0, 0)
		d.wantIDs("a", "")
		b.MustRestore(archive.Query{})
		d.want(all, before)
	})
}

const rulesOnBoth = `tables:
  - {name: b, table: b, time: {column: at}, older_than: 30d, archive: {to: cold}}
  - {name: a, table: a, time: {column: at}, older_than: 30d, archive: {to: cold}, children: [b]}`

func TestAFamilyIsHeldWhole(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.parentsAndChildren("CASCADE")
	b := storetest.NewBench(t, sql.Kind).Load(d.policy(rulesOnBoth))
	if b.HoldEach("case", "main.a/1", "main.b/2").Matched.Items != 3 {
		t.Error("the hold should match a parent, its child, and another child")
	}
	b.MustApply()
	d.wantIDs("a", "1 2")
	d.wantIDs("b", "1 2")
	keeper := b.WantStanding("main.a/2", retention.Expired).KeptBy[0]
	if keeper.Kind != retention.ByNeighbour {
		t.Errorf("no hold names the parent, and it is kept by %+v", keeper)
	}
}

func TestARestoredChildWaitsForItsParent(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.parentsAndChildren("CASCADE")
	d.exec("WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < 1100) INSERT INTO b SELECT i, '2001-01-01', 1 FROM n")
	b := storetest.NewBench(t, sql.Kind).Load(d.policy(rulesOnBoth))
	b.MustApply()
	b.MustApply()
	d.wantIDs("a", "")
	child, err := retention.ParseGlob("main.b/7")
	must(t, err)
	_, err = b.Restore(t.Context(), restore.Request{Store: b.Policy.Stores[0], Catalog: b.Catalog(), Query: archive.Query{Match: child}})
	if err == nil || !strings.Contains(err.Error(), "main.b/7") {
		t.Errorf("a restore of a child alone gives %v", err)
	}
	d.wantIDs("b", "")
	if b.MustRestore(archive.Query{}).Written != 1103 {
		t.Error("not all rows count as written")
	}
	d.want("SELECT count(*) FROM b JOIN a ON a.id = b.a", "1100")
}

func TestATriggerThatSwallowsADeleteFailsTheRun(t *testing.T) {
	onEach(t, []string{"sqlite", "postgres"}, func(t *testing.T, d *database) {
		d.parentsAndChildren("NO ACTION")
		if d.Dialect == sqldb.SQLite {
			d.exec("CREATE TRIGGER spare BEFORE DELETE ON a BEGIN SELECT RAISE(IGNORE); END")
		} else {
			d.exec("CREATE FUNCTION spare() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
				"CREATE TRIGGER spare BEFORE DELETE ON a FOR EACH ROW EXECUTE FUNCTION spare()")
		}
		wantFailure(t, d.bench("table: a"), "still as they were")
		b := d.bench("table: a, children: [b]")
		wantFailure(t, b, "a trigger or a rule")
		wantCounts(t, b.Try(engine.ApplyRequest{}), 0, 0, 0)
		d.wantIDs("b", "1 2")
	})
}
