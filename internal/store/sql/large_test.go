package sql_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/sql"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestEachSpanOfACompositeKeyIsRead(t *testing.T) {
	onEach(t, engines, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE a (tenant VARCHAR(9), id INTEGER, at $TIME, PRIMARY KEY (tenant, id))", "CREATE TABLE n (i INTEGER)",
			"INSERT INTO n WITH RECURSIVE c(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM c WHERE i < 144) SELECT i FROM c",
			"INSERT INTO a SELECT CONCAT('t', x.i), y.i, $NEW FROM n x, n y", "UPDATE a SET at = $OLD WHERE id = 7")
		report := d.bench("table: a").MustApply()
		wantCounts(t, report, 145, 0, 0)
		if report.Rules[0].Covered != 145*145 {
			t.Errorf("the rule covers %d rows", report.Rules[0].Covered)
		}
		d.want("SELECT count(*) FROM a WHERE id <> 7", fmt.Sprint(145*144))
	})
}

// manyRows has an old row at each even id.
func manyRows(t *testing.T) *database {
	d := newDatabase(t, "postgres")
	d.exec("CREATE TABLE a (id bigint PRIMARY KEY, at timestamptz, note text DEFAULT '')",
		"INSERT INTO a SELECT i, CASE WHEN i % 2 = 0 THEN $OLD::timestamptz ELSE $NEW END FROM generate_series(1, 24000) i")
	return d
}

func TestAPlanOfSpansIsACeiling(t *testing.T) {
	d := manyRows(t)
	b := d.bench(`table: a, where: "id <> 8"`)
	plan := b.SavedPlan()
	if len(b.Entries(plan)) != 2 {
		t.Errorf("the plan has %d items", len(b.Entries(plan)))
	}
	d.exec("UPDATE a SET at = $OLD WHERE id = 1", "UPDATE a SET note = 'x' WHERE id = 2", "DELETE FROM a WHERE id = 4", "INSERT INTO a VALUES (99999, $OLD)")
	wantCounts(t, storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan})), 11997, 0, 0)
	d.wantIDs("a WHERE at < now() - interval '30 days'", "1 2 8 99999")
	d.want("SELECT count(*) FROM a", "12003")
}

func TestAHoldAfterAPlanOfSpans(t *testing.T) {
	d := manyRows(t)
	d.exec("DELETE FROM a WHERE id > 2400")
	b := d.bench("table: a")
	plan := b.SavedPlan()
	b.Hold("case", "public.a/6")
	wantCounts(t, storetest.RequireOK(t, b.Try(engine.ApplyRequest{Saved: plan})), 0, 0, 1200)
	wantCounts(t, b.MustApply(), 1199, 1, 0)
}

func TestASpanThatWasNotDeletedIsNotDone(t *testing.T) {
	d := manyRows(t)
	b := storetest.NewBench(t, storetest.Intercept(sql.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act {
			return storetest.ErrPretend
		}
		return nil
	})).Load(d.policy(oneRule("table: a")))
	wantFailure(t, b, "12000 items are still as they were")
}

func partitioned(t *testing.T) *database {
	d := newDatabase(t, "postgres")
	d.exec("CREATE TABLE a (id int, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at)", "CREATE TABLE rest PARTITION OF a DEFAULT",
		"CREATE TABLE recent PARTITION OF a FOR VALUES FROM ($OLD) TO (MAXVALUE)")
	for year := 2001; year <= 2003; year++ {
		d.exec(fmt.Sprintf("CREATE TABLE y%d PARTITION OF a FOR VALUES FROM ('%[1]d-01-01') TO ('%d-01-01')", year, year+1))
	}
	d.exec("INSERT INTO a VALUES (1, '2001-05-05'), (2, '2001-06-06'), (3, '2002-05-05'), (4, '2002-06-06'), (5, $OLD), (6, $NEW), (7, '1999-01-01')")
	return d
}

const partitions = "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 'a'::regclass ORDER BY 1"

func TestPartitions(t *testing.T) {
	t.Run("those that are wholly due are dropped", func(t *testing.T) {
		d := partitioned(t)
		wantCounts(t, d.bench(`table: a, where: "id <> 3"`).MustApply(), 5, 0, 0)
		d.want(partitions, "recent rest y2002")
		d.wantIDs("a", "3 6")
	})
	t.Run("a row that came after the plan keeps its partition", func(t *testing.T) {
		d := partitioned(t)
		d.before(storetest.Act, "table: a", func() { d.exec("INSERT INTO a VALUES (8, '2002-07-07'), (9, '2003-07-07')") }).MustApply()
		d.want(partitions, "recent rest y2002 y2003")
		d.wantIDs("a", "3 4 6 8 9")
	})
	t.Run("rows are held and archived first", func(t *testing.T) {
		d := partitioned(t)
		d.exec("CREATE TABLE b (id int PRIMARY KEY, a int, at timestamptz, FOREIGN KEY (a, at) REFERENCES a)", "INSERT INTO b VALUES (1, 1, '2001-05-05')")
		b := d.bench("table: a, children: [b], archive: {to: cold}")
		b.Hold("case", "public.a/3/*")
		wantCounts(t, b.MustApply(), 6, 1, 0)
		d.want(partitions, "recent rest y2002")
		b.MustRestore(archive.Query{})
		d.wantIDs("a", "1 2 3 4 5 6 7")
		b.WantStanding("public.b/1", retention.Expired)
	})
}

func TestATableThatChangesInMidRunIsNotDeletedFromInBulk(t *testing.T) {
	for name, change := range map[string][]string{
		"a foreign key": {"ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES a ON DELETE CASCADE"},
		"a rule":        {"CREATE RULE elsewhere AS ON DELETE TO a DO INSTEAD DELETE FROM c"},
	} {
		t.Run(name, func(t *testing.T) {
			d := manyRows(t)
			d.exec("CREATE TABLE c (id bigint)", "INSERT INTO c VALUES (2)")
			wantFailure(t, d.before(storetest.Act, "table: a", func() { d.exec(change...) }), "during the run")
			d.wantIDs("c", "2")
		})
	}
}

func TestSpansMissNoIntegerKey(t *testing.T) {
	d := newDatabase(t, "postgres")
	d.exec("CREATE TABLE a (id bigint PRIMARY KEY, at timestamptz)",
		"INSERT INTO a SELECT i, $OLD FROM generate_series(-1000, 60000) i",
		"INSERT INTO a SELECT 1000000 * i::bigint, $OLD FROM generate_series(1, 20000) i",
		"INSERT INTO a SELECT 9223372036854775807 - i, $OLD FROM generate_series(0, 60000) i")
	wantCounts(t, d.bench("table: a").MustApply(), 141002, 0, 0)
	d.want("SELECT count(*) FROM a", "0")
}

func TestARowThatIsWrittenWhileItsSpanIsDeletedStays(t *testing.T) {
	d := manyRows(t)
	b := d.bench("table: a")
	// The delete waits for the lock on row 2, and has not come to row 4 yet.
	blocker, err := d.BeginTx(t.Context(), nil)
	must(t, err)
	_, err = blocker.ExecContext(t.Context(), "SELECT FROM a WHERE id = 2 FOR UPDATE")
	must(t, err)
	written := make(chan error)
	go func() {
		const isWaiting = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')"
		var waiting bool
		var err error
		for err == nil && !waiting {
			time.Sleep(5 * time.Millisecond)
			err = d.QueryRowContext(t.Context(), isWaiting).Scan(&waiting)
		}
		for range 3 { // so that the last writer is well after the delete's own transaction
			if err == nil {
				_, err = d.ExecContext(t.Context(), "UPDATE a SET note = 'x' WHERE id = 4")
			}
		}
		written <- errors.Join(err, blocker.Rollback())
	}()
	b.MustApply()
	must(t, <-written)
	d.wantIDs("a WHERE id % 2 = 0", "4")
}
