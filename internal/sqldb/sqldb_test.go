package sqldb_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestServers(t *testing.T) {
	for name, start := range map[string]func(testing.TB) testserver.Database{"postgres": testserver.Postgres, "mysql": testserver.MySQL} {
		t.Run(name, func(t *testing.T) {
			db, ctx := start(t), t.Context()
			if now, err := db.Now(ctx); time.Since(now).Abs() > time.Minute {
				t.Errorf("the server's clock reads %v, %v", now, err)
			}
			var local time.Time
			if err := db.QueryRowContext(ctx, "SELECT LOCALTIMESTAMP").Scan(&local); time.Since(local).Abs() > time.Minute {
				t.Errorf("the session is not in UTC: %v, %v", local, err)
			}

			table := db.Dialect.Quote("a\"b`c'; --")
			if _, err := db.ExecContext(ctx, "CREATE TABLE "+table+" (n INTEGER)"); err != nil {
				t.Fatal(err)
			}
			err := db.InTx(ctx, nil, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO "+table+" VALUES (1)")
				if err == nil {
					_, err = tx.ExecContext(ctx, "not SQL")
				}
				return err
			})
			rows, failed := sqldb.Column[int](ctx, db, "SELECT n FROM "+table)
			if err == nil || failed != nil || len(rows) > 0 {
				t.Errorf("after a failed transaction (%v): %v, %v", err, rows, failed)
			}

			wrong, _ := config.ParseURL(strings.Replace(db.URL(), testserver.Password, "wrong-password", 1))
			if _, err := sqldb.OpenServer(ctx, wrong); err == nil || strings.Contains(err.Error(), "wrong-password") {
				t.Errorf("a wrong password gave %v", err)
			}
		})
	}
}

func TestBehindAPooler(t *testing.T) {
	ctx := t.Context()
	pooler := testserver.PgBouncer(t, testserver.Postgres(t), "ignore_startup_parameters = search_path, options")
	open := func(parameters string) (*sqldb.DB, error) {
		address, err := config.ParseURL(pooler.URL() + parameters)
		if err != nil {
			t.Fatal(err)
		}
		return sqldb.OpenServer(ctx, address)
	}
	before := testserver.Session(t, pooler)
	db, err := open("&default_query_exec_mode=cache_statement")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	zone, err := sqldb.Column[string](ctx, db, "SELECT current_setting($1)", "timezone")
	if err != nil || zone[0] != "UTC" {
		t.Errorf("the time zone is %v (%v)", zone, err)
	}
	diff := cmp.Diff(before, testserver.Session(t, pooler))
	if diff != "" {
		t.Errorf("the next client finds (-before +after):\n%s", diff)
	}

	// This pooler drops the schema, so the statements would run on the tables of another.
	for _, parameters := range []string{"&search_path=staging", "&options=-c%20search_path%3Dstaging", "&options=--search_path%3Dstaging"} {
		if _, err := open(parameters); err == nil || !strings.Contains(err.Error(), "search_path") {
			t.Errorf("%s gives %v", parameters, err)
		}
	}
}

func TestTheURLChoosesTheSchema(t *testing.T) {
	server := testserver.Postgres(t)
	for _, parameters := range []string{"&search_path=staging,public", "&options=-c%20search_path%3Dstaging,public%20-c%20jit%3Doff"} {
		address, _ := config.ParseURL(server.URL() + parameters)
		db, err := sqldb.OpenServer(t.Context(), address)
		if err != nil {
			t.Fatal(err)
		}
		defer db.Close()
		if path, err := sqldb.Column[string](t.Context(), db, "SHOW search_path"); err != nil || path[0] != "staging,public" {
			t.Errorf("%s gives %v (%v)", parameters, path, err)
		}
	}
}
