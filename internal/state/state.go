// Package state keeps holds, leases, memos, open intents and the audit log's rows in SQLite or PostgreSQL.
package state

import (
	"context"
	"database/sql"
	"io"
	"sync/atomic"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// DB is the open state.
type DB struct {
	db      *sqldb.DB
	backend backend
	name    string
	dir     string
	cache   atomic.Value
}

// backend is all that differs between the two databases.
type backend interface {
	// begin is the first thing in a transaction. After it, one that writes is the only one.
	begin(ctx context.Context, t Tx, write bool) error
	// now is an expression for the database's time in microseconds.
	now() string

	// format returns how many migrations have run, as the only writer.
	format(ctx context.Context, t Tx) (int, error)
	// upgrade runs the migration that leads to a format.
	upgrade(ctx context.Context, t Tx, script string, format int) error

	// takeLivenessLock takes a lock that ends with the process.
	takeLivenessLock(ctx context.Context, holder string) (livenessLock, error)
	dead(ctx context.Context, t Tx, holder string) (bool, error)

	key(ctx context.Context, t Tx) ([]byte, error)
	saveKey(ctx context.Context, t Tx, key []byte) error
	stageKey(ctx context.Context, t Tx, key []byte) error
	stagedKey() ([]byte, error)
	settleKey(adopt bool) error

	savePlan(ctx context.Context, t Tx, id string, plan io.Reader) (where string, err error)
	readPlan(ctx context.Context, t Tx, id string, to io.Writer) error
	plans(ctx context.Context, t Tx) (ids []string, err error)
	dropPlan(ctx context.Context, t Tx, id string) error

	// purge reports whether the bytes of deleted rows have left the database's files.
	purge(ctx context.Context, db *sqldb.DB) (bool, error)
}

// Tx is one transaction on the state.
type Tx struct {
	q       sqldb.Querier
	backend backend
	cache   *atomic.Value
	// lastPack is the pack of audit records that was read last.
	lastPack *pack
}

// Cache is where package audit keeps what it has verified, for as long as the state is open.
func (t Tx) Cache() *atomic.Value { return t.cache }

// OpenFor opens a policy's state, creating and migrating it as needed.
func OpenFor(ctx context.Context, p *policy.Policy) (*DB, error) {
	if p.StateURL.IsZero() {
		return Open(ctx, p.State)
	}
	return OpenPostgres(ctx, p.StateURL)
}

// Close closes the state.
func (d *DB) Close() error { return d.db.Close() }

// Dir is a folder on this machine for scratch files. It is the state's own only for SQLite.
func (d *DB) Dir() string { return d.dir }

// Write runs work as the state's only writer. Its changes are durable when Write returns nil.
func (d *DB) Write(ctx context.Context, work func(Tx) error) error { return d.begun(ctx, true, work) }

// Read runs work on one consistent view of the state.
func (d *DB) Read(ctx context.Context, work func(Tx) error) error { return d.begun(ctx, false, work) }

func (d *DB) begun(ctx context.Context, write bool, work func(Tx) error) error {
	options := &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}
	if write { // it must see what the writer before it did, which a view taken before the lock would not
		options = &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	}
	return d.inTx(ctx, options, func(t Tx) error {
		if err := d.backend.begin(ctx, t, write); err != nil {
			return failed(d.name, err)
		}
		return work(t)
	})
}

// inTx names the state in the database's errors, and leaves work's own as they are.
func (d *DB) inTx(ctx context.Context, options *sql.TxOptions, work func(Tx) error) error {
	var workErr error
	err := d.db.InTx(ctx, options, func(tx *sql.Tx) error {
		workErr = work(Tx{tx, d.backend, &d.cache, &pack{}})
		return workErr
	})
	if workErr != nil && !isOfDatabase(workErr) {
		return err
	}
	return failed(d.name, err)
}

func (t Tx) exec(ctx context.Context, query string, args ...any) error {
	_, err := t.q.ExecContext(ctx, query, args...)
	return err
}

// micros scans a column of microseconds into a time; NULL is the zero time.
type micros struct{ into *time.Time }

func (m micros) Scan(value any) error {
	var n sql.NullInt64
	if err := n.Scan(value); err != nil || !n.Valid {
		return err
	}
	*m.into = time.UnixMicro(n.Int64).UTC()
	return nil
}
