package sqlrows

import (
	"cmp"
	"context"
	byteorder "encoding/binary"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// Binary is a value as PostgreSQL sends it in its binary format, where a text is just its bytes. NULL is nil.
type Binary []byte

// Int reads a bigint or an integer.
func (b Binary) Int() int64 {
	if len(b) == 4 {
		return int64(int32(byteorder.BigEndian.Uint32(b)))
	}
	return int64(byteorder.BigEndian.Uint64(b))
}

// Time reads a timestamp, with or without a zone, as UTC. NULL is the zero time, and an infinity is far beyond the calendar.
func (b Binary) Time() time.Time {
	if b == nil {
		return time.Time{}
	}
	const year2000 = 946_684_800 // PostgreSQL counts microseconds from then
	micros := b.Int()
	return time.Unix(year2000+micros/1e6, micros%1e6*1e3).UTC()
}

// EachBinary is Each for many short rows from PostgreSQL, on which database/sql would spend longer than the server does.
// It takes one round trip. The arguments are texts, and the values last only until visit returns.
func (d *DB) EachBinary(ctx context.Context, visit func([]Binary), query string, args ...any) error {
	conn, err := d.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	texts := make([][]byte, len(args))
	for i, arg := range args {
		texts[i] = fmt.Append([]byte{}, arg)
	}
	// The statements of a batch are one transaction, so the setting ends with it.
	var batch pgconn.Batch
	batch.ExecParams(fmt.Sprintf("SELECT FROM set_config('lock_timeout', '%d', true)", d.lockTimeout.Milliseconds()), nil, nil, nil, nil)
	batch.ExecParams(query, texts, nil, nil, []int16{pgx.BinaryFormatCode})
	return contended(conn.Raw(func(driver any) (err error) {
		results := driver.(*stdlib.Conn).Conn().PgConn().ExecBatch(ctx, &batch)
		var values []Binary
		for err == nil && results.NextResult() {
			rows := results.ResultReader()
			for rows.NextRow() && len(rows.Values()) > 0 { // the setting's row has no value
				values = values[:0]
				for _, value := range rows.Values() {
					values = append(values, value)
				}
				visit(values)
			}
			_, err = rows.Close()
		}
		return cmp.Or(err, results.Close())
	}))
}
