package state

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAWriterThatIsPausedHoldsNobodyUpAndWritesNothing(t *testing.T) {
	ctx, address := t.Context(), backends["postgres"](t)
	paused, other := openAt(t, address), openAt(t, address)
	usual := writerPatience
	writerPatience = time.Second
	err := paused.Write(ctx, func(tx Tx) error {
		writerPatience = usual
		must(t, tx.OpenIntent(ctx, 1, "paused"))
		must(t, other.Write(ctx, func(tx Tx) error { return tx.OpenIntent(ctx, 2, "other") }))
		return nil
	})
	if err == nil {
		t.Error("the paused writer committed")
	}
	writers, err := sqldb.Column[string](ctx, other.db, "SELECT identity FROM keeptil.open_intents")
	must(t, err)
	same(t, []string{"other"}, writers)
}

func TestALostConnectionIsTheStatesError(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	db := openAt(t, server.URL()+"&application_name=cut")
	refusal := errors.New("the work's own")
	err := db.Read(ctx, func(Tx) error { return refusal })
	same(t, refusal.Error(), err.Error())
	err = db.Write(ctx, func(tx Tx) error {
		_, err := server.ExecContext(ctx, "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE application_name = 'cut' AND datname = current_database()")
		must(t, err)
		_ = tx.OpenIntent(ctx, 1, "a") // the driver has one error for the first call, and another for the next
		return tx.OpenIntent(ctx, 2, "a")
	})
	wantError(t, err, "state postgres://")
}

func TestAHolderOutlivesItsConnection(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	ann := holder(t, openAt(t, server.URL()+"&application_name=ann"), "ann")
	must(t, ann.Acquire(ctx, "a", time.Hour))
	_, err := server.ExecContext(ctx, "SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE application_name = 'ann' AND datname = current_database()")
	must(t, err)
	eventually(t, func() error { return ann.Renew(ctx, time.Hour) })
	bob := holder(t, openAt(t, server.URL()), "bob")
	wantError(t, bob.Acquire(ctx, "a", time.Hour), "by ann")
	must(t, errors.Join(ann.Close(ctx), bob.Close(ctx)))
}

func TestEachSchemaIsAStateOfItsOwn(t *testing.T) {
	ctx, server := t.Context(), testserver.Postgres(t)
	user := testserver.Name()
	_, err := server.ExecContext(ctx, "CREATE TABLE holds (theirs int); ALTER DATABASE "+server.Name+" SET synchronous_commit = off; "+
		"CREATE USER "+user+" PASSWORD '"+testserver.Password+"'; CREATE SCHEMA staging AUTHORIZATION "+user)
	must(t, err)
	plain := strings.Replace(server.URL(), "keeptil:", user+":", 1)
	for _, address := range []string{server.URL(), plain + "&search_path=staging"} {
		db := openAt(t, address)
		must(t, db.Write(ctx, func(tx Tx) error {
			durable, err := sqldb.Column[string](ctx, tx.q, "SHOW synchronous_commit")
			same(t, []string{"on"}, durable)
			return errors.Join(err, tx.OpenIntent(ctx, 1, "s"))
		}))
	}
	for address, want := range map[string]string{
		server.URL() + "&search_path=public":                    "not a keeptil state",
		server.URL() + "&search_path=a,b":                       "one schema",
		server.URL() + "&sslmode=nonsense&connect_timeout=x":    "not a valid PostgreSQL URL",
		plain + "&search_path=other":                            "permission denied",
		strings.Replace(server.URL(), "keeptil:", "nobody:", 1): "password authentication failed",
	} {
		_, err := open(ctx, address)
		wantError(t, err, want)
	}
}
