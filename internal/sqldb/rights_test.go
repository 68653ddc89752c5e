package sqldb_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func wantLack(t *testing.T, db *sqldb.DB, schema, table, rights, readOnly string) {
	t.Helper()
	lack, err := db.Lacks(t.Context(), schema, table, sqldb.Select, sqldb.Insert, sqldb.Update, sqldb.Delete)
	if err != nil || lack.List() != rights || lack.ReadOnly != readOnly {
		t.Errorf("on %s the user lacks %+v (%v), not %q with %q read-only", table, lack, err, rights, readOnly)
	}
}

func TestRightsOnAServer(t *testing.T) {
	for name, start := range map[string]func(testing.TB) testserver.Database{"postgres": testserver.Postgres, "mariadb": testserver.MySQL, "mysql": testserver.RealMySQL} {
		t.Run(name, func(t *testing.T) {
			server := start(t)
			user, role := testserver.Name(), testserver.Name()
			admin := func(statements ...string) {
				t.Helper()
				if err := sqldb.ExecAll(t.Context(), server, statements...); err != nil {
					t.Fatal(err)
				}
			}
			for _, table := range []string{"everything", "readable", "hidden", "partly"} {
				admin("CREATE TABLE "+table+" (a INTEGER, b INTEGER)", "INSERT INTO "+table+" VALUES (1, 2)")
			}
			schema := server.Name
			admin("CREATE ROLE " + role)
			if server.Dialect == sqldb.Postgres {
				schema = "public"
				admin("CREATE USER " + user + " PASSWORD '" + testserver.Password + "' IN ROLE " + role)
			} else {
				admin("CREATE USER "+user+" IDENTIFIED BY '"+testserver.Password+"'", "GRANT "+role+" TO "+user,
					"SET DEFAULT ROLE "+role+map[string]string{"mariadb": " FOR ", "mysql": " TO "}[name]+user)
			}
			admin("GRANT SELECT, INSERT, UPDATE, DELETE ON everything TO "+role, "GRANT SELECT ON readable TO "+user, "GRANT SELECT (b), UPDATE (b) ON partly TO "+user)
			address := strings.Replace(server.URL(), "keeptil:", user+":", 1)
			db := open(t, address)
			wantLack(t, db, schema, "everything", "", "")
			wantLack(t, db, "", "readable", "INSERT, UPDATE, DELETE", "")
			wantLack(t, db, schema, "hidden", "SELECT, INSERT, UPDATE, DELETE", "")
			wantLack(t, db, "", "partly", "INSERT, DELETE", "")
			wantLack(t, server.DB, "", "absent", "", "")
			rows, err := sqldb.Column[int](t.Context(), db, "SELECT a + b FROM everything")
			if err != nil || len(rows) != 1 || rows[0] != 3 {
				t.Errorf("the check left %v (%v)", rows, err)
			}

			if server.Dialect == sqldb.Postgres {
				admin("ALTER USER " + user + " SET default_transaction_read_only = on")
			} else {
				admin("SET GLOBAL read_only = ON")
				defer admin("SET GLOBAL read_only = OFF")
			}
			wantLack(t, open(t, address), "", "everything", "INSERT, UPDATE, DELETE", "the server")
			wantLack(t, server.DB, "", "everything", "", "")
		})
	}
}

func TestRightsOnAFile(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	path := filepath.Join(dir, "app.db")
	if err != nil || os.WriteFile(path, nil, 0o600) != nil {
		t.Fatal("the file cannot be made", err)
	}
	db := open(t, "sqlite:"+path)
	wantLack(t, db, "", "t", "", "")
	if err := os.Chmod(path, 0o400); err != nil {
		t.Fatal(err)
	}
	wantLack(t, db, "", "t", "INSERT, UPDATE, DELETE", "the file "+path)
}
