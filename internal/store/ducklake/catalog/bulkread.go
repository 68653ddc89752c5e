package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// A run reads a row for each snapshot and each file. Through database/sql, PostgreSQL spells each value as text, and
// the driver parses and boxes it. Its binary form takes a third of the time, but needs the driver's own connection.

// readInTurn runs work outside any transaction, so that each statement is a short one of its own.
func (c *Catalog) readInTurn(ctx context.Context, work func(Tx) error) error {
	if c.Address.Dialect != sqldb.Postgres {
		return work(Tx{Catalog: c, q: c.db})
	}
	conn, err := c.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(Tx{Catalog: c, q: conn, postgres: conn})
}

// readOnPostgres is Read, with the transaction's connection at hand.
func (c *Catalog) readOnPostgres(ctx context.Context, work func(Tx) error) error {
	return c.readInTurn(ctx, func(t Tx) error {
		tx, err := t.postgres.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
		if err != nil {
			return err
		}
		t.q = tx
		if err := work(t); err != nil {
			_ = tx.Rollback() // work's error is the one that explains it
			return err
		}
		return tx.Commit()
	})
}

// eachRow reads each row of a query into fields, and calls visit, which must not use the transaction.
// The first field is the row's id. An unreadable row is named by it, through the format in name.
func (t Tx) eachRow(ctx context.Context, query, name string, fields []any, visit func() error) error {
	take := func(scanErr error) error {
		if scanErr == nil {
			return visit()
		}
		id, _ := fields[0].(*int64)
		return fmt.Errorf("%s: %w", fmt.Sprintf(name, *id), cmp.Or(errors.Unwrap(scanErr), scanErr))
	}
	if t.postgres == nil {
		return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error { return take(rows.Scan(fields...)) }, query)
	}
	return t.postgres.Raw(func(driverConn any) error {
		wrapper, isPgx := driverConn.(*stdlib.Conn)
		if !isPgx {
			return errors.New("the connection to PostgreSQL is not the driver's own")
		}
		conn := wrapper.Conn()
		rows := pgx.RowsFromResultReader(conn.TypeMap(), conn.PgConn().ExecParams(ctx, query, nil, nil, nil, []int16{pgx.BinaryFormatCode}))
		defer rows.Close()
		for rows.Next() {
			if err := take(rows.Scan(fields...)); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

// instant is a sqldb.Instant that also takes PostgreSQL's binary form.
type instant struct{ sqldb.Instant }

func timeField(into *time.Time) instant { return instant{sqldb.Instant{Into: into}} }

// ScanTimestamptz implements pgtype.TimestamptzScanner.
func (i instant) ScanTimestamptz(value pgtype.Timestamptz) error {
	plain, err := value.Value()
	if err != nil {
		return err
	}
	return i.Scan(plain)
}
