package catalog

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Backlog is what compaction could do for one table.
type Backlog struct {
	// InlinedRows and InlinedDeletes are in the catalog, and a flush moves them to files.
	InlinedRows    int64 `json:"inlined_rows"`
	InlinedDeletes int64 `json:"inlined_deletes"`
	// DeadInlinedRows are those of the InlinedRows that were deleted.
	DeadInlinedRows int64 `json:"dead_inlined_rows"`
	// DeleteFiles are the live ones: each marks deleted rows that a live data file still has.
	DeleteFiles int64 `json:"delete_files"`
	// Mergeable counts the small files that share a partition with another.
	Mergeable int64 `json:"mergeable"`
	// NewestFile changes whenever anything writes a file.
	NewestFile int64 `json:"newest_file"`
}

// Backlog counts what a table had by snapshot upTo and has still. Files from size small on are not worth merging.
func (t Tx) Backlog(ctx context.Context, table, upTo, small int64) (b Backlog, err error) {
	inlined, err := t.inlinedTables(ctx)
	count := func(into *int64, query string, args ...any) {
		var n sql.NullInt64
		if err == nil {
			err = t.q.QueryRowContext(ctx, fmt.Sprintf(query, args...)).Scan(&n)
			*into += n.Int64
		}
	}
	for _, rows := range inlined {
		if rows.tableID == table {
			count(&b.InlinedRows, "SELECT count(*) FROM %s WHERE begin_snapshot <= %d", t.table(rows.name), upTo)
			count(&b.DeadInlinedRows, "SELECT count(*) FROM %s WHERE end_snapshot <= %d", t.table(rows.name), upTo)
		}
	}
	live := fmt.Sprintf("SELECT data_file_id FROM %s WHERE table_id = %d AND end_snapshot IS NULL", t.table("data_file"), table)
	if t.has(deletesOf(table)) {
		count(&b.InlinedDeletes, "SELECT count(*) FROM %s WHERE begin_snapshot <= %d AND file_id IN (%s)", t.table(deletesOf(table)), upTo, live)
	}
	deletes := fmt.Sprintf("FROM %s WHERE table_id = %d AND end_snapshot IS NULL", t.table("delete_file"), table)
	count(&b.DeleteFiles, "SELECT count(*) %s AND begin_snapshot <= %d AND data_file_id IN (%s)", deletes, upTo, live)
	for _, kind := range FileKinds {
		count(&b.NewestFile, "SELECT max(%s) + 1 FROM %s WHERE table_id = %d", kind.idColumn(), t.table(string(kind)), table)
	}
	if err != nil || small == 0 {
		return b, err
	}
	b.Mergeable, err = t.mergeable(ctx, fmt.Sprintf("%s AND file_size_bytes < %d AND data_file_id NOT IN (SELECT data_file_id %s)", live, small, deletes))
	return b, err
}

func (t Tx) mergeable(ctx context.Context, candidates string) (n int64, err error) {
	partitions := map[int64]string{}
	err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var id int64
		var value sql.NullString
		err := rows.Scan(&id, &value)
		partitions[id] += fmt.Sprintf("%v%q", value.Valid, value.String)
		return err
	}, fmt.Sprintf("SELECT f.data_file_id, partition_value FROM (%s) f LEFT JOIN %s p ON p.data_file_id = f.data_file_id ORDER BY partition_key_index",
		candidates, t.table("file_partition_value")))
	files := map[string]int64{}
	for _, partition := range partitions {
		files[partition]++
	}
	for _, count := range files {
		if count > 1 {
			n += count
		}
	}
	return n, err
}
