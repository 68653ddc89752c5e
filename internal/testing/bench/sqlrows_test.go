package bench

import (
	"fmt"
	"testing"
	"time"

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

func TestSQL(t *testing.T) { deleteLogins(t, scaled(t, 1_000_000)) }

func TestSQL_large(t *testing.T) { deleteLogins(t, scaled(t, 10_000_000)) }

func deleteLogins(t *testing.T, rows int) {
	now := time.Now()
	const remaining = "SELECT count(*) || ' rows from ' || min(id) FROM logins"

	theirs := newLogins(t, rows, now)
	var baseline cost
	watchTransactions(t, theirs.DB, func() {
		baseline = timed(func() { execAll(t, theirs.DB, "DELETE FROM logins WHERE at < now() - interval '90 days'") })
	})

	db := newLogins(t, rows, now)
	p := newProject(t, "sql", "stores: {app: {kind: sql, url: %q, tables: [{table: public.logins, time: {column: at}, older_than: 90d}]}}", db.URL())
	var ours cost
	var deleted int
	seen := watchTransactions(t, db.DB, func() { ours, deleted = p.apply() })

	same(t, "what is left", value[string](t, db.DB, remaining), value[string](t, theirs.DB, remaining))
	same(t, "rows reported as deleted", deleted, rows/2)
	p.verifyLog()
	printRow(fmt.Sprintf("SQL: %s rows on PostgreSQL, half due", count(rows)), ours, baseline.of("One DELETE"),
		slowdown(ours, baseline, 1.5), longest("transaction", seen.longest, 100*time.Millisecond), memory(ours, 256))
}
