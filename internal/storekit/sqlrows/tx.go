package sqlrows

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Tx reads and changes the rows of any Relation.
type Tx struct {
	sqldb.Querier
	Dialect sqldb.Dialect
	// locks is set where the rows that are read must be locked, or they could change before they are deleted.
	locks bool
}

// postgresSettings make a value's text the same whatever the role's defaults are. With row_security off,
// a query from which a policy would hide rows fails instead, so that finding none proves something.
const postgresSettings = `SET LOCAL lock_timeout = %d; SET LOCAL row_security = off; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres;
	SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3; SET LOCAL jit = off`

func (d *DB) inTx(ctx context.Context, options *sql.TxOptions, locks bool, work func(Tx) error) error {
	return contended(d.InTx(ctx, options, func(tx *sql.Tx) error {
		if d.Dialect == sqldb.Postgres {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf(postgresSettings, d.lockTimeout.Milliseconds())); err != nil {
				return err
			}
		}
		return work(Tx{Querier: tx, Dialect: d.Dialect, locks: locks})
	}))
}

// View runs work that only reads.
func (d *DB) View(ctx context.Context, work func(Tx) error) error {
	if d.Dialect == sqldb.SQLite {
		return d.Read(ctx, func(q sqldb.Querier) error { return work(Tx{Querier: q, Dialect: d.Dialect}) })
	}
	return d.inTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}, false, work)
}

// Change runs work that reads rows, decides, and then writes. It commits only if the rows that it writes are still as it
// read them, and no new row has come to refer to one that it deletes. Otherwise its error is Transient.
//
// SQLite has one writer at a time. On MySQL the rows are locked as they are read, and a new child waits for its parent's lock.
// On PostgreSQL such a lock would take the right to UPDATE. There, REPEATABLE READ refuses to write a row that has changed,
// and refuses a cascade that reaches a row which the transaction cannot see.
func (d *DB) Change(ctx context.Context, work func(Tx) error) error {
	switch d.Dialect {
	case sqldb.MySQL:
		return d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, true, work)
	case sqldb.Postgres:
		err := d.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead}, false, work)
		const foreignKeyViolation = "23503"
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == foreignKeyViolation {
			return retention.Transient(err)
		}
		return err
	default:
		return d.inTx(ctx, nil, false, work)
	}
}

// affect runs a statement, and counts the rows that it changed.
func (tx Tx) affect(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// withoutForeignKeyChecks is for rows that refer to each other, which MySQL would check one by one, so that no order suits a cycle.
// The caller has checked the foreign keys itself. SQLite checks none on our connections.
func (tx Tx) withoutForeignKeyChecks(ctx context.Context, work func() error) error {
	if tx.Dialect != sqldb.MySQL {
		return work()
	}
	if err := sqldb.ExecAll(ctx, tx, "SET foreign_key_checks = 0"); err != nil {
		return err
	}
	err := work()
	return errors.Join(err, sqldb.ExecAll(context.WithoutCancel(ctx), tx, "SET foreign_key_checks = 1"))
}
