// Package state keeps holds, leases, memos, open intents and the audit log's rows in one database.
package state

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// DB is the open state.
type DB struct {
	db   *sqldb.DB
	path string
}

// Tx is one transaction on the state.
type Tx struct{ q sqldb.Querier }

// Exists reports whether there is a state at path yet.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Open opens the state at an absolute path, creating and migrating it as needed.
func Open(ctx context.Context, path string) (*DB, error) {
	db, err := open(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("state %s: %w", path, err)
	}
	return db, nil
}

func open(ctx context.Context, path string) (*DB, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// SQLite does not wait for a rival when it switches a new file to WAL.
	setup := flock.New(path + ".lock")
	if err := setup.Lock(); err != nil {
		return nil, err
	}
	defer setup.Close()
	// SQLite would make the file readable by all, and item lists may be personal.
	if !Exists(path) {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	// FULL makes an intent survive a power cut; secure_delete makes an expired item list really go.
	db, err := sqldb.OpenSQLite(ctx, path, true, "synchronous(FULL)", "secure_delete(ON)")
	if err != nil {
		return nil, err
	}
	if err = migrate(ctx, db, migrations); err == nil {
		_, err = db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &DB{db: db, path: path}, nil
}

// Close closes the state.
func (d *DB) Close() error { return d.db.Close() }

// Dir is the folder for files that belong with the state.
func (d *DB) Dir() string { return filepath.Dir(d.path) }

// Write runs work as the state's only writer. Its changes are durable when Write returns nil.
func (d *DB) Write(ctx context.Context, work func(Tx) error) error {
	return d.db.InTx(ctx, nil, func(tx *sql.Tx) error { return work(Tx{tx}) })
}

// Read runs work on one consistent view of the state.
func (d *DB) Read(ctx context.Context, work func(Tx) error) error {
	return d.db.InTx(ctx, &sql.TxOptions{ReadOnly: true}, func(tx *sql.Tx) error { return work(Tx{tx}) })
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
