package state

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
)

var errDiffers = errors.New("the copy differs from the original")

// One INSERT carries at most about this much.
const (
	insertValues = 5000
	insertBytes  = 4 << 20
)

// table reads one table the same way from either database.
type table struct {
	name    string
	columns []*sql.ColumnType
}

// tableSum does not depend on the order of the rows.
type tableSum struct {
	rows int64
	hash [sha256.Size]byte
}

// copyTable replaces a PostgreSQL table's rows with those of the SQLite table of that name, and reads them back.
func copyTable(ctx context.Context, from, to Tx, name string) (int64, error) {
	t, err := describe(ctx, to, name)
	if err != nil {
		return 0, err
	}
	if err := to.exec(ctx, `DELETE FROM `+t.name); err != nil {
		return 0, err
	}
	args := sqldb.Args{Dialect: sqldb.Postgres}
	tuples := []string{}
	size := 0
	flush := func() error {
		if len(tuples) == 0 {
			return nil
		}
		defer func() {
			args.Values = nil
			tuples = nil
			size = 0
		}()
		return to.exec(ctx, `INSERT INTO `+t.name+` (`+t.list()+`) VALUES `+strings.Join(tuples, ","), args.Values...)
	}
	sent, err := t.each(ctx, from, func(row []any, bytes int) error {
		marks := make([]string, len(row))
		for i, value := range row {
			marks[i] = args.Add(value)
		}
		tuples = append(tuples, "("+strings.Join(marks, ",")+")")
		size = size + bytes
		if len(args.Values) < insertValues && size < insertBytes {
			return nil
		}
		return flush()
	})
	if err == nil {
		err = flush()
	}
	if err != nil {
		return 0, err
	}
	arrived, err := t.each(ctx, to, func([]any, int) error { return nil })
	if err == nil && arrived != sent {
		err = errDiffers
	}
	return sent.rows, err
}

func describe(ctx context.Context, in Tx, name string) (table, error) {
	t := table{name: sqldb.Postgres.Quote(name)}
	rows, err := in.q.QueryContext(ctx, `SELECT * FROM `+t.name+` LIMIT 0`)
	if err != nil {
		return t, err
	}
	defer rows.Close()
	t.columns, err = rows.ColumnTypes()
	return t, errors.Join(err, rows.Err())
}

func (t table) list() string {
	names := make([]string, len(t.columns))
	for i, column := range t.columns {
		names[i] = sqldb.Postgres.Quote(column.Name())
	}
	return strings.Join(names, ", ")
}

func (t table) each(ctx context.Context, in Tx, visit func(row []any, bytes int) error) (sum tableSum, err error) {
	err = sqldb.Each(ctx, in.q, func(rows *sql.Rows) error {
		row := make([]any, len(t.columns))
		for i, column := range t.columns {
			switch column.DatabaseTypeName() {
			case "BOOL":
				row[i] = new(sql.NullBool)
			case "BYTEA":
				row[i] = new(sql.Null[[]byte])
			case "TEXT":
				row[i] = new(sql.NullString)
			default:
				row[i] = new(sql.NullInt64)
			}
		}
		if err := rows.Scan(row...); err != nil {
			return err
		}
		for _, value := range row { // SQLite's driver gives nil for an empty blob
			if blob, ok := value.(*sql.Null[[]byte]); ok && blob.Valid && blob.V == nil {
				blob.V = []byte{}
			}
		}
		text, err := json.Marshal(row)
		if err != nil {
			return err
		}
		hash := sha256.Sum256(text)
		subtle.XORBytes(sum.hash[:], sum.hash[:], hash[:])
		sum.rows++
		return visit(row, len(text))
	}, `SELECT `+t.list()+` FROM `+t.name)
	return sum, err
}
