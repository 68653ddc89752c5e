package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// InlinedRows are rows in the catalog itself that the same snapshots have.
type InlinedRows struct {
	TableID int64
	Span
	Count int64
}

// EachInlined visits them, the dead ones too.
func (t Tx) EachInlined(ctx context.Context, visit func(InlinedRows)) error {
	all, err := t.inlinedTables(ctx)
	for i := 0; err == nil && i < len(all); i++ {
		err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
			group := InlinedRows{TableID: all[i].tableID}
			if err := rows.Scan(&group.Begin, &group.End, &group.Count); err != nil {
				return err
			}
			visit(group)
			return nil
		}, fmt.Sprintf("SELECT %s, count(*) FROM %s GROUP BY begin_snapshot, end_snapshot", spanColumns, t.table(all[i].name)))
	}
	return err
}

// FirstDeletes gives, for each data file with deleted rows, the earliest snapshot that is known to have deleted some.
func (t Tx) FirstDeletes(ctx context.Context, tables Tables) (map[int64]int64, error) {
	sources := map[string]string{string(DeleteFile): "data_file_id"}
	for _, table := range tables {
		if t.has(deletesOf(table.ID)) {
			sources[deletesOf(table.ID)] = "file_id"
		}
	}
	first := map[int64]int64{}
	for source, column := range sources {
		err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
			var file, snapshot int64
			err := rows.Scan(&file, &snapshot)
			if other, known := first[file]; !known || snapshot < other {
				first[file] = snapshot
			}
			return err
		}, fmt.Sprintf("SELECT %s, min(begin_snapshot) FROM %s GROUP BY %[1]s", column, t.table(source)))
		if err != nil {
			return nil, err
		}
	}
	return first, nil
}

// MergeTimes returns the times of the snapshots that merged files.
func (t Tx) MergeTimes(ctx context.Context) ([]time.Time, error) {
	return sqldb.All(ctx, t.q, func(at *time.Time) []any { return []any{instant{at}} },
		fmt.Sprintf(`SELECT snapshot_time FROM %s s JOIN %s c ON c.snapshot_id = s.snapshot_id
			WHERE changes_made LIKE '%%merge_adjacent:%%' OR changes_made LIKE '%%compacted_table:%%'`, t.table("snapshot"), t.table("snapshot_changes")))
}
