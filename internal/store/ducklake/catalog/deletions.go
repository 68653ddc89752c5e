package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// deleteMessage marks the commit of a rule that deletes rows.
const deleteMessage = "rows deleted by keeptil"

// Deletions returns the snapshots that may have deleted rows, or dropped a table or a column.
//
// A file also ends when a compaction moves its rows to another. DuckLake lets no transaction do both,
// so the rows of a file that ended in one of these snapshots were deleted or replaced there.
func (t Tx) Deletions(ctx context.Context) ([]int64, error) {
	return sqldb.Column[int64](ctx, t.q, fmt.Sprintf(`SELECT snapshot_id FROM %s WHERE %s = '%s' OR
		(changes_made LIKE '%%deleted_from_table:%%' OR changes_made LIKE '%%inlined_delete:%%' OR changes_made LIKE '%%dropped_table:%%' OR changes_made LIKE '%%altered_table:%%')
		AND changes_made NOT LIKE '%%rewrite_delete:%%' AND changes_made NOT LIKE '%%compacted_table:%%' ORDER BY 1`,
		t.table("snapshot_changes"), t.columnOr("snapshot_changes", "commit_message", "''"), deleteMessage))
}

// Deletion deletes live rows of one table.
type Deletion struct {
	Table Table
	Files []FileDeletion
	// Inlined has rows by their table's name. Each has its RowID and its Begin.
	Inlined map[string][]InlinedRow
	Now     time.Time
}

// FileDeletion deletes rows of one data file.
type FileDeletion struct {
	File FileState
	// Write makes its next delete file, which also has the rows of the one before. It is nil if no row is left.
	Write func(snapshot int64) (NewFile, error)
}

// HasSnapshotsInDeleteFiles reports whether one delete file has all of a data file's history. In older formats, each ends where the next begins.
func (c *Catalog) HasSnapshotsInDeleteFiles() bool { return c.has("delete_file", "partial_max") }

// DeleteRows commits a deletion, or fails with ErrTouched.
//
// It makes the same rows as a DELETE, but is declared as a swap. DuckLake refuses an INSERT that overlaps a
// declared delete, and yet lets a small DELETE of the same rows through, after which they count twice.
func (c *Catalog) DeleteRows(ctx context.Context, d Deletion) error {
	d.Files = slices.SortedFunc(slices.Values(d.Files), func(a, b FileDeletion) int { return cmp.Compare(a.File.ID, b.File.ID) })
	swap := Swap{Table: d.Table.ID, NewFiles: int64(len(d.Files)), Now: d.Now}
	changes := c.declaration(swap)
	if !c.has("snapshot_changes", "commit_message") { // nothing else could tell it from a compaction
		changes = fmt.Sprintf("deleted_from_table:%d,flushed_inlined:%[1]d", d.Table.ID)
	}
	return c.Write(ctx, func(t Tx) error {
		slot, err := t.claimSnapshot(ctx, swap)
		if err != nil {
			return err
		}
		if err := t.declare(ctx, slot, changes, deleteMessage); err != nil {
			return err
		}
		if err := t.checkUnchanged(ctx, d.Table, storekit.Map(d.Files, func(f FileDeletion) FileState { return f.File })); err != nil {
			return err
		}
		for i, f := range d.Files {
			if err := t.deleteFromFile(ctx, d.Table, f, slot, slot.FirstFileID+int64(i)); err != nil {
				return err
			}
		}
		for name, rows := range d.Inlined {
			change := fmt.Sprintf("UPDATE %s SET end_snapshot = %d WHERE end_snapshot IS NULL AND", t.table(name), slot.ID)
			if err := t.changeInlined(ctx, change, rows); err != nil {
				return err
			}
		}
		return nil
	})
}

// deleteFromFile gives a new delete file the id.
func (t Tx) deleteFromFile(ctx context.Context, table Table, f FileDeletion, slot Slot, id int64) error {
	end := func(kind FileKind, id int64) error {
		return t.changeExactly(ctx, 1, fmt.Sprintf("UPDATE %s SET end_snapshot = %d WHERE %s = %d AND end_snapshot IS NULL", t.table(string(kind)), slot.ID, kind.idColumn(), id))
	}
	old, hasOld := f.File.LiveDeleteFile()
	overwrites := hasOld && f.Write != nil && t.HasSnapshotsInDeleteFiles()
	if hasOld && !overwrites {
		if err := end(DeleteFile, old.ID); err != nil {
			return err
		}
	}
	if f.Write == nil {
		return end(DataFile, f.File.ID)
	}
	file, err := f.Write(slot.ID)
	if err != nil {
		return err
	}
	if overwrites {
		e := newFileEdit(old.ID, id, file)
		e.numbers["partial_max"] = slot.ID
		e.numbers["delete_count"] = file.Rows
		e.texts["format"] = "parquet"
		if err := t.repoint(ctx, DeleteFile, e); err != nil {
			return err
		}
		return t.enqueue(ctx, []File{{ID: old.ID, Path: old.Path}}, slot.Time)
	}
	return t.insert(ctx, string(DeleteFile),
		[]string{"delete_file_id", "table_id", "begin_snapshot", "data_file_id", "path", "path_is_relative", "format", "delete_count", "file_size_bytes", "footer_size", "encryption_key"},
		[][]any{{id, table.ID, slot.ID, f.File.ID, file.Path, true, "parquet", file.Rows, file.Size, file.FooterSize, orNull(file.Key.Reveal(), file.Key != "")}})
}
