package bench

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// newLogins makes a table whose ids rise with time. Its older half is from before 100 days ago, and the other from the last 80.
func newLogins(t *testing.T, rows int, now time.Time) testserver.Database {
	t.Helper()
	db := testserver.Postgres(t)
	// A vacuum after one side's deletes would take a core from the other side.
	execAll(t, db.DB, `CREATE TABLE logins (id bigint PRIMARY KEY, at timestamptz NOT NULL, user_id bigint, address inet, outcome text) WITH (autovacuum_enabled = off)`,
		fmt.Sprintf(`INSERT INTO logins SELECT id, to_timestamp(%[2]d - 86400 * ((%[1]d - id) * 160.0 / %[1]d + CASE WHEN id <= %[1]d / 2 THEN 20 ELSE 0 END)),
			id %% 9973, '10.0.0.0'::inet + id %% 65536, md5(id::text) FROM generate_series(1, %[1]d) id`, rows, now.Unix()))
	settle(t, db.DB)
	return db
}

func TestSQL(t *testing.T) { deleteLogins(t, scaled(t, 1_000_000), 9) }

func TestSQL_large(t *testing.T) { deleteLogins(t, scaled(t, 10_000_000), 1) }

const remainingLogins = "SELECT count(*) || ' rows from ' || min(id) FROM logins"

// expireLogins has keeptil delete from a new table, inside around. It returns what is left.
func expireLogins(t *testing.T, rows int, now time.Time, around func(db *sqldb.DB, apply func())) (ours cost, left string) {
	db := newLogins(t, rows, now)
	p := newProject(t, "sql", "stores: {app: {kind: sql, url: %q, tables: [{table: public.logins, time: {column: at}, older_than: 90d}]}}", db.URL())
	var deleted int
	around(db.DB, func() { ours, deleted = p.apply() })
	same(t, "rows reported as deleted", deleted, rows/2)
	p.verifyLog()
	left = value[string](t, db.DB, remainingLogins)
	execAll(t, db.DB, "DROP TABLE logins")
	return ours, left
}

// deleteLogins reports the middle one of some rounds, since the short job is over in less than a second. Only that job has a target for speed.
// The transactions are watched in a run of their own: the watcher would take a core from keeptil, and none from one DELETE.
func deleteLogins(t *testing.T, rows, rounds int) {
	now := time.Now()
	type round struct{ ours, baseline cost }
	var all []round
	for range rounds {
		theirs := newLogins(t, rows, now)
		baseline := timed(func() { execAll(t, theirs.DB, "DELETE FROM logins WHERE at < now() - interval '90 days'") })
		want := value[string](t, theirs.DB, remainingLogins)
		execAll(t, theirs.DB, "DROP TABLE logins")
		ours, left := expireLogins(t, rows, now, func(_ *sqldb.DB, apply func()) { apply() })
		same(t, "what is left", left, want)
		all = append(all, round{ours, baseline})
	}
	timesSlower := func(r round) float64 { return ratio(r.ours.wall, r.baseline.wall) }
	slices.SortFunc(all, func(a, b round) int { return cmp.Compare(timesSlower(a), timesSlower(b)) })
	middle := all[rounds/2]
	result := fmt.Sprintf("%.2fx its time (no target)", timesSlower(middle))
	if rounds > 1 {
		result = slowdown(middle.ours, middle.baseline, 1.5) + fmt.Sprintf("; its rounds from %.2fx to %.2fx", timesSlower(all[0]), timesSlower(all[rounds-1]))
	}
	var seen transactions
	expireLogins(t, rows, now, func(db *sqldb.DB, apply func()) { seen = watchTransactions(t, db, apply) })
	printRow(fmt.Sprintf("SQL: %s rows on PostgreSQL, half due", count(rows)), middle.ours, middle.baseline.of("One DELETE"),
		result, longest("transaction", seen.longest, 100*time.Millisecond), memory(middle.ours, 256))
}
