package state

import (
	"errors"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAStateLeavesNothingOnAPoolersSession(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	_, err := server.ExecContext(ctx, "ALTER DATABASE "+server.Name+" SET synchronous_commit = off")
	must(t, err)
	pooler := testserver.PgBouncer(t, server, "")
	// Another client's temporary table stays on the session, and must not pass for ours.
	_, err = pooler.ExecContext(ctx, "CREATE TEMPORARY TABLE holds (theirs int)")
	must(t, err)
	before := testserver.Session(t, pooler)

	db := openAt(t, pooler.URL()+"&search_path=staging")
	same(t, before, testserver.Session(t, pooler))
	ann := holder(t, db, "ann")
	must(t, errors.Join(ann.Acquire(ctx, "a", time.Hour), ann.Renew(ctx, time.Hour)))
	fill(t, db)
	same(t, read(t, openAt(t, server.URL()+"&search_path=staging")), read(t, db))
	same(t, before, testserver.Session(t, pooler))
}

func TestLeasesBehindAPoolerLastUntilTheyLapse(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	pooler := testserver.PgBouncer(t, server, "")
	ann := holder(t, openAt(t, pooler.URL()), "ann")
	bob := holder(t, openAt(t, pooler.URL()), "bob")
	direct := holder(t, openAt(t, server.URL()), "direct")
	must(t, errors.Join(ann.Acquire(ctx, "a", time.Hour), direct.Acquire(ctx, "b", time.Hour)))
	alive := ann.Claim("a")
	alive.Alive = true
	verify := func() error { return bob.db.Read(ctx, func(tx Tx) error { return tx.Verify(ctx, alive) }) }

	// A pooler replaces its server connections whenever it likes.
	_, _ = pooler.ExecContext(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
	must(t, verify())
	wantError(t, bob.Acquire(ctx, "a", time.Hour), "by ann")
	wantError(t, direct.Acquire(ctx, "a", time.Hour), "by ann")
	wantError(t, bob.Acquire(ctx, "b", time.Hour), "by direct")

	must(t, errors.Join(ann.Renew(ctx, 0), bob.Acquire(ctx, "a", time.Hour)))
	wantError(t, verify(), ErrLeaseLost.Error())
	must(t, errors.Join(bob.Close(ctx), direct.Acquire(ctx, "a", time.Hour), direct.Close(ctx)))
}
