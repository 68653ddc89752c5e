package catalog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Expiry is one transaction's worth of snapshots to expire.
type Expiry struct {
	// Snapshots are in order. There is at least one.
	Snapshots []int64
	// Recent are those of them that are younger than TombstoneAge, in order.
	Recent []int64
	// Thorough also sweeps what was dead already beyond these snapshots, which costs a probe for every ended row.
	Thorough bool
	// After is the last snapshot of the batch before, which swept what had ended by then. It is 0 for the first.
	After int64
	// Held names a hold for each table whose dead inlined rows must stay.
	Held map[int64]string
	// Now starts the grace of the files that are queued.
	Now time.Time
}

var (
	perDataFile = []string{"data_file", "file_column_stats", "file_column_statistics", "file_variant_stats", "file_partition_value"}
	perTable    = []string{
		"table", "table_stats", "table_column_stats", "partition_info", "partition_column", "column", "column_tag",
		"sort_info", "sort_expression", "schema_versions", "inlined_data_tables", "column_mapping",
	}
)

// Expire removes snapshots and every row that only they could see, and queues the files of those rows. It touches no file.
//
// A row is dead when it has ended and no snapshot is left in its span. A writer only adds snapshots after
// the newest, which stays, so what is dead here cannot come back to life while we work.
func (t Tx) Expire(ctx context.Context, e Expiry) error {
	newest, err := t.Newest(ctx)
	if err != nil {
		return err
	}
	last := e.Snapshots[len(e.Snapshots)-1]
	if last >= newest {
		return fmt.Errorf("snapshot %d is the newest, which is never expired", last)
	}
	if err := t.refreshColumns(ctx); err != nil {
		return err
	}
	if err := t.removeSnapshots(ctx, e); err != nil {
		return err
	}
	gap, err := t.gapAround(ctx, last)
	if err != nil {
		return err
	}
	bound := gap.End
	if e.Thorough {
		bound = newest
	}
	tables, err := t.Tables(ctx)
	if err != nil {
		return err
	}
	gone, err := t.goneTables(ctx, tables, bound)
	if err != nil {
		return err
	}
	released, err := t.releaseFiles(ctx, e, tables, gone, gap, bound)
	if err != nil {
		return err
	}
	drops, err := t.reclaimInlined(ctx, gone, released, e.Held, bound)
	if err != nil {
		return err
	}
	if err := t.deleteBy(ctx, "table_id", gone, perTable...); err != nil {
		return err
	}
	// Dropping comes last, since MySQL commits there.
	return sqldb.ExecAll(ctx, t.q, append(t.sweepStatements(bound), drops...)...)
}

// gapAround is the longest span that has an expired snapshot, and none that is left.
func (t Tx) gapAround(ctx context.Context, expired int64) (gap Span, err error) {
	err = t.q.QueryRowContext(ctx, fmt.Sprintf(`SELECT coalesce((SELECT max(snapshot_id) FROM %s WHERE snapshot_id < %d), -1) + 1,
		(SELECT min(snapshot_id) FROM %[1]s WHERE snapshot_id > %[2]d)`, t.table("snapshot"), expired)).Scan(&gap.Begin, &gap.End)
	return gap, err
}

// dead is the condition on the rows of a table, given by its name or alias, that ended by snapshot bound.
func (c *Catalog) dead(rows string, bound int64) string {
	return fmt.Sprintf(`%s.end_snapshot <= %d AND NOT EXISTS (SELECT 1 FROM %s s
		WHERE s.snapshot_id < %[2]d AND s.snapshot_id >= %[1]s.begin_snapshot AND s.snapshot_id < %[1]s.end_snapshot)`, rows, bound, c.table("snapshot"))
}

// deadFiles is dead for the files f. On PostgreSQL, a probe for a file's snapshots steps over each one that has just been deleted.
// So it is spared for the files that lie within the gap, which are nearly all.
func (c *Catalog) deadFiles(gap Span, bound int64) string {
	if c.Address.Dialect != sqldb.Postgres {
		return c.dead("f", bound)
	}
	return fmt.Sprintf(`f.end_snapshot <= %d AND (f.begin_snapshot >= %d AND f.end_snapshot <= %d OR
		(SELECT min(snapshot_id) FROM %s WHERE snapshot_id >= f.begin_snapshot AND snapshot_id < f.end_snapshot) IS NULL)`,
		bound, gap.Begin, gap.End, c.table("snapshot"))
}

func (c *Catalog) deleteDead(table string, bound int64) string {
	return "DELETE FROM " + c.table(table) + " WHERE " + c.dead(c.quote(tablePrefix+table), bound)
}

// goneTables looks at all of a table's rows, since a rename ends one and begins another.
func (t Tx) goneTables(ctx context.Context, tables Tables, bound int64) ([]int64, error) {
	dead, err := sqldb.Column[int64](ctx, t.q, "SELECT table_id FROM "+t.table("table")+" t WHERE "+t.dead("t", bound))
	rowsLeft := map[int64]int{}
	for _, table := range tables {
		rowsLeft[table.ID]++
	}
	var gone []int64
	for _, id := range dead {
		rowsLeft[id]--
		if rowsLeft[id] == 0 {
			gone = append(gone, id)
		}
	}
	return gone, err
}

// releaseFiles moves files from the catalog to the queue. It returns the data files' ids by table.
func (t Tx) releaseFiles(ctx context.Context, e Expiry, tables Tables, gone []int64, gap Span, bound int64) (byTable map[int64][]int64, err error) {
	var pages string
	if !e.Thorough {
		pages, err = t.onPages(ctx, endsOfFiles, e.After, bound)
		if err != nil {
			return nil, err
		}
	}
	dead := t.deadFiles(gap, bound)
	ofGoneTables := t.among("table_id", gone)
	var dataFiles []int64
	byTable = map[int64][]int64{}
	for _, where := range append([]string{dead + pages}, ofGoneTables...) {
		moved, err := t.moveToQueue(ctx, tables, DataFile, where, e.Now)
		if err != nil {
			return nil, err
		}
		for _, f := range moved {
			dataFiles = append(dataFiles, f.id)
			byTable[f.table] = append(byTable[f.table], f.id)
		}
	}
	for _, where := range slices.Concat([]string{dead}, ofGoneTables, t.among("data_file_id", dataFiles)) {
		if _, err := t.moveToQueue(ctx, tables, DeleteFile, where, e.Now); err != nil {
			return nil, err
		}
	}
	return byTable, t.deleteBy(ctx, "data_file_id", dataFiles, perDataFile[1:]...)
}

// among gives conditions that together select the rows with some ids.
func (c *Catalog) among(column string, ids []int64) (conditions []string) {
	for chunk := range slices.Chunk(ids, idsAtOnce) {
		conditions = append(conditions, c.Address.Dialect.InRangeOf(column, chunk))
	}
	return conditions
}

// sweepStatements remove the other dead rows, and those that have lost their parent.
func (c *Catalog) sweepStatements(bound int64) []string {
	// The first schema is the lake's identity. MySQL needs the inner table to read what it deletes from.
	statements := []string{c.deleteDead("schema", bound) + " AND schema_id > (SELECT id FROM (SELECT min(schema_id) AS id FROM " + c.table("schema") + ") first_schema)"}
	for _, table := range []string{"view", "tag", "macro"} {
		if c.has(table) {
			statements = append(statements, c.deleteDead(table, bound))
		}
	}
	for _, link := range [][3]string{
		{"macro_impl", "macro", "macro_id"}, {"macro_parameters", "macro", "macro_id"}, {"name_mapping", "column_mapping", "mapping_id"},
	} {
		child, parent, column := link[0], link[1], link[2]
		if c.has(child, column) && c.has(parent, column) {
			statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE %s NOT IN (SELECT %[2]s FROM %s)", c.table(child), column, c.table(parent)))
		}
	}
	return statements
}
