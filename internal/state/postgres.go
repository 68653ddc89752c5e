package state

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/stall"
)

// postgresExtras goes with the first migration.
//
//go:embed postgres.sql
var postgresExtras string

// writerPatience is how long the server waits for a writer that has gone silent, since it holds up all the others.
var writerPatience = 20 * time.Second

// planPartBytes is the size of the rows that a plan is cut into.
const planPartBytes = 1 << 20

// postgres is a state in one schema of a PostgreSQL database.
type postgres struct {
	db     *sqldb.DB
	schema string
}

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// OpenPostgres opens the state in a database's schema keeptil, or in the one that the URL's search_path names.
// It creates and migrates it as needed.
func OpenPostgres(ctx context.Context, address retention.URL) (*DB, error) {
	config, err := sqldb.PostgresSession(address, stall.Limit())
	if err != nil {
		return nil, retention.Usagef("state: %w", err)
	}
	schema := cmp.Or(config.RuntimeParams["search_path"], "keeptil")
	if !schemaName.MatchString(schema) {
		return nil, retention.Usagef("state: search_path must be the name of one schema, in lower case")
	}
	delete(config.RuntimeParams, "search_path") // a pooler may refuse it there
	pool := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		// An intent must be durable before the act. A reader may be slow, and a holder's connection is idle by design.
		_, err := conn.Exec(ctx, `SET search_path = `+sqldb.Postgres.Quote(schema)+`;
			SET lock_timeout = '2min'; SET idle_in_transaction_session_timeout = 0;
			SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
			SELECT set_config(name, 'on', false) FROM pg_settings WHERE name = 'synchronous_commit' AND setting = 'off';
			SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'`)
		return err
	}))
	pool.SetMaxIdleConns(4)
	db, err := sqldb.Connect(ctx, pool, sqldb.Postgres, "the state at "+address.String())
	if err != nil {
		return nil, err
	}
	d := &DB{db: db, backend: postgres{db, schema}, name: address.String(), dir: os.TempDir()}
	if err := d.migrate(ctx, migrations); err != nil {
		return nil, errors.Join(fmt.Errorf("state %s, schema %s: %w", address, schema, err), db.Close())
	}
	return d, nil
}

// Shared reports whether other machines can use the state.
func (d *DB) Shared() bool { return d.db.Dialect == sqldb.Postgres }

// lockID numbers an advisory lock, which belongs to the whole database.
func (p postgres) lockID(name string) int64 {
	sum := sha256.Sum256([]byte("keeptil " + p.schema + " " + name))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

func (p postgres) begin(ctx context.Context, t Tx, write bool) error {
	if !write {
		return nil
	}
	return t.exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true), pg_advisory_xact_lock($2)`,
		fmt.Sprint(writerPatience.Milliseconds()), p.lockID("writer"))
}

func (postgres) now() string { return `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint` }

func (p postgres) format(ctx context.Context, t Tx) (format int, err error) {
	if err := p.begin(ctx, t, true); err != nil {
		return 0, err
	}
	var exists bool
	var tables, ours int
	err = t.q.QueryRowContext(ctx, `SELECT count(n.oid) > 0, count(c.oid), count(*) FILTER (WHERE c.relname = 'keeptil_format')
		FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = $1`, p.schema).Scan(&exists, &tables, &ours)
	switch {
	case err != nil:
	case ours > 0:
		err = t.q.QueryRowContext(ctx, `SELECT max(format) FROM keeptil_format`).Scan(&format)
	case tables > 0:
		err = fmt.Errorf("%w; name an empty schema with search_path in the URL", errForeign)
	case !exists: // IF NOT EXISTS would need the right to create one either way
		err = t.exec(ctx, `CREATE SCHEMA `+sqldb.Postgres.Quote(p.schema))
	}
	return format, err
}

func (postgres) upgrade(ctx context.Context, t Tx, script string, format int) error {
	if format == 1 {
		script += "\n" + postgresExtras
	}
	if err := t.exec(ctx, strings.ReplaceAll(script, " BLOB", " BYTEA")); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO keeptil_format VALUES ($1)`, format)
}

// lockSession is a connection that holds an advisory lock. The server drops the lock when the connection ends.
type lockSession struct {
	db   *sqldb.DB
	lock int64
	conn *sql.Conn
}

func (p postgres) signOfLife(ctx context.Context, holder string) (life, error) {
	session := &lockSession{db: p.db, lock: p.lockID(holder)}
	return session, session.keep(ctx)
}

// keep takes the lock again after the server has restarted.
func (s *lockSession) keep(ctx context.Context) (err error) {
	if s.conn != nil && s.conn.PingContext(ctx) == nil {
		return nil
	}
	s.drop()
	if s.conn, err = s.db.Conn(ctx); err != nil {
		return err
	}
	if _, err = s.conn.ExecContext(ctx, `SELECT pg_advisory_lock($1)`, s.lock); err != nil {
		s.drop()
	}
	return err
}

func (s *lockSession) drop() {
	if s.conn != nil {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn }) // closes it, where Close would return it to the pool with its lock
		s.conn = nil
	}
}

func (s *lockSession) end(bool) error {
	s.drop()
	return nil
}

func (p postgres) dead(ctx context.Context, t Tx, holder string) (free bool, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock($1)`, p.lockID(holder)).Scan(&free)
	return free, err
}

func (postgres) key(ctx context.Context, t Tx) (key []byte, err error) {
	if err = t.q.QueryRowContext(ctx, `SELECT pem FROM signing_key`).Scan(&key); errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("the state has none, so the policy must give it as audit.signing_key: %w", fs.ErrNotExist)
	}
	return key, err
}

func (postgres) saveKey(ctx context.Context, t Tx, key []byte) error {
	return t.exec(ctx, `INSERT INTO signing_key VALUES (1, $1)`, string(key))
}

func (postgres) savePlan(ctx context.Context, t Tx, id string, plan io.Reader) (string, error) {
	for part := 0; ; part++ {
		var data bytes.Buffer
		n, err := data.ReadFrom(io.LimitReader(plan, planPartBytes))
		if err != nil || n == 0 {
			return PlanPrefix + id, err
		}
		if err := t.exec(ctx, `INSERT INTO plan_parts VALUES ($1, $2, $3)`, id, part, data.Bytes()); err != nil {
			return "", err
		}
	}
}

func (postgres) readPlan(ctx context.Context, t Tx, id string, to io.Writer) error {
	missing := fs.ErrNotExist
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var data sql.RawBytes
		if err := rows.Scan(&data); err != nil {
			return err
		}
		missing = nil
		_, err := to.Write(data)
		return err
	}, `SELECT data FROM plan_parts WHERE plan = $1 ORDER BY part`, id)
	return cmp.Or(err, missing)
}

func (postgres) plans(ctx context.Context, t Tx) ([]string, error) {
	return sqldb.Column[string](ctx, t.q, `SELECT plan FROM plan_parts WHERE part = 0`)
}

func (postgres) dropPlan(ctx context.Context, t Tx, id string) error {
	return t.exec(ctx, `DELETE FROM plan_parts WHERE plan = $1`, id)
}
