package dagster

import (
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestNothingIsLeftOnAPooledSession(t *testing.T) {
	t.Parallel()
	testserver.Need(t, "pg_repack")
	f := newFixture(t, sqldb.Postgres)
	f.exec("", "CREATE EXTENSION pg_repack")
	f.add("r", "SUCCESS", f.log("debug", 10, 99), f.event("output", stepOutput, 99))
	f.server = testserver.PgBouncer(t, f.server, "")
	before := testserver.Session(t, f.server)

	b := f.archiving("archive: {to: cold}\nreclaim: vacuum")
	b.Hold("case", "run/other")
	b.MustApply()
	f.requireLeft()
	b.MustRestore(archive.Query{})
	f.requireLeft("debug", "output")
	b.Release("case")
	requireIn(t, f.bench("reclaim: repack").Try(engine.ApplyRequest{}).Stores[0].Error, "connection pooler")
	requireSame(t, before, testserver.Session(t, f.server))
}
