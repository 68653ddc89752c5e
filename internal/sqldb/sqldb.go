// Package sqldb opens SQL databases, and covers the few ways in which their dialects differ.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keeptil/keeptil/internal/stall"
)

// Dialect is a SQL engine.
type Dialect string

// The dialects.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	SQLite   Dialect = "sqlite"
	DuckDB   Dialect = "duckdb"
)

// Quote makes an identifier of any text.
func (d Dialect) Quote(name string) string {
	mark := `"`
	if d == MySQL {
		mark = "`"
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

// Args collects a statement's arguments, and gives each its placeholder.
type Args struct {
	Dialect Dialect
	Values  []any
}

// Add must be called in the order in which the placeholders appear.
func (a *Args) Add(value any) string {
	a.Values = append(a.Values, value)
	if a.Dialect == Postgres {
		return "$" + strconv.Itoa(len(a.Values))
	}
	return "?"
}

// IDList writes numbers for an IN (...). It must not be given none.
func IDList(ids []int64) string {
	var text []byte
	for i, id := range ids {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, id, 10)
	}
	return string(text)
}

// Among is the condition that a column holds one of the ids, of which there is at least one.
func (d Dialect) Among(column string, ids []int64) string {
	// One constant is much less to parse than thousands.
	switch d {
	case Postgres:
		return column + " = ANY('{" + IDList(ids) + "}'::bigint[])"
	case DuckDB:
		return column + " IN (SELECT unnest('[" + IDList(ids) + "]'::BIGINT[]))"
	default:
		return column + " IN (" + IDList(ids) + ")"
	}
}

// DB is an open database.
type DB struct {
	*sql.DB
	Dialect Dialect
	// release is set where others share the handle.
	release func() error
}

// Close can be called again.
func (db *DB) Close() error {
	if db.release != nil {
		return db.release()
	}
	return db.DB.Close()
}

// Querier is a database, a connection or a transaction.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Each calls visit on every row. A result that is cut short is an error.
func Each(ctx context.Context, q Querier, visit func(*sql.Rows) error, query string, args ...any) error {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// All returns every row, each read through the pointers that fields gives.
func All[T any](ctx context.Context, q Querier, fields func(*T) []any, query string, args ...any) ([]T, error) {
	var all []T
	err := Each(ctx, q, func(rows *sql.Rows) error {
		var row T
		err := rows.Scan(fields(&row)...)
		all = append(all, row)
		return err
	}, query, args...)
	return all, err
}

// Column returns the values of a query with one column.
func Column[T any](ctx context.Context, q Querier, query string, args ...any) ([]T, error) {
	return All(ctx, q, func(value *T) []any { return []any{value} }, query, args...)
}

// InTx commits what work did, or rolls it back if work fails.
func (db *DB) InTx(ctx context.Context, options *sql.TxOptions, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback() // work's error is the one that explains it
		return err
	}
	err = tx.Commit()
	_, postgresRefused := errors.AsType[*pgconn.PgError](err)
	_, mysqlRefused := errors.AsType[*mysql.MySQLError](err)
	// The drivers' errors for a lost connection do not keep its cause.
	if err != nil && (db.Dialect == Postgres && !postgresRefused || db.Dialect == MySQL && !mysqlRefused) {
		return stall.MarkUnanswered(err)
	}
	return err
}

// Now reads the server's clock. It is zero for a database that is only a file.
func (db *DB) Now(ctx context.Context) (now time.Time, err error) {
	switch db.Dialect {
	case Postgres:
		var micros int64 // the driver cannot read a time in every DateStyle
		err = db.QueryRowContext(ctx, "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint").Scan(&micros)
		now = time.UnixMicro(micros)
	case MySQL:
		err = db.QueryRowContext(ctx, "SELECT UTC_TIMESTAMP(6)").Scan(&now)
	case SQLite, DuckDB:
	}
	return now.UTC(), err
}

// Connect proves that a new handle works, and closes it if not. where names it in the error.
func Connect(ctx context.Context, db *sql.DB, dialect Dialect, where string) (*DB, error) {
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", where, err), db.Close())
	}
	return &DB{DB: db, Dialect: dialect}, nil
}
