// Package sqlrows deletes rows from a table that an application is using, on PostgreSQL, MySQL or SQLite.
//
// A kind of store knows which rows are due. This package has the rest:
//
//   - A DB is a connection on which no statement waits long for a lock.
//   - A Table is read in Ranges of its key, and rows leave it by their IDs, one short transaction at a time.
//   - Replicas hold the next transaction back while one of them lags.
//   - A Row is a whole row as text, for an archive and the way back.
//   - A Reclaimer gives the space back afterwards.
//
// A Table has one integer for a key, and its kind knows its columns. For tables of which nothing is known beforehand:
//
//   - The Catalog describes each as a Relation, which is read in Spans of any key, as exact Values.
//   - A Graph follows foreign keys, and finds the Family that must go with a row.
//   - A Tx deletes such rows, clears their columns, and puts Saved ones back.
//
// Names of tables and columns are always quoted. A condition is SQL, so a user's text gets into one only through Enclose.
package sqlrows

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// DB is a server's database, or a SQLite file. A statement that waits too long for a lock fails with a Transient error.
type DB struct {
	*sqldb.DB
	// address is unset for a file.
	address     config.URL
	lockTimeout time.Duration
	// checkUnchanged is set for a file that is read without locks, and fails once the file has changed.
	checkUnchanged func() error

	// columns has those of each table that was asked about.
	columns     map[string][]string
	columnsLock sync.Mutex
}

// OpenServer connects to PostgreSQL or MySQL.
func OpenServer(ctx context.Context, address config.URL, lockTimeout time.Duration) (*DB, error) {
	return openServer(ctx, address, lockTimeout, 0)
}

// openServer gives each statement some extra time, on top of that for its locks.
func openServer(ctx context.Context, address config.URL, lockTimeout, extra time.Duration) (*DB, error) {
	session, err := withLockTimeout(address, lockTimeout)
	if err != nil {
		return nil, err
	}
	db, err := sqldb.OpenSlowServer(ctx, session, lockTimeout+extra)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(SpansAtOnce + 1) // and one that finds the next span
	return &DB{DB: db, address: address, lockTimeout: lockTimeout, columns: map[string][]string{}}, nil
}

// withLockTimeout sets MySQL's timeouts for the whole session. PostgreSQL's is set in each transaction.
func withLockTimeout(address config.URL, timeout time.Duration) (config.URL, error) {
	dialect, err := sqldb.DialectOf(address)
	if dialect != sqldb.MySQL {
		return address, err
	}
	joiner := "?"
	if strings.Contains(address.Reveal(), "?") {
		joiner = "&"
	}
	return config.ParseURL(fmt.Sprintf("%s%sinnodb_lock_wait_timeout=%d&lock_wait_timeout=%[3]d", address.Reveal(), joiner, wholeSeconds(timeout)))
}

func wholeSeconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }

// Transact commits all of work or none.
func (d *DB) Transact(ctx context.Context, work func(sqldb.Querier) error) error {
	if d.Dialect != sqldb.Postgres {
		return contended(d.InTx(ctx, nil, func(tx *sql.Tx) error { return work(tx) }))
	}
	// Whatever the database's default, a check before the commit must see what others committed after the transaction began.
	options := &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	return contended(d.InTx(ctx, options, func(tx *sql.Tx) error {
		// Behind PgBouncer, a setting for the whole session would pass to the application's own connections.
		if _, err := tx.ExecContext(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d", d.lockTimeout.Milliseconds())); err != nil {
			return err
		}
		return work(tx)
	}))
}

// Write runs one statement in a transaction of its own.
func (d *DB) Write(ctx context.Context, statement string, args ...any) error {
	return d.Transact(ctx, func(tx sqldb.Querier) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

// Read runs queries that change nothing.
func (d *DB) Read(ctx context.Context, work func(sqldb.Querier) error) error {
	if d.Dialect == sqldb.Postgres {
		return d.Transact(ctx, work)
	}
	err := contended(work(d.DB))
	if d.checkUnchanged != nil {
		return cmp.Or(d.checkUnchanged(), err)
	}
	return err
}

// Each is sqldb.Each inside Read.
func (d *DB) Each(ctx context.Context, visit func(*sql.Rows) error, query string, args ...any) error {
	return d.Read(ctx, func(q sqldb.Querier) error { return sqldb.Each(ctx, q, visit, query, args...) })
}

// All is sqldb.All inside Read.
func All[T any](ctx context.Context, d *DB, fields func(*T) []any, query string, args ...any) (all []T, err error) {
	err = d.Read(ctx, func(q sqldb.Querier) error {
		all, err = sqldb.All(ctx, q, fields, query, args...)
		return err
	})
	return all, err
}

// Column is sqldb.Column inside Read.
func Column[T any](ctx context.Context, d *DB, query string, args ...any) ([]T, error) {
	return All(ctx, d, func(value *T) []any { return []any{value} }, query, args...)
}

// Columns lists a table's columns, and is nil if there is no such table. The first answer stands until the DB is closed.
// It asks the table and not the catalog, where a table that we may not read would look the same as none.
func (d *DB) Columns(ctx context.Context, table string) ([]string, error) {
	d.columnsLock.Lock()
	defer d.columnsLock.Unlock()
	columns, known := d.columns[table]
	if known {
		return columns, nil
	}
	err := d.Read(ctx, func(q sqldb.Querier) error {
		types, err := sqldb.ColumnTypes(ctx, q, d.Dialect.Quote(table))
		if err == nil {
			columns = storekit.Map(types, (*sql.ColumnType).Name)
		}
		return err
	})
	if err != nil && !isNoSuchTable(err) {
		return nil, fmt.Errorf("read %s: %w", table, err)
	}
	d.columns[table] = columns
	return columns, nil
}

// Has reports whether there is such a table. A nil DB, which stands for a file that is not there, has none.
func (d *DB) Has(ctx context.Context, table string) (bool, error) {
	if d == nil {
		return false, nil
	}
	columns, err := d.Columns(ctx, table)
	return columns != nil, err
}

func isNoSuchTable(err error) bool {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pg.Code == "42P01"
	}
	if my, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return my.Number == 1146
	}
	return strings.Contains(err.Error(), "no such table: ")
}

func contended(err error) error {
	if lite, ok := errors.AsType[*sqlite.Error](err); ok && lite.Code()&0xff == sqlite3.SQLITE_BUSY {
		return retention.Transient(err)
	}
	return sqldb.Contended(err)
}

// MaxValues keeps a List within the placeholders that every engine takes.
const MaxValues = 500

// List returns "(?, ?)" for some texts, and the arguments that go with it. It must be the statement's only one.
func (d *DB) List(texts ...string) (string, []any) {
	args := sqldb.Args{Dialect: d.Dialect}
	marks := make([]string, len(texts))
	for i, text := range texts {
		marks[i] = args.Add(text)
	}
	return "(" + strings.Join(marks, ", ") + ")", args.Values
}

// Identity tells a server's database from any other. PostgreSQL's is the same on its standbys.
func (d *DB) Identity(ctx context.Context) (identity string, err error) {
	if d.Dialect == sqldb.Postgres {
		err = d.QueryRowContext(ctx, `SELECT concat_ws('/', 'postgres', system_identifier, oid)
			FROM pg_control_system(), pg_database WHERE datname = current_database()`).Scan(&identity)
		return identity, err
	}
	err = d.QueryRowContext(ctx, "SELECT CONCAT_WS('/', 'mysql', @@server_uuid, DATABASE())").Scan(&identity)
	const unknownVariable = 1193
	if my, ok := errors.AsType[*mysql.MySQLError](err); ok && my.Number == unknownVariable { // MariaDB
		err = d.QueryRowContext(ctx, "SELECT CONCAT_WS('/', 'mysql', @@hostname, @@port, DATABASE())").Scan(&identity)
	}
	return identity, err
}
