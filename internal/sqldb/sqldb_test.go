package sqldb_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testserver"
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
			if rows, failed := sqldb.Column[int](ctx, db, "SELECT n FROM "+table); err == nil || failed != nil || len(rows) > 0 {
				t.Errorf("after a failed transaction (%v): %v, %v", err, rows, failed)
			}

			wrong, _ := retention.ParseURL(strings.Replace(db.URL(), testserver.Password, "wrong-password", 1))
			if _, err := sqldb.OpenServer(ctx, wrong); err == nil || strings.Contains(err.Error(), "wrong-password") {
				t.Errorf("a wrong password gave %v", err)
			}
		})
	}
}
