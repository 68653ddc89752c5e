package dagster

import (
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// These tests change their whole server, so they are not parallel.

func TestPostgresReplicaLagPausesDeletion(t *testing.T) {
	f := newFixture(t, sqldb.Postgres)
	standby := testserver.Standby(t, f.server)
	replay := func(action string) {
		if _, err := standby.ExecContext(t.Context(), "SELECT pg_wal_replay_"+action+"()"); err != nil {
			t.Error(err)
		}
	}
	replay("pause")
	f.add("r", "SUCCESS", f.log("due", 10, 99))
	for deadline := time.Now().Add(time.Minute); f.count("", "pg_stat_replication WHERE replay_lag > '1s' AND replay_lsn < sent_lsn") == 0; {
		if time.Now().After(deadline) {
			t.Fatal("the standby shows no lag")
		}
		f.exec("", "UPDATE runs SET status = status")
		time.Sleep(100 * time.Millisecond)
	}

	b := f.bench("max_replica_lag: 900ms\nmax_pause: 1ms\nreclaim: vacuum")
	report := b.Try(engine.ApplyRequest{})
	requireIn(t, report.Stores[0].Error, "did not catch up")
	f.requireLeft("due")
	if noteOn(report, "reclaimed") != "" {
		t.Error("space was reclaimed while the replica lagged")
	}

	b.Load(f.asUser("max_replica_lag: 900ms", "SELECT ON event_logs runs run_tags instance_info kvs"))
	requireIn(t, noteOn(b.Try(engine.ApplyRequest{}), "replica_lag"), "pg_read_all_stats")

	f.at = func(step storetest.Step) error {
		if step.Call == storetest.Check {
			time.AfterFunc(2*sqlrows.LagPoll, func() { replay("resume") })
		}
		return nil
	}
	b.Load(f.policy("max_replica_lag: 900ms")).MustApply()
	f.requireLeft()
}

func TestAStoppedMySQLReplicaPausesDeletion(t *testing.T) {
	f := newFixture(t, sqldb.MySQL)
	f.add("r", "SUCCESS", f.log("due", 10, 99))
	b := f.bench("max_pause: 1ms\nreplicas: " + f.server.URL())
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "not a replica")

	f.exec("", "CHANGE MASTER TO MASTER_HOST = '127.0.0.1'") // never started
	defer f.exec("", "RESET REPLICA ALL")
	report := b.Try(engine.ApplyRequest{})
	requireIn(t, report.Stores[0].Error, "a replica has stopped")
	requireIn(t, noteOn(report, "replica_lag"), "paused")
	f.requireLeft("due")
}
