package testserver

import (
	"os"
	"syscall"
	"testing"

	"github.com/keeptil/keeptil/internal/localserver"
)

// Standby starts a streaming replica of a PostgreSQL database's whole server, until the test ends.
// Every test on that server sees its lag, so do not call it from a parallel one.
func Standby(t testing.TB, primary Database) Database {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	backup := Need(t, "pg_basebackup")
	dir, err := os.MkdirTemp("", "keeptil-standby-") //nolint:usetesting // the server's user cannot enter t.TempDir
	must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	standby, servers, err := startSQL(t.Context(), dir, unprivileged, primary.Dialect, primary.Name,
		[]string{backup, "-d", primary.URL(), "-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"},
		func(port string) localserver.Spec {
			return localserver.Spec{Program: "postgres", StopSignal: syscall.SIGINT, Args: []string{
				"-D", "data", "-h", localserver.Host, "-p", port, "-k", "", "-F", "-c", "max_connections=200", "-c", "wal_receiver_status_interval=1s",
			}}
		})
	must(err)
	t.Cleanup(func() {
		_ = standby.Close()
		servers[0].Stop()
	})
	return standby
}
