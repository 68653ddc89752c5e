package state

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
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

	"github.com/keeptil/keeptil/internal/config"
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
func OpenPostgres(ctx context.Context, address config.URL) (*DB, error) {
	config, err := sqldb.PostgresSession(address, stall.Limit())
	if err != nil {
		return nil, retention.Usagef("state: %w", err)
	}
	schema := cmp.Or(config.RuntimeParams["search_path"], "keeptil")
	if !schemaName.MatchString(schema) {
		return nil, retention.Usagef("state: search_path must be the name of one schema, in lower case")
	}
	delete(config.RuntimeParams, "search_path") // a pooler may refuse it there
	// The default would leave named statements on the session.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	pool := stdlib.OpenDB(*config)
	pool.SetMaxIdleConns(4)
	db, err := sqldb.Connect(ctx, pool, sqldb.Postgres, "the state at "+address.String())
	if err != nil {
		return nil, err
	}
	d := &DB{db: db, backend: postgres{db, schema}, name: address.String(), dir: os.TempDir()}
	if err := d.migrate(ctx, migrations); err != nil {
		return nil, errors.Join(fmt.Errorf("%w (in schema %s)", failed(d.name, err), schema), db.Close())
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

// begin makes its settings for this transaction alone. Behind a pooler the next one may be on another
// session, and this session goes on to serve other programs.
func (p postgres) begin(ctx context.Context, t Tx, write bool) error {
	// Unless it is named, pg_temp comes first, with any temporary tables that another client left.
	// An intent must be durable before the act.
	settings := `SET LOCAL search_path = ` + sqldb.Postgres.Quote(p.schema) + `, pg_temp; SET LOCAL lock_timeout = '2min';
		SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';`
	if write {
		return t.exec(ctx, settings+fmt.Sprintf(`SET LOCAL idle_in_transaction_session_timeout = %d; SELECT pg_advisory_xact_lock(%d)`,
			writerPatience.Milliseconds(), p.lockID("writer")))
	}
	// A reader may be slow, so only the loss of its machine ends it.
	return t.exec(ctx, settings+`SET LOCAL idle_in_transaction_session_timeout = 0;
		SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 4`)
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

func (postgres) key(ctx context.Context, t Tx) (key []byte, err error) {
	err = t.q.QueryRowContext(ctx, `SELECT pem FROM signing_key`).Scan(&key)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("the state has none, so the policy must give it as audit.signing_key: %w", fs.ErrNotExist)
	}
	return key, err
}

func (postgres) saveKey(ctx context.Context, t Tx, key []byte) error {
	return t.exec(ctx, `INSERT INTO signing_key VALUES (1, $1)`, string(key))
}

func (postgres) stageKey(ctx context.Context, t Tx, key []byte) error {
	return t.exec(ctx, `INSERT INTO signing_key VALUES (1, $1) ON CONFLICT (one) DO UPDATE SET pem = excluded.pem`, string(key))
}

func (postgres) stagedKey() ([]byte, error) { return nil, fs.ErrNotExist }

func (postgres) settleKey(bool) error { return nil }

// savePlan does not begin as a writer, since a large plan would hold up the others.
func (p postgres) savePlan(ctx context.Context, t Tx, id string, plan io.Reader) (string, error) {
	if err := p.begin(ctx, t, false); err != nil {
		return "", err
	}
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
