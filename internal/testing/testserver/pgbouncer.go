package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keeptil/keeptil/internal/localserver"
)

// PgBouncer starts a pooler in front of a PostgreSQL database, and returns the same database by way of it.
// It is in transaction mode with one server connection, so each client gets the session that the last one left.
// settings are further lines for its [pgbouncer] section.
func PgBouncer(t testing.TB, db Database, settings string) Database {
	t.Helper()
	program := Need(t, "pgbouncer")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "keeptil-test-") // t.TempDir is closed to other users
	must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	owner, err := unprivileged(dir)
	must(err)
	serverHost, serverPort, err := net.SplitHostPort(db.Address)
	must(err)
	port := FreePort(t)
	config := fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = users.txt
pool_mode = transaction
default_pool_size = 1
%s
`, serverHost, serverPort, localserver.Host, port, settings)
	must(os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644))
	must(os.WriteFile(filepath.Join(dir, "users.txt"), fmt.Appendf(nil, "%q %q\n", "keeptil", Password), 0o644))

	db.Address = net.JoinHostPort(localserver.Host, port)
	server, err := localserver.Start(context.Background(), localserver.Spec{
		Program: program, Args: []string{"pgbouncer.ini"}, Dir: dir, User: owner, Ready: db.connect,
	})
	must(err)
	t.Cleanup(func() {
		_ = db.Close()
		server.Stop()
	})
	return db
}

// Session describes all that a PostgreSQL client can leave behind for the next one to get its server connection.
// It asks as a client that has no settings of its own.
func Session(t testing.TB, db Database) string {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), db.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), `SELECT string_agg(line, E'\n' ORDER BY line) FROM (
		SELECT name || ' = ' || setting FROM pg_settings
		UNION ALL SELECT 'prepared ' || statement FROM pg_prepared_statements
		UNION ALL SELECT 'advisory lock ' || objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
	) AS session (line)`).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return string(results[0].Rows[0][0])
}
