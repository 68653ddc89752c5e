package sqlrows

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Row is a whole row, by column, with nil for NULL. Every value is text, since JSON that is parsed does not come back the same.
type Row map[string]*retention.Bytes

// Text is empty for NULL.
func (r Row) Text(column string) string {
	if r[column] == nil {
		return ""
	}
	return string(*r[column])
}

// Number reads a column of integers.
func (r Row) Number(column string) (int64, error) { return strconv.ParseInt(r.Text(column), 10, 64) }

// ScanRow reads the current row of a result.
func ScanRow(rows *sql.Rows) (Row, error) {
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]sql.NullString, len(columns))
	fields := make([]any, len(columns))
	for i := range values {
		fields[i] = &values[i]
	}
	if err := rows.Scan(fields...); err != nil {
		return nil, err
	}
	row := Row{}
	for i, name := range columns {
		row[name] = nil
		if values[i].Valid {
			row[name] = new(retention.Bytes(values[i].String))
		}
	}
	return row, nil
}

// EachRow visits, in key order, the rows in which a column holds one of the ids, and gives each with that id. It reads
// whatever columns the table has, and those for which isTime is true as the server writes them. A missing table has no rows.
func (t Table) EachRow(ctx context.Context, column string, ids IDs, isTime func(column string) bool, visit func(id int64, row Row) error) error {
	return t.EachRowWhere(ctx, t.Dialect.Among(t.Dialect.Quote(column), ids), nil, isTime, func(row Row) error {
		id, err := row.Number(column)
		if err != nil {
			return err
		}
		return visit(id, row)
	})
}

// EachRowWhere is EachRow for the rows that meet a condition.
func (t Table) EachRowWhere(ctx context.Context, condition string, args []any, isTime func(column string) bool, visit func(Row) error) error {
	names, err := t.Columns(ctx, t.Name)
	if names == nil {
		return err
	}
	var selected []string
	for _, name := range names {
		quoted := t.Dialect.Quote(name)
		switch {
		case !isTime(name):
			selected = append(selected, quoted)
		case t.Dialect == sqldb.Postgres:
			selected = append(selected, "to_char("+quoted+", 'YYYY-MM-DD HH24:MI:SS.US') AS "+quoted)
		default:
			selected = append(selected, "CAST("+quoted+" AS CHAR) AS "+quoted)
		}
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s", strings.Join(selected, ", "), t.quotedName(), condition, t.quotedKey())
	return t.Each(ctx, func(rows *sql.Rows) error {
		row, err := ScanRow(rows)
		if err != nil {
			return err
		}
		return visit(row)
	}, query, args...)
}

// Restore inserts a row under its own id, and reports false if another row has that id.
func (t Table) Restore(ctx context.Context, tx sqldb.Querier, row Row) (written bool, err error) {
	id, err := row.Number(t.Key)
	if err != nil {
		return false, err
	}
	taken, err := t.Remaining(ctx, tx, IDs{id})
	if err != nil || len(taken) > 0 {
		return false, err
	}
	err = t.Insert(ctx, tx, row)
	if err == nil && t.Dialect == sqldb.Postgres {
		// In a database from an older backup the sequence is behind, and would hand the application this id again.
		_, err = tx.ExecContext(ctx, `SELECT setval(s, $3::bigint) FROM CAST(pg_get_serial_sequence($1, $2) AS regclass) s
			WHERE $3::bigint > COALESCE(pg_sequence_last_value(s), 0)`, t.quotedName(), t.Key, row.Text(t.Key))
	}
	return err == nil, err
}

// Insert adds a row. It leaves the NULLs out, so a column that has a default gets that instead.
func (t Table) Insert(ctx context.Context, tx sqldb.Querier, row Row) error {
	columns := storekit.Filter(slices.Sorted(maps.Keys(row)), func(name string) bool { return row[name] != nil })
	values := storekit.Map(columns, func(name string) any { return row.Text(name) })
	return t.Dialect.Insert(ctx, tx, t.quotedName(), columns, [][]any{values})
}
