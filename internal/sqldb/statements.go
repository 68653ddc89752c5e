package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// ExecAll runs statements in turn, and stops at the first that fails.
func ExecAll(ctx context.Context, q Querier, statements ...string) error {
	for _, statement := range statements {
		if _, err := q.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// argsAtOnce is well under every database's limit, where binding is still cheap.
const argsAtOnce = 1000

// Insert adds rows in as few statements as is safe. The table's name must be quoted already.
func (d Dialect) Insert(ctx context.Context, q Querier, table string, columns []string, rows [][]any) error {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = d.Quote(column)
	}
	for chunk := range slices.Chunk(rows, argsAtOnce/max(len(columns), 1)+1) {
		args, tuples := Args{Dialect: d}, make([]string, len(chunk))
		for i, row := range chunk {
			marks := make([]string, len(row))
			for j, value := range row {
				marks[j] = args.Add(value)
			}
			tuples[i] = "(" + strings.Join(marks, ",") + ")"
		}
		statement := fmt.Sprintf("INSERT INTO %s (%s) VALUES %s", table, strings.Join(names, ","), strings.Join(tuples, ","))
		if _, err := q.ExecContext(ctx, statement, args.Values...); err != nil {
			return err
		}
	}
	return nil
}

// InRangeOf is Among with the ids' range added, by which a database that has no index on the column can still skip most rows.
func (d Dialect) InRangeOf(column string, ids []int64) string {
	first, last := slices.Min(ids), slices.Max(ids)
	between := fmt.Sprintf("%s BETWEEN %d AND %d", column, first, last)
	for i, id := range ids {
		if id != first+int64(i) {
			return between + " AND " + d.Among(column, ids)
		}
	}
	return between
}

// AsText reads a column of a type that each driver returns in its own way, such as a UUID.
func (d Dialect) AsText(column string) string {
	if d == MySQL {
		return "CAST(" + column + " AS CHAR)"
	}
	return "CAST(" + column + " AS VARCHAR)"
}

// InSnapshot runs work that only reads, on one consistent view of the database.
func (db *DB) InSnapshot(ctx context.Context, work func(*sql.Tx) error) error {
	var options *sql.TxOptions
	switch db.Dialect {
	case Postgres, MySQL:
		options = &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}
	case SQLite:
		options = &sql.TxOptions{ReadOnly: true}
	case DuckDB: // its driver takes no options
	}
	return db.InTx(ctx, options, work)
}

// Instant scans a time, and refuses one that cannot be right. SQLite's are text in the writer's own zone, so compare them only once parsed.
type Instant struct{ Into *time.Time }

// Scan implements sql.Scanner.
func (i Instant) Scan(value any) error {
	t, isTime := value.(time.Time)
	if !isTime {
		var text sql.NullString
		err := text.Scan(value)
		if err == nil {
			t, err = retention.ParseTime(text.String)
		}
		if err != nil {
			return fmt.Errorf("unreadable time: %w", err)
		}
	}
	if t.Year() < 1971 || t.Year() > 9999 { // zero dates and infinities
		return fmt.Errorf("unreadable time: %s cannot be right", t)
	}
	*i.Into = t.UTC()
	return nil
}
