package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// InlinedNulls clears a top-level column in some inlined rows.
type InlinedNulls struct {
	// Column has the name that it has in the inlined table.
	Column Column
	Rows   []InlinedRow
}

// setNulls fails with ErrTouched if a flush has moved any of the rows to a file meanwhile.
func (t Tx) setNulls(ctx context.Context, table string, nulls InlinedNulls) error {
	return t.changeInlined(ctx, fmt.Sprintf("UPDATE %s SET %s = NULL WHERE", t.table(table), t.quote(nulls.Column.Name)), nulls.Rows)
}

// noteNulls corrects the table's statistics, by which DuckDB would take a cleared column for one that has no nulls.
func (t Tx) noteNulls(ctx context.Context, p Purge) error {
	var cleared []int64
	for _, r := range p.Files {
		cleared = append(cleared, r.WithNulls...)
	}
	for _, inlined := range p.Inlined {
		for _, nulls := range inlined.Nulls {
			cleared = append(cleared, nulls.Column.ID)
		}
	}
	if len(cleared) == 0 {
		return nil
	}
	columns, err := t.Columns(ctx, p.Table.ID)
	if err != nil {
		return err
	}
	var ids []int64
	for _, column := range columns {
		if slices.Contains(cleared, columns.Outermost(column).ID) {
			ids = append(ids, column.ID)
		}
	}
	return sqldb.ExecAll(ctx, t.q, fmt.Sprintf("UPDATE %s SET contains_null = TRUE WHERE table_id = %d AND column_id IN (%s)",
		t.table("table_column_stats"), p.Table.ID, sqldb.IDList(ids)))
}
