package bench

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/sqldb"
)

func execAll(t *testing.T, db *sqldb.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func value[T any](t *testing.T, db *sqldb.DB, query string) (v T) {
	t.Helper()
	must(t, db.QueryRowContext(t.Context(), query).Scan(&v))
	return v
}

// settle leaves a PostgreSQL database as autovacuum would have, long before a job.
func settle(t *testing.T, db *sqldb.DB) {
	t.Helper()
	execAll(t, db, "VACUUM ANALYZE", "CHECKPOINT")
}

// transactions are the longest that PostgreSQL had open: of all, and of those that wrote.
type transactions struct{ longest, longestWrite time.Duration }

const samplePause = 5 * time.Millisecond

// watchTransactions samples the database's other sessions during work. It adds the pause, so as not to flatter short transactions.
func watchTransactions(t *testing.T, db *sqldb.DB, work func()) (seen transactions) {
	t.Helper()
	const query = `SELECT coalesce(max(age), 0), coalesce(max(age) FILTER (WHERE backend_xid IS NOT NULL), 0) FROM (
		SELECT backend_xid, (extract(epoch FROM clock_timestamp() - xact_start) * 1e9)::bigint AS age FROM pg_stat_get_activity(NULL)
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()) open`
	sample, err := db.PrepareContext(t.Context(), query)
	must(t, err)
	defer sample.Close()
	working, stop := context.WithCancel(t.Context())
	defer stop()
	var sampler errgroup.Group
	sampler.Go(func() error {
		for ; working.Err() == nil; time.Sleep(samplePause) {
			var now transactions
			if err := sample.QueryRowContext(t.Context()).Scan(&now.longest, &now.longestWrite); err != nil {
				return err
			}
			seen = transactions{max(seen.longest, now.longest+samplePause), max(seen.longestWrite, now.longestWrite+samplePause)}
		}
		return nil
	})
	work()
	stop()
	must(t, sampler.Wait())
	return seen
}
