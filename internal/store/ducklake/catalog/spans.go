package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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

// FirstDeletes has, for each data file with deleted rows, the earliest snapshot that is known to have deleted some.
type FirstDeletes map[int64]int64

// Of is Current for a file that has no deleted rows.
func (d FirstDeletes) Of(file int64) int64 {
	if snapshot, known := d[file]; known {
		return snapshot
	}
	return Current
}

// FirstDeletes reads them.
func (t Tx) FirstDeletes(ctx context.Context, tables Tables) (FirstDeletes, error) {
	sources := map[string]string{string(DeleteFile): "data_file_id"}
	for _, table := range tables {
		if t.has(deletesOf(table.ID)) {
			sources[deletesOf(table.ID)] = "file_id"
		}
	}
	first := FirstDeletes{}
	for source, column := range sources {
		err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
			var file, snapshot int64
			err := rows.Scan(&file, &snapshot)
			first[file] = min(first.Of(file), snapshot)
			return err
		}, fmt.Sprintf("SELECT %s, min(begin_snapshot) FROM %s GROUP BY %[1]s", column, t.table(source)))
		if err != nil {
			return nil, err
		}
	}
	return first, nil
}

// LastInserts gives, for each data file that has the rows of several snapshots, the last of them. Earlier snapshots read only a part of it.
func (t Tx) LastInserts(ctx context.Context) (map[int64]int64, error) {
	// Before format 0.4 it is a text, such as partial_max:9, or 2:20|9:40 with a count of rows for each snapshot.
	column := t.columnOr("data_file", "partial_max", t.columnOr("data_file", "partial_file_info", "NULL"))
	last := map[int64]int64{}
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) (err error) {
		var file int64
		var text string
		if err := rows.Scan(&file, &text); err != nil {
			return err
		}
		text = strings.TrimPrefix(text[strings.LastIndex(text, "|")+1:], "partial_max:")
		snapshot, _, _ := strings.Cut(text, ":")
		last[file], err = strconv.ParseInt(cmp.Or(snapshot, "0"), 10, 64)
		return err
	}, fmt.Sprintf("SELECT data_file_id, %s FROM %s WHERE %[1]s IS NOT NULL", column, t.table("data_file")))
	return last, err
}

// Stored is what dates a data file or a delete file.
type Stored struct {
	ID, TableID int64
	Span
	// FirstDelete is the snapshot that first deleted some of its rows, or Current.
	FirstDelete int64
}

// EachStored visits the files that have lost rows or left their tables, and may visit others.
// It takes many short transactions. It reads no path, and so is much faster than Windows.
func (c *Catalog) EachStored(ctx context.Context, visit func(Stored) error) error {
	return c.readInTurn(ctx, func(t Tx) error { return t.eachStored(ctx, visit) })
}

func (t Tx) eachStored(ctx context.Context, visit func(Stored) error) error {
	tables, err := t.Tables(ctx)
	if err != nil {
		return err
	}
	firstDeletes, err := t.FirstDeletes(ctx, tables)
	if err != nil {
		return err
	}
	live := slices.AppendSeq([]int64{-1}, maps.Keys(tables.SeenBy(nil))) // a list must not be empty
	changed := "end_snapshot IS NOT NULL OR table_id NOT IN (" + sqldb.IDList(live) + ")"
	if len(firstDeletes) > 0 {
		ids := slices.Collect(maps.Keys(firstDeletes))
		changed += fmt.Sprintf(" OR data_file_id BETWEEN %d AND %d", slices.Min(ids), slices.Max(ids))
	}
	for _, kind := range FileKinds {
		f := Stored{ID: -1}
		fields := []any{&f.ID, &f.TableID, &f.Begin, &f.End}
		for read := RowsAtOnce; read == RowsAtOnce; {
			read = 0
			query := fmt.Sprintf("SELECT %s, table_id, %s FROM %s WHERE %[1]s > %[4]d AND (%s) ORDER BY 1 LIMIT %d",
				kind.idColumn(), spanColumns, t.table(string(kind)), f.ID, changed, RowsAtOnce)
			err := t.eachRow(ctx, query, string(kind)+" %d", fields, func() error {
				read++
				f.FirstDelete = firstDeletes.Of(f.ID)
				return visit(f)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// MergeTimes returns, in order, the times of the snapshots that merged files. They only matter
// to files in the deletion queue, so while that is empty the long table of changes is not read.
func (t Tx) MergeTimes(ctx context.Context) ([]time.Time, error) {
	queued, err := sqldb.Column[int64](ctx, t.q, "SELECT 1 FROM "+t.table(queueTable)+" LIMIT 1")
	if err != nil || len(queued) == 0 {
		return nil, err
	}
	times, err := sqldb.All(ctx, t.q, func(at *time.Time) []any { return []any{sqldb.Instant{Into: at}} },
		fmt.Sprintf(`SELECT snapshot_time FROM %s s JOIN %s c ON c.snapshot_id = s.snapshot_id
			WHERE changes_made LIKE '%%merge_adjacent:%%' OR changes_made LIKE '%%compacted_table:%%'`, t.table("snapshot"), t.table("snapshot_changes")))
	slices.SortFunc(times, time.Time.Compare)
	return times, err
}
