package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
)

// FileStatistics are those of one column in one data file.
type FileStatistics struct {
	File, Column int64
	// Span and Rows are the file's.
	Span
	Rows          int64
	Values, Nulls sql.NullInt64
	Min, Max      sql.NullString
}

// IsAllNull is false where that cannot be told. For some types, DuckDB counts neither values nor nulls.
func (s FileStatistics) IsAllNull() bool {
	return !s.Min.Valid && !s.Max.Valid && s.Values.Int64 == 0 && s.Nulls.Int64 >= s.Rows
}

func (c *Catalog) fileStatisticsTable() string {
	if c.has("file_column_stats") {
		return "file_column_stats"
	}
	return "file_column_statistics"
}

// EachFileStatistics visits those of some of a table's columns, in some files. With nil, it takes all files.
func (t Tx) EachFileStatistics(ctx context.Context, table int64, columns, files []int64, visit func(FileStatistics)) error {
	where := "column_id IN (" + sqldb.IDList(columns) + ")"
	if files != nil {
		where += " AND s.data_file_id IN (" + sqldb.IDList(append([]int64{-1}, files...)) + ")" // a list must not be empty
	}
	var s FileStatistics
	fields := []any{&s.File, &s.Column, &s.Begin, &s.End, &s.Rows, &s.Values, &s.Nulls, &s.Min, &s.Max}
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		visit(s)
		return nil
	}, fmt.Sprintf(`SELECT s.data_file_id, column_id, %s, record_count, value_count, null_count, min_value, max_value
		FROM %s s JOIN %s f ON f.data_file_id = s.data_file_id WHERE f.table_id = %d AND s.table_id = %[4]d AND record_count > 0 AND %s`,
		spanColumns, t.table(t.fileStatisticsTable()), t.table("data_file"), table, where))
}

// extent is the least and the greatest value that a column has in all that its table stores.
type extent struct {
	Column
	// recorded is what the table's statistics say.
	recorded struct{ min, max, extra sql.NullString }

	least, greatest      scalar.Value
	hasValues, isUnknown bool
	// older counts the files with statistics that are from before the column was added, and since those from while it was there.
	older, since int
}

func (e *extent) include(text sql.NullString) {
	if !text.Valid {
		return
	}
	value, ok := scalar.Parse(e.Type, text.String)
	switch {
	case !ok:
		e.isUnknown = true
	case value.IsNaN(): // the statistics have a flag for it
	case !e.hasValues:
		e.least, e.greatest, e.hasValues = value, value, true
	case scalar.Compare(value, e.least) < 0:
		e.least = value
	case scalar.Compare(value, e.greatest) > 0:
		e.greatest = value
	}
}

// isNarrower reports whether a recorded bound lies beyond all the values, and so is one that the table no longer has.
func (e *extent) isNarrower() bool {
	if !e.hasValues {
		return true
	}
	low, high, _ := scalar.Bounds(e.least.Text, e.greatest.Text)
	isBeyond := func(recorded sql.NullString, bound string, side int) bool {
		old, oldIsRead := scalar.Parse(e.Type, recorded.String)
		now, _ := scalar.Parse(e.Type, bound)
		return recorded.Valid && (!oldIsRead || scalar.Compare(old, now) == side)
	}
	return isBeyond(e.recorded.min, low, -1) || isBeyond(e.recorded.max, high, 1)
}

// tableExtents are those of the columns whose statistics have a value.
type tableExtents struct {
	columns map[int64]*extent
	// counted are the rows that the statistics count, which never fall, and stored those that files and inlined tables have.
	counted, stored, bytes int64
}

func (t Tx) readExtents(ctx context.Context, l Layout) (x tableExtents, err error) {
	x.columns = map[int64]*extent{}
	lives := l.Columns.Lives()
	var ids []int64
	err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var id int64
		e := &extent{}
		err := rows.Scan(&id, &e.recorded.min, &e.recorded.max, &e.recorded.extra)
		e.Column = lives[id]
		// A float's bounds are spelt for the precision that it had then.
		wasRetyped := slices.ContainsFunc(l.Columns, func(c Column) bool { return c.ID == id && c.Type != e.Type })
		e.isUnknown = e.recorded.extra.Valid || wasRetyped && scalar.ClassOf(e.Type) == scalar.Float
		if e.recorded.min.Valid || e.recorded.max.Valid || e.recorded.extra.Valid {
			x.columns[id], ids = e, append(ids, id)
		}
		return err
	}, fmt.Sprintf("SELECT column_id, min_value, max_value, %s FROM %s WHERE table_id = %d",
		t.columnOr("table_column_stats", "extra_stats", "NULL"), t.table("table_column_stats"), l.Table.ID))
	if err != nil {
		return x, err
	}
	query := fmt.Sprintf("SELECT coalesce(max(record_count), 0) FROM %s WHERE table_id = %d", t.table("table_stats"), l.Table.ID)
	if err := t.q.QueryRowContext(ctx, query).Scan(&x.counted); err != nil {
		return x, err
	}
	if err := t.includeFiles(ctx, l.Table.ID, ids, &x); err != nil {
		return x, err
	}
	for _, inlined := range l.Inlined {
		if err := t.includeInlined(ctx, inlined, &x); err != nil {
			return x, err
		}
	}
	for _, e := range x.columns {
		_, _, fit := scalar.Bounds(e.least.Text, e.greatest.Text)
		e.isUnknown = e.isUnknown || !fit
	}
	return x, nil
}

func (t Tx) includeFiles(ctx context.Context, table int64, columns []int64, x *tableExtents) error {
	var begins []int64
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var begin, count, size int64
		err := rows.Scan(&begin, &count, &size)
		begins = append(begins, begin)
		x.stored += count
		x.bytes += size
		return err
	}, fmt.Sprintf("SELECT begin_snapshot, record_count, coalesce(file_size_bytes, 0) FROM %s WHERE table_id = %d AND record_count > 0 ORDER BY 1", t.table("data_file"), table))
	if err != nil || len(columns) == 0 {
		return err
	}
	err = t.EachFileStatistics(ctx, table, columns, nil, func(s FileStatistics) {
		e := x.columns[s.Column]
		e.include(s.Min)
		e.include(s.Max)
		e.isUnknown = e.isUnknown || !s.IsAllNull() && (!s.Min.Valid || !s.Max.Valid)
		if s.Begin < e.Begin {
			e.older++
		} else if s.Begin < e.End {
			e.since++
		}
	})
	for _, e := range x.columns {
		older, _ := slices.BinarySearch(begins, e.Begin)
		untilDropped, _ := slices.BinarySearch(begins, e.End)
		if e.older < older {
			e.include(e.Default)
		}
		e.isUnknown = e.isUnknown || e.since < untilDropped-older
	}
	return err
}

func (t Tx) includeInlined(ctx context.Context, inlined InlinedTable, x *tableExtents) error {
	var read Columns
	for _, column := range inlined.Columns {
		if column.Parent == NoParent && x.columns[column.ID] != nil {
			read = append(read, column)
		}
	}
	before := x.stored
	err := t.EachInlinedRow(ctx, inlined, read, func(row InlinedRow) error {
		x.stored++
		for i, column := range read {
			x.columns[column.ID].include(row.Values[i])
		}
		return nil
	})
	if x.stored == before {
		return err
	}
	for id, e := range x.columns {
		switch {
		case !slices.ContainsFunc(inlined.Columns, func(c Column) bool { return c.ID == id }):
			e.include(e.Default)
		case e.Parent != NoParent: // its values are inside another's text
			e.isUnknown = true
		}
	}
	return err
}

// HasStaleStatistics reports whether a table's statistics have, or may have, a value that none of its stored rows has.
// DuckLake only ever widens them, so that is how they are left once files or inlined rows have expired.
func (t Tx) HasStaleStatistics(ctx context.Context, l Layout) (bool, error) {
	x, err := t.readExtents(ctx, l)
	if err != nil {
		return false, err
	}
	for _, e := range x.columns {
		if e.isUnknown && x.counted > x.stored || !e.isUnknown && e.isNarrower() {
			return true, nil
		}
	}
	return false, nil
}

// restate gives a table the statistics of what it stores.
//
// Where the bounds cannot be worked out, the column's row goes, and DuckDB then assumes nothing of it. Setting them to
// null would not do: DuckDB takes that for a column of nulls, and the next insert would record only its own values.
func (t Tx) restate(ctx context.Context, table Table) error {
	l, err := t.Layout(ctx, table)
	if err != nil {
		return err
	}
	x, err := t.readExtents(ctx, l)
	if err != nil {
		return err
	}
	for id, e := range x.columns {
		args := t.args()
		statement := "DELETE FROM " + t.table("table_column_stats")
		if !e.isUnknown {
			low, high, _ := scalar.Bounds(e.least.Text, e.greatest.Text)
			statement = fmt.Sprintf("UPDATE %s SET min_value = %s, max_value = %s", t.table("table_column_stats"),
				args.Add(orNull(low, e.hasValues)), args.Add(orNull(high, e.hasValues)))
		}
		if _, err := t.q.ExecContext(ctx, fmt.Sprintf("%s WHERE table_id = %d AND column_id = %d", statement, table.ID, id), args.Values...); err != nil {
			return err
		}
	}
	// DuckDB answers min and max from the statistics while this count is that of the live rows. So it must not
	// be lower than what is stored, since the bounds take in the rows that only older snapshots have.
	return sqldb.ExecAll(ctx, t.q, fmt.Sprintf("UPDATE %s SET record_count = %d, file_size_bytes = %d WHERE table_id = %d",
		t.table("table_stats"), max(x.counted, x.stored), x.bytes, table.ID))
}

// orNull is a statement's argument.
func orNull[T any](value T, has bool) any {
	if !has {
		return nil
	}
	return value
}
