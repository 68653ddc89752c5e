package dagster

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
)

// database is a server's database, or one file of a SQLite instance. No statement waits long for a lock.
type database struct {
	*sqldb.DB
	// file is empty on a server.
	file        string
	lockTimeout time.Duration
	// tables has the columns of those that were asked about, under tablesLock.
	tables     map[string][]string
	tablesLock sync.Mutex
	// stillSound is set for a file that is read without locks, and fails once the file has changed.
	stillSound func() error
}

func openServer(ctx context.Context, address config.URL, lockTimeout time.Duration) (*database, error) {
	return openSlowServer(ctx, address, lockTimeout, 0)
}

// openSlowServer gives each statement more time, on top of that for its locks.
func openSlowServer(ctx context.Context, address config.URL, lockTimeout, more time.Duration) (*database, error) {
	if dialect, _ := sqldb.DialectOf(address); dialect == sqldb.MySQL {
		joiner := "?"
		if strings.Contains(address.Reveal(), "?") {
			joiner = "&"
		}
		seconds := wholeSeconds(lockTimeout)
		var err error
		address, err = config.ParseURL(fmt.Sprintf("%s%sinnodb_lock_wait_timeout=%d&lock_wait_timeout=%[3]d", address.Reveal(), joiner, seconds))
		if err != nil {
			return nil, err
		}
	}
	db, err := sqldb.OpenSlowServer(ctx, address, lockTimeout+more)
	if err != nil {
		return nil, err
	}
	return &database{DB: db, lockTimeout: lockTimeout, tables: map[string][]string{}}, nil
}

func wholeSeconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }

// transact commits all of work or none.
func (d *database) transact(ctx context.Context, work func(sqldb.Querier) error) error {
	// Whatever the database's default, a delete's guard must see what others committed after the delete began.
	var options *sql.TxOptions
	if d.Dialect == sqldb.Postgres {
		options = &sql.TxOptions{Isolation: sql.LevelReadCommitted}
	}
	return contended(d.InTx(ctx, options, func(tx *sql.Tx) error {
		// Not a session setting: behind PgBouncer that would pass to Dagster's own connections.
		if d.Dialect == sqldb.Postgres {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d", d.lockTimeout.Milliseconds())); err != nil {
				return err
			}
		}
		return work(tx)
	}))
}

func (d *database) exec(ctx context.Context, statement string, args ...any) error {
	return d.transact(ctx, func(tx sqldb.Querier) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

// read runs queries that change nothing.
func (d *database) read(ctx context.Context, work func(sqldb.Querier) error) error {
	if d.Dialect == sqldb.Postgres {
		return d.transact(ctx, work)
	}
	err := contended(work(d.DB))
	if d.stillSound != nil {
		return cmp.Or(d.stillSound(), err)
	}
	return err
}

func query[T any](ctx context.Context, d *database, fields func(*T) []any, text string, args ...any) (all []T, err error) {
	err = d.read(ctx, func(q sqldb.Querier) error {
		all, err = sqldb.All(ctx, q, fields, text, args...)
		return err
	})
	return all, err
}

func column[T any](ctx context.Context, d *database, text string, args ...any) ([]T, error) {
	return query(ctx, d, func(value *T) []any { return []any{value} }, text, args...)
}

func (d *database) each(ctx context.Context, visit func(*sql.Rows) error, text string, args ...any) error {
	return d.read(ctx, func(q sqldb.Querier) error { return sqldb.Each(ctx, q, visit, text, args...) })
}

// columns returns nil for a table that this version of Dagster lacks. It asks the table
// and not the catalog, where one that we may not read would look the same as none.
func (d *database) columns(ctx context.Context, table string) ([]string, error) {
	d.tablesLock.Lock()
	defer d.tablesLock.Unlock()
	columns, known := d.tables[table]
	if known {
		return columns, nil
	}
	err := d.read(ctx, func(q sqldb.Querier) error {
		rows, err := q.QueryContext(ctx, "SELECT * FROM "+table+" LIMIT 0")
		if err != nil {
			return err
		}
		defer rows.Close()
		if columns, err = rows.Columns(); err != nil {
			return err
		}
		rows.Next() // PostgreSQL reports a missing grant only now
		return rows.Err()
	})
	if err != nil && !noSuchTable(err) {
		return nil, fmt.Errorf("read %s: %w", table, err)
	}
	d.tables[table] = columns
	return columns, nil
}

// has is false for a nil database, which is a file that the instance lacks.
func (d *database) has(ctx context.Context, table string) (bool, error) {
	if d == nil {
		return false, nil
	}
	columns, err := d.columns(ctx, table)
	return columns != nil, err
}

func noSuchTable(err error) bool {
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

// maxValues keeps a list of placeholders within what every engine takes.
const maxValues = 500

// list returns "(?, ?)" for some texts, and the arguments that go with it.
func (d *database) list(texts []string) (string, []any) {
	args := sqldb.Args{Dialect: d.Dialect}
	marks := make([]string, len(texts))
	for i, text := range texts {
		marks[i] = args.Add(text)
	}
	return "(" + strings.Join(marks, ", ") + ")", args.Values
}
