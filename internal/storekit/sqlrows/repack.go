package sqlrows

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// repack has pg_repack copy the table while the application goes on writing to it.
func (t Table) repack(ctx context.Context) error {
	if err := t.refusePooler(ctx); err != nil {
		return err
	}
	var table string
	var before, after int64
	const file = `SELECT format('%I.%I', nspname, relname), pg_relation_filenode(c.oid)::bigint
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::text::regclass`
	if err := t.QueryRowContext(ctx, file, t.quotedName()).Scan(&table, &before); err != nil {
		return err
	}
	env, err := t.libpqVariables()
	if err != nil {
		return err
	}
	// Left to itself, pg_repack ends the sessions that hold a lock it wants.
	cmd := exec.CommandContext(ctx, "pg_repack", "--table", table, "--no-order", "--no-kill-backend", "--no-password", "--no-superuser-check",
		"--wait-timeout", strconv.Itoa(wholeSeconds(t.lockTimeout)))
	// On an interrupt it drops its trigger and its copy; when killed it cannot.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = time.Minute
	cmd.Env = append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err == nil {
		err = t.QueryRowContext(ctx, file, t.quotedName()).Scan(&table, &after)
	}
	if err == nil && after == before { // a table that was copied is in a new file
		err = errors.New("it skipped the table")
	}
	if err != nil {
		return fmt.Errorf("pg_repack, which must be on PATH and have its extension in the database: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// refusePooler keeps pg_repack off shared sessions. It sets search_path and its timeouts for the whole session, and takes
// an advisory lock. A pooler gives its clients process ids of its own making, by which it is told from the server.
func (d *DB) refusePooler(ctx context.Context) error {
	conn, err := d.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	var backend uint32
	if err := conn.QueryRowContext(ctx, "SELECT pg_backend_pid()").Scan(&backend); err != nil {
		return err
	}
	return conn.Raw(func(driver any) error {
		postgres, ok := driver.(*stdlib.Conn)
		if ok && postgres.Conn().PgConn().PID() == backend {
			return nil
		}
		return errors.New("url leads to a connection pooler, whose other clients would get pg_repack's session settings; give the server's own address, or use vacuum")
	})
}

// libpqVariables pass the connection on, and keep the password off the command line.
func (d *DB) libpqVariables() ([]string, error) {
	server, err := sqldb.PostgresConfig(d.address)
	if err != nil {
		return nil, err
	}
	address, err := url.Parse(d.address.Reveal())
	if err != nil || strings.Contains(address.Host, ",") {
		return nil, errors.New("pg_repack needs a URL with a single host")
	}
	env := []string{
		"PGHOST=" + server.Host, fmt.Sprint("PGPORT=", server.Port), "PGDATABASE=" + server.Database, "PGUSER=" + server.User, "PGPASSWORD=" + server.Password,
	}
	for parameter, variable := range map[string]string{"sslmode": "PGSSLMODE", "sslrootcert": "PGSSLROOTCERT", "sslcert": "PGSSLCERT", "sslkey": "PGSSLKEY"} {
		value := address.Query().Get(parameter)
		if value != "" {
			env = append(env, variable+"="+value)
		}
	}
	return env, nil
}
