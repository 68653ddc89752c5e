package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
	"github.com/keeptil/keeptil/internal/storekit"
)

// NewFile is one that has been written and read back, and that the catalog does not name yet.
type NewFile struct {
	// Path is relative to its table's folder.
	Path                   string
	Rows, Size, FooterSize int64
	Key                    config.Secret
}

// NewDeleteFile takes the place of another in history.
type NewDeleteFile struct {
	NewFile
	Replaces int64
	// Begin is later than the old one's if the rows that were deleted first are gone.
	Begin int64
}

// Replacement takes the place of a data file, and of its deletes, in every snapshot.
type Replacement struct {
	Old FileState
	// New is nil if no row is left.
	New *NewFile
	// Statistics are by column. A column that is in Cleared has none.
	Statistics map[int32]parquetfile.Statistics
	Cleared    map[int32]bool
	// WithNulls are the top-level columns that have become null in some rows.
	WithNulls []int64
	// LosesRows is set if the row ids no longer follow from the positions.
	LosesRows bool
	// LeavesPartition is set if the partition's values would tell those of a cleared column.
	LeavesPartition bool
	PartialInfo     string
	DeleteFiles     []NewDeleteFile
	InlinedDeletes  []InlinedDelete
}

// Purge takes rows and values out of all of a table's history.
type Purge struct {
	Table   Table
	Files   []Replacement
	Inlined []InlinedPurge
	// Restate has the table's statistics worked out afresh. That reads those of all its files, so it is for the last of several purges.
	Restate bool
	Now     time.Time
}

// Purge commits one, or fails with ErrTouched. It meets the same two races as Swap, and has the same answer to the second.
// For the first it compares each file's deletes with those that were read, so that a delete from another file does not stop it.
func (c *Catalog) Purge(ctx context.Context, p Purge) error {
	p.Files = slices.SortedFunc(slices.Values(p.Files), func(a, b Replacement) int { return cmp.Compare(a.Old.ID, b.Old.ID) })
	swap := Swap{Table: p.Table.ID, Now: p.Now}
	for _, r := range p.Files {
		swap.NewFiles += 1 + int64(len(r.DeleteFiles))
	}
	return c.Write(ctx, func(t Tx) error {
		slot, err := t.claimSnapshot(ctx, swap)
		if err != nil {
			return err
		}
		if err := t.declare(ctx, slot, t.declaration(swap), purgeMessage); err != nil {
			return err
		}
		if err := t.checkUnchanged(ctx, p.Table, storekit.Map(p.Files, func(r Replacement) FileState { return r.Old })); err != nil {
			return err
		}
		if err := t.replaceFiles(ctx, p, slot); err != nil {
			return err
		}
		for _, inlined := range p.Inlined {
			if err := t.purgeInlined(ctx, inlined); err != nil {
				return err
			}
		}
		if err := t.noteNulls(ctx, p); err != nil {
			return err
		}
		if err := t.NoteErasure(ctx); err != nil {
			return err
		}
		if !p.Restate {
			return nil
		}
		return t.restate(ctx, p.Table)
	})
}

const purgeMessage = "history purged by keeptil"

// declare writes a snapshot's changes, and its message where the format has room for one.
func (t Tx) declare(ctx context.Context, slot Slot, changes, message string) error {
	columns, row := []string{"snapshot_id", "changes_made"}, []any{slot.ID, changes}
	if t.has("snapshot_changes", "commit_message") {
		columns, row = append(columns, "commit_message"), append(row, message)
	}
	return t.insert(ctx, "snapshot_changes", columns, [][]any{row})
}

// replaceFiles edits a file's row and does not make another, so that all it says of the file's place in history stays.
func (t Tx) replaceFiles(ctx context.Context, p Purge, slot Slot) error {
	var old []File
	var oldIDs, emptied, droppedDeletes, withInlinedDeletes []int64
	var inlinedDeletes [][]any
	var dataEdits, deleteEdits []fileEdit
	newIDs := map[int64]int64{}
	nextID := slot.FirstFileID
	for _, r := range p.Files {
		id := nextID
		nextID++
		old, oldIDs = append(old, File{ID: r.Old.ID, Path: r.Old.Path}), append(oldIDs, r.Old.ID)
		if r.New == nil {
			emptied = append(emptied, r.Old.ID)
		} else {
			dataEdits = append(dataEdits, r.edit(id))
		}
		newIDs[r.Old.ID] = id
		for _, deletes := range r.Old.DeleteFiles {
			old = append(old, File{ID: deletes.ID, Path: deletes.Path})
			droppedDeletes = append(droppedDeletes, deletes.ID) // one that is replaced has another id by then
		}
		for _, deletes := range r.DeleteFiles {
			e := newFileEdit(deletes.Replaces, nextID, deletes.NewFile)
			e.numbers["data_file_id"] = id
			e.numbers["begin_snapshot"] = deletes.Begin
			e.numbers["delete_count"] = deletes.Rows
			e.texts["format"] = "parquet"
			deleteEdits = append(deleteEdits, e)
			nextID++
		}
		if len(r.Old.InlinedDeletes) > 0 {
			withInlinedDeletes = append(withInlinedDeletes, r.Old.ID)
		}
		for _, deleted := range r.InlinedDeletes {
			inlinedDeletes = append(inlinedDeletes, []any{id, deleted.Position, deleted.Snapshot})
		}
	}
	if len(oldIDs) == 0 {
		return nil
	}
	if err := t.repoint(ctx, DataFile, dataEdits...); err != nil {
		return err
	}
	if err := t.repoint(ctx, DeleteFile, deleteEdits...); err != nil {
		return err
	}
	if err := t.moveDescriptions(ctx, p, oldIDs, newIDs); err != nil {
		return err
	}
	if err := t.deleteBy(ctx, "data_file_id", emptied, "data_file"); err != nil {
		return err
	}
	if err := t.deleteBy(ctx, "delete_file_id", droppedDeletes, "delete_file"); err != nil {
		return err
	}
	if len(withInlinedDeletes) > 0 {
		statement := "DELETE FROM " + t.table(deletesOf(p.Table.ID)) + " WHERE " + t.Address.Dialect.InRangeOf("file_id", withInlinedDeletes)
		if err := sqldb.ExecAll(ctx, t.q, statement); err != nil {
			return err
		}
	}
	if err := t.insert(ctx, deletesOf(p.Table.ID), []string{"file_id", "row_id", "begin_snapshot"}, inlinedDeletes); err != nil {
		return err
	}
	return t.enqueue(ctx, old, slot.Time)
}

func (r Replacement) edit(id int64) fileEdit {
	e := newFileEdit(r.Old.ID, id, *r.New)
	e.numbers["record_count"] = r.New.Rows
	if r.LosesRows { // else a merge would take the file for a gapless run of ids, and number its rows again
		e.nulls = append(e.nulls, "row_id_start")
	}
	if r.Old.MappingID.Valid { // the new file has field ids
		e.nulls = append(e.nulls, "mapping_id")
	}
	if r.LeavesPartition {
		e.nulls = append(e.nulls, "partition_id")
	}
	if r.PartialInfo != "" {
		e.texts["partial_file_info"] = r.PartialInfo
	}
	return e
}

// moveDescriptions gives the new files their statistics and the old ones' partitions. Those tables have no index, so each is read once.
func (t Tx) moveDescriptions(ctx context.Context, p Purge, oldIDs []int64, newIDs map[int64]int64) error {
	byID := map[int64]Replacement{}
	for _, r := range p.Files {
		byID[r.Old.ID] = r
	}
	where := t.Address.Dialect.InRangeOf("data_file_id", oldIDs)
	var statistics, partitions [][]any
	var cleared []int64
	// A new file gets statistics for the columns that had them, and bounds only where DuckDB gave it some.
	err := sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var file, column int64
		var oldMin sql.NullString
		var oldHasNaN sql.NullBool
		err := rows.Scan(&file, &column, &oldMin, &oldHasNaN)
		r := byID[file]
		s, has := r.Statistics[int32(column)]
		low, high, fit := scalar.Bounds(s.Min, s.Max)
		hasBounds := s.HasBounds && fit && oldMin.Valid
		switch {
		case r.New == nil:
		case r.Cleared[int32(column)]:
			cleared = append(cleared, column)
		default:
			statistics = append(statistics, []any{
				newIDs[file], p.Table.ID, column, s.Bytes, orNull(s.Values, has), orNull(s.Nulls, has),
				orNull(low, hasBounds), orNull(high, hasBounds), orNull(s.HasNaN, has && oldHasNaN.Valid),
			})
		}
		return err
	}, fmt.Sprintf("SELECT data_file_id, column_id, min_value, contains_nan FROM %s WHERE %s", t.table(t.fileStatisticsTable()), where))
	if err != nil {
		return err
	}
	err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var file, index int64
		var value sql.NullString
		err := rows.Scan(&file, &index, &value)
		if byID[file].New != nil && !byID[file].LeavesPartition {
			partitions = append(partitions, []any{newIDs[file], p.Table.ID, index, orNull(value.String, value.Valid)})
		}
		return err
	}, fmt.Sprintf("SELECT data_file_id, partition_key_index, partition_value FROM %s WHERE %s", t.table("file_partition_value"), where))
	if err != nil {
		return err
	}
	if err := t.deleteBy(ctx, "data_file_id", oldIDs, perDataFile[1:]...); err != nil {
		return err
	}
	if len(cleared) > 0 { // the table's statistics may say that the column has no nulls
		statement := fmt.Sprintf("DELETE FROM %s WHERE table_id = %d AND column_id IN (%s)", t.table("table_column_stats"), p.Table.ID, sqldb.IDList(cleared))
		if err := sqldb.ExecAll(ctx, t.q, statement); err != nil {
			return err
		}
	}
	columns := []string{"data_file_id", "table_id", "column_id", "column_size_bytes", "value_count", "null_count", "min_value", "max_value", "contains_nan"}
	if err := t.insert(ctx, t.fileStatisticsTable(), columns, statistics); err != nil {
		return err
	}
	return t.insert(ctx, "file_partition_value", []string{"data_file_id", "table_id", "partition_key_index", "partition_value"}, partitions)
}
