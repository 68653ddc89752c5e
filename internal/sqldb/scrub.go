package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
)

// A database keeps the bytes of a deleted row until something overwrites them. To scrub it is to write it again without them.
// A scrub that other sessions are in the way of gives an error for which retry.IsBusy is true.

// scrubLockSeconds bounds the wait for a lock, since other sessions queue up behind one that waits.
const scrubLockSeconds = 1

// whileInUse outlasts the short transactions of a busy writer.
var whileInUse = retry.Policy{While: retry.IsBusy, First: 50 * time.Millisecond, Longest: 250 * time.Millisecond, Within: 3 * time.Second}

// withLockWait runs work on one connection whose wait for locks is short. set changes that setting, and reset changes it back.
func (db *DB) withLockWait(ctx context.Context, set, reset string, work func(*sql.Conn) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := ExecAll(ctx, conn, set); err != nil {
		return err
	}
	err = retry.Do(ctx, whileInUse, func() error { return asBusy(work(conn)) })
	return errors.Join(err, ExecAll(context.WithoutCancel(ctx), conn, reset))
}

func asBusy(err error) error {
	lite, isSQLite := errors.AsType[*sqlite.Error](err)
	if isSQLite && lite.Code()&0xff == sqlite3.SQLITE_BUSY || retention.IsTransient(Contended(err)) {
		return retry.Busy(err)
	}
	return err
}

// ScrubSQLite rewrites the file, and empties its write-ahead log. SQLite does both under its own locks, and safely against a crash.
func (db *DB) ScrubSQLite(ctx context.Context) error {
	var wait int
	if err := db.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&wait); err != nil {
		return err
	}
	const pragma = "PRAGMA busy_timeout = %d"
	vacuumed := false
	return db.withLockWait(ctx, fmt.Sprintf(pragma, scrubLockSeconds*1000), fmt.Sprintf(pragma, wait), func(conn *sql.Conn) error {
		if !vacuumed {
			if err := ExecAll(ctx, conn, "VACUUM"); err != nil {
				return err
			}
			vacuumed = true
		}
		var blocked bool
		var frames, moved int
		err := conn.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&blocked, &frames, &moved)
		if err == nil && blocked {
			return retry.Busy(errors.New("an open transaction still reads the write-ahead log"))
		}
		return err
	})
}

// The reasons for which ScrubTable leaves a table.
var (
	ErrNotAllowed = errors.New("this role may not rewrite it")
	ErrTooLarge   = errors.New("it is too large to lock for a rewrite")
)

// maxLockedBytes is what PostgreSQL rewrites in a few seconds, for which all other users of the table wait.
const maxLockedBytes = 256 << 20

// ScrubTable rewrites a table of PostgreSQL or MySQL, whose name must be quoted already.
func (db *DB) ScrubTable(ctx context.Context, table string) error {
	if db.Dialect == MySQL {
		return db.withLockWait(ctx, fmt.Sprint("SET SESSION lock_wait_timeout = ", scrubLockSeconds), "SET SESSION lock_wait_timeout = DEFAULT",
			func(conn *sql.Conn) error { return optimize(ctx, conn, table) })
	}
	return db.vacuum(ctx, table)
}

// vacuum prefers VACUUM FULL. A plain VACUUM frees a row's room for later use, and can leave its bytes there.
func (db *DB) vacuum(ctx context.Context, table string) error {
	// For a role that may not vacuum the table, PostgreSQL skips it and reports success.
	var allowed bool
	var size, file int64
	var nextTransaction string
	err := db.QueryRowContext(ctx, `SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE')
		OR CASE WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(c.oid, 'MAINTAIN') ELSE false END,
		pg_total_relation_size(c.oid), relfilenode::bigint, (txid_snapshot_xmax(txid_current_snapshot()) % 4294967296)::text
		FROM pg_class c, pg_database WHERE c.oid = to_regclass($1::text) AND datname = current_database()`, table).Scan(&allowed, &size, &file, &nextTransaction)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil
	case err != nil:
		return err
	case !allowed:
		return ErrNotAllowed
	case size > maxLockedBytes:
		if err := ExecAll(ctx, db, "VACUUM (ANALYZE, SKIP_LOCKED) "+table); err != nil {
			return err
		}
		return ErrTooLarge
	}
	// With SKIP_LOCKED no writer queues up behind us. The table is then skipped in silence, and keeps its file.
	return retry.Do(ctx, whileInUse, func() error {
		if err := ExecAll(ctx, db, "VACUUM (FULL, ANALYZE, SKIP_LOCKED) "+table); err != nil {
			return err
		}
		// A rewrite copies the deleted rows that an older transaction can still see, and relfrozenxid is then that transaction's.
		var complete bool
		err := db.QueryRowContext(ctx, `SELECT relfilenode::bigint <> $2 AND age(relfrozenxid) <= age($3::text::xid)
			FROM pg_class WHERE oid = $1::text::regclass`, table, file, nextTransaction).Scan(&complete)
		if err == nil && !complete {
			return retry.Busy(fmt.Errorf("%s is in use, or an older transaction can still read its deleted rows", table))
		}
		return err
	})
}

// mysqlTableDenied is ER_TABLEACCESS_DENIED_ERROR.
const mysqlTableDenied = 1142

// optimize reads the result's rows, where MySQL puts most failures.
func optimize(ctx context.Context, q Querier, table string) error {
	err := Each(ctx, q, func(rows *sql.Rows) error {
		var name, operation, level, text string
		if err := rows.Scan(&name, &operation, &level, &text); err != nil {
			return err
		}
		failure := fmt.Errorf("OPTIMIZE TABLE %s: %s", table, text)
		switch {
		case !strings.EqualFold(level, "error"):
			return nil
		case strings.Contains(text, "Lock wait timeout"):
			return retry.Busy(failure)
		}
		return failure
	}, "OPTIMIZE TABLE "+table)
	denied, isMySQL := errors.AsType[*mysql.MySQLError](err)
	if isMySQL && denied.Number == mysqlTableDenied {
		return ErrNotAllowed
	}
	return err
}
