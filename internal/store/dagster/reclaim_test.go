package dagster

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func (f *fixture) bytesOnDisk() (n int64) {
	f.t.Helper()
	if f.Home != "" {
		info, err := os.Stat(filepath.Join(f.Home, sample.FileOf("r")))
		f.must(err)
		return info.Size()
	}
	f.must(f.Server.QueryRowContext(f.t.Context(), map[sqldb.Dialect]string{
		sqldb.Postgres: "SELECT pg_relation_size('event_logs')",
		sqldb.MySQL:    "SELECT file_size FROM information_schema.innodb_sys_tablespaces WHERE name = concat(DATABASE(), '/event_logs')",
	}[f.dialect]).Scan(&n))
	return n
}

func bloated(f *fixture) {
	f.add("r", "SUCCESS")
	f.fill("r", 1, 2000, f.log("", 10, 99))
	f.fill("r", 2001, 200, f.log("", 40, 99))
}

func TestReclaimShrinksAndIsNotRepeatedForLittle(t *testing.T) {
	t.Parallel()
	onEach(t, func(t *testing.T, f *fixture) {
		keys := "reclaim: vacuum"
		if f.dialect == sqldb.Postgres {
			testserver.Need(t, "pg_repack")
			keys = "reclaim: repack"
			f.exec("", "CREATE EXTENSION pg_repack")
		}
		bloated(f)
		full, b := f.bytesOnDisk(), f.bench("")
		requireIn(t, noteOn(b.MustApply(), "space"), "event_logs takes", `"dead_bytes":`)
		size := f.bytesOnDisk()
		if size < full {
			t.Fatalf("without being asked, the table went from %d to %d bytes", full, size)
		}
		requireIn(t, noteOn(b.Load(f.policy(keys)).MustApply(), "reclaimed"), "before")
		size = f.bytesOnDisk()
		if size > full/2 {
			t.Errorf("the table went from %d to %d bytes", full, size)
		}
		f.requireRows("r", 200)
		if f.Home == "" {
			f.fill("r", 3000, 1, f.log("", 10, 99))
		}
		note := noteOn(b.MustApply(), "reclaimed")
		if note != "" {
			t.Errorf("for at most one row it %s", note)
		}
		f.fill("r", 4000, 1000, f.log("", 10, 99))
		requireIn(t, noteOn(b.MustApply(), "reclaimed"), "before")
	})
}

func TestPostgresVacuum(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	bloated(f)
	b := f.bench("reclaim: repack")
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "pg_repack")
	b.Load(f.asUser("reclaim: vacuum", "SELECT, DELETE ON event_logs runs run_tags instance_info kvs"))
	requireIn(t, b.Try(engine.ApplyRequest{}).Stores[0].Error, "only the owner")
	requireIn(t, noteOn(b.Load(f.policy("reclaim: vacuum")).MustApply(), "reclaimed"), "VACUUM")
	if f.count("", "pg_stat_user_tables WHERE relname = 'event_logs' AND last_vacuum IS NOT NULL") != 1 {
		t.Error("the table was not vacuumed")
	}
}

func TestAVacuumThatWasSkippedIsSaidAndRepeated(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.Postgres)
	f.add("r", "SUCCESS", f.log("due", 10, 99))
	b := f.bench("reclaim: vacuum\nlock_timeout: 20ms")
	f.must(f.Server.InTx(t.Context(), nil, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(t.Context(), "LOCK TABLE event_logs IN SHARE UPDATE EXCLUSIVE MODE")
		report := b.MustApply()
		requireIn(t, noteOn(report, "not_reclaimed"), "another session")
		if noteOn(report, "reclaimed") != "" {
			t.Error("the report claims a vacuum")
		}
		return err
	}))
	f.requireLeft()
	requireIn(t, noteOn(b.Load(f.policy("reclaim: vacuum\nlock_timeout: 1min")).MustApply(), "reclaimed"), "VACUUM")
}

func TestReclaimHasALineInThePlan(t *testing.T) {
	t.Parallel()
	f := newFixture(t, sqldb.SQLite)
	requireSame(t, 4, len(f.bench("").MakePlan().Report().Rules))
	line := f.bench("reclaim: vacuum").MakePlan().Report().Rules[4]
	requireSame(t, "subject/reclaim", line.Rule)
	requireIn(t, line.Summary, "reclaim: vacuum")
}
