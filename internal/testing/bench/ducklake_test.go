package bench

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// expire has keeptil expire the oldest nine tenths of a lake's snapshots, and delete their files.
func (l *lake) expire(name string) cost {
	p := newProject(l.t, name, "stores: {warehouse: {kind: ducklake, catalog: %q, snapshots: {older_than: 90d}, files: {older_than: 0s}}}", l.address)
	ours, done := p.apply()
	same(l.t, "snapshots and files reported as done", done, l.expired()+len(l.freed()))
	p.verifyLog()
	return ours
}

// expireByExtension does the same with DuckDB, in one process.
func (l *lake) expireByExtension(duckdb string) cost {
	address := "ducklake:" + l.address
	if l.server != nil {
		address = "ducklake:postgres:" + l.address
	}
	return measure(l.t, exec.CommandContext(l.t.Context(), duckdb, "-bail", "-c", fmt.Sprintf(`
		SET autoinstall_known_extensions = false;
		ATTACH %s AS l;
		SELECT count(*) FROM ducklake_expire_snapshots('l', older_than => %s::TIMESTAMPTZ);
		SELECT count(*) FROM ducklake_cleanup_old_files('l', cleanup_all => true);`,
		sqldb.Literal(address), sqldb.Literal(time.Now().AddDate(0, 0, -90).Format(time.RFC3339)))))
}

// compareExpiry gives each side a lake of its own, in the same kind of catalog. judge words the result.
func compareExpiry(t *testing.T, name, catalog string, build func(*testing.T, int) *lake, judge func(ours, baseline cost) string) {
	snapshots := scaled(t, 100_000)
	job := fmt.Sprintf("DuckLake: expire 90%% of %s snapshots and clean up, on %s", count(snapshots), catalog)
	l := build(t, snapshots)
	ours, left := l.expire(name), l.checkExpired()
	duckdb, err := exec.LookPath("duckdb")
	if err != nil {
		printRow(job, ours, "None: `duckdb` is not on PATH")
		return
	}
	l = build(t, snapshots)
	baseline := l.expireByExtension(duckdb)
	same(t, "the catalog's rows", left, l.checkExpired())
	printRow(job, ours, baseline.of("The extension, on "+catalog), judge(ours, baseline))
}

func TestDuckLake(t *testing.T) {
	compareExpiry(t, "ducklake-postgres", "PostgreSQL", lakeOnPostgres, func(ours, baseline cost) string { return speed(ours, baseline, 3) })
}

func TestDuckLake_file(t *testing.T) {
	compareExpiry(t, "ducklake-file", "a DuckDB file", lakeInFile, func(ours, baseline cost) string {
		return fmt.Sprintf("%.2fx its speed (no target)", ratio(baseline.wall, ours.wall))
	})
}

func TestDuckLake_million(t *testing.T) {
	snapshots := scaled(t, 1_000_000)
	run := func(name string, snapshots int) (c cost, seen transactions) {
		l := lakeOnPostgres(t, snapshots)
		seen = watchTransactions(t, l.server, func() { c = l.expire(name) })
		l.checkExpired()
		return c, seen
	}
	tenth, _ := run("ducklake-tenth", scaled(t, 100_000))
	ours, seen := run("ducklake-million", snapshots)
	printRow(fmt.Sprintf("DuckLake: the same with %s snapshots, on PostgreSQL", count(snapshots)), ours, tenth.of("keeptil on a tenth of them"),
		slowdown(ours, tenth, 12), memory(ours, 256), longest("transaction", seen.longest, time.Second), "longest that writes "+lasting(seen.longestWrite))
}
