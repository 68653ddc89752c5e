package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/sqldb/duckcli"
)

// InlinedTable has the rows that the catalog itself stores for one version of a table's schema.
type InlinedTable struct {
	// Name is without the prefix.
	Name string
	// Columns are those of that version.
	Columns Columns
}

// inlinedTablesOf goes by the list alone, since writers make such tables as they go. One that cannot be read then fails its query.
func (t Tx) inlinedTablesOf(ctx context.Context, table int64, columns Columns) (all []InlinedTable, err error) {
	if !t.has("inlined_data_tables") {
		return nil, nil
	}
	names, err := sqldb.Column[string](ctx, t.q, fmt.Sprintf("SELECT DISTINCT table_name FROM %s WHERE table_id = %d ORDER BY 1", t.table("inlined_data_tables"), table))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		name = strings.TrimPrefix(name, tablePrefix)
		if !strings.HasPrefix(name, fmt.Sprint(inlinedRows, table, "_")) {
			return nil, fmt.Errorf("the catalog lists %q as inlined rows of table %d, which it is not named for", name, table)
		}
		snapshot, err := t.firstSnapshotOfInlined(ctx, table, name)
		if err != nil {
			return nil, err
		}
		all = append(all, InlinedTable{Name: name, Columns: columns.At(snapshot)})
	}
	return all, nil
}

// InlinedRow is one version of a row.
type InlinedRow struct {
	RowID int64
	Span
	// Values are those of the columns that were asked for, as text. Bytes are in hex.
	Values []sql.NullString
}

// EachInlinedRow visits all of them, the dead ones too. The columns must be top-level ones of the table.
func (t Tx) EachInlinedRow(ctx context.Context, table InlinedTable, columns Columns, visit func(InlinedRow) error) error {
	stored, err := sqldb.ColumnTypes(ctx, t.q, t.table(table.Name))
	if err != nil {
		return err
	}
	row := InlinedRow{Values: make([]sql.NullString, len(columns))}
	sources, fields := []string{"row_id", spanColumns}, []any{&row.RowID, &row.Begin, &row.End}
	for i, column := range columns {
		at := slices.IndexFunc(stored, func(s *sql.ColumnType) bool { return strings.EqualFold(s.Name(), column.Name) })
		if at < 0 {
			return fmt.Errorf("%s%s lacks its column %q", tablePrefix, table.Name, column.Name)
		}
		source := duckcli.Source(t.Address.Dialect, stored[at].Name(), strings.ToUpper(stored[at].DatabaseTypeName()))
		if t.Address.Dialect == sqldb.DuckDB && column.Type != "blob" {
			source = sqldb.DuckDB.AsText(source)
		}
		sources, fields = append(sources, source), append(fields, &row.Values[i])
	}
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		for i, column := range columns {
			if column.Type == "blob" {
				row.Values[i].String = fmt.Sprintf("%X", row.Values[i].String)
			}
		}
		return visit(row)
	}, fmt.Sprintf("SELECT %s FROM %s ORDER BY 1, 2", strings.Join(sources, ", "), t.table(table.Name)))
}

// HasInlinedValues reports whether any row has a value in a top-level column.
func (t Tx) HasInlinedValues(ctx context.Context, table InlinedTable, column Column) (bool, error) {
	found, err := sqldb.Column[int64](ctx, t.q, fmt.Sprintf("SELECT 1 FROM %s WHERE %s IS NOT NULL LIMIT 1", t.table(table.Name), t.quote(column.Name)))
	return len(found) > 0, err
}

// InlinedPurge is what leaves one table of inlined rows.
type InlinedPurge struct {
	Table string
	// Rows each have their RowID and their Begin, which together tell one version of a row.
	Rows []InlinedRow
	// Clear names the top-level columns that become null.
	Clear []string
	Nulls []InlinedNulls
}

// purgeInlined fails with ErrTouched if a flush has moved any of the rows to a file meanwhile.
func (t Tx) purgeInlined(ctx context.Context, p InlinedPurge) error {
	if err := t.changeInlined(ctx, "DELETE FROM "+t.table(p.Table)+" WHERE", p.Rows); err != nil {
		return err
	}
	for _, nulls := range p.Nulls {
		if err := t.setNulls(ctx, p.Table, nulls); err != nil {
			return err
		}
	}
	for _, column := range p.Clear {
		if err := sqldb.ExecAll(ctx, t.q, fmt.Sprintf("UPDATE %s SET %s = NULL WHERE %[2]s IS NOT NULL", t.table(p.Table), t.quote(column))); err != nil {
			return err
		}
	}
	return nil
}

// changeInlined completes a statement with the condition for some rows, and fails with ErrTouched unless it changes them all.
func (t Tx) changeInlined(ctx context.Context, statement string, rows []InlinedRow) error {
	byBegin := map[int64][]int64{}
	for _, row := range rows {
		byBegin[row.Begin] = append(byBegin[row.Begin], row.RowID)
	}
	for begin, ids := range byBegin {
		for chunk := range slices.Chunk(ids, idsAtOnce) {
			err := t.changeExactly(ctx, len(chunk), fmt.Sprintf("%s begin_snapshot = %d AND %s", statement, begin, t.Address.Dialect.InRangeOf("row_id", chunk)))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// changeExactly fails with ErrTouched unless a statement changes so many rows.
func (t Tx) changeExactly(ctx context.Context, rows int, statement string, args ...any) error {
	result, err := t.q.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err == nil && changed != int64(rows) {
		return ErrTouched
	}
	return err
}
