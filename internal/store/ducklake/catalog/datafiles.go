package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Readable is a file with what it takes to read it.
type Readable struct {
	ID int64
	Span
	Path       Path
	Format     string
	Rows, Size int64
	// PartialMax is the last snapshot that added to the file, where several did. Formats before 0.4 leave it 0.
	PartialMax int64
	// Key is in base64, and empty in a lake that is not encrypted.
	Key config.Secret
}

// InlinedDelete is a deleted row of a data file that the catalog itself records.
type InlinedDelete struct{ Position, Snapshot int64 }

// FileState is a data file with all that says which of its rows each snapshot has.
type FileState struct {
	Readable
	RowIDStart, MappingID, PartitionID sql.NullInt64
	// PartialInfo is how formats before 0.4 say which snapshots added the rows.
	PartialInfo string
	// DeleteFiles are in the order of their snapshots.
	DeleteFiles    []Readable
	InlinedDeletes []InlinedDelete
}

// FirstDelete is the snapshot that first deleted some of its rows, or Current.
func (f FileState) FirstDelete() int64 {
	first := int64(Current)
	for _, deletes := range f.DeleteFiles {
		first = min(first, deletes.Begin)
	}
	for _, deleted := range f.InlinedDeletes {
		first = min(first, deleted.Snapshot)
	}
	return first
}

// LiveDeleteFile is the one that the newest snapshot reads.
func (f FileState) LiveDeleteFile() (_ Readable, has bool) {
	at := slices.IndexFunc(f.DeleteFiles, func(deletes Readable) bool { return deletes.End == Current })
	if at < 0 {
		return Readable{}, false
	}
	return f.DeleteFiles[at], true
}

// LiveRows counts the rows that the newest snapshot has of a live file, as DuckLake does.
func (f FileState) LiveRows() int64 {
	deletes, _ := f.LiveDeleteFile()
	return f.Rows - deletes.Rows - int64(len(f.InlinedDeletes))
}

func (t Tx) readableColumns(kind FileKind) string {
	format, rows := "file_format", "record_count"
	if kind == DeleteFile {
		format, rows = "format", "delete_count"
	}
	return fmt.Sprintf("%s, %s, path, path_is_relative, lower(coalesce(%s, 'parquet')), %s, coalesce(file_size_bytes, 0), coalesce(%s, 0), coalesce(encryption_key, '')",
		kind.idColumn(), spanColumns, format, rows, t.columnOr(string(kind), "partial_max", "0"))
}

func (r *Readable) fields() []any {
	return []any{&r.ID, &r.Begin, &r.End, &r.Path.Text, &r.Path.Relative, &r.Format, &r.Rows, &r.Size, &r.PartialMax, &r.Key}
}

// hasInlinedDeletes asks afresh, and also finds a table that this user may not read. Passing over it would bring its rows back.
func (t Tx) hasInlinedDeletes(ctx context.Context, table int64) (bool, error) {
	all, err := t.Address.Dialect.AllTables(ctx, t.q, t.Schema, tablePrefix)
	return slices.Contains(all, deletesOf(table)), err
}

// FileStates returns those of a table's data files that the catalog still has, by id.
func (t Tx) FileStates(ctx context.Context, table Table, ids []int64) (all []FileState, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	hasInlined, err := t.hasInlinedDeletes(ctx, table.ID)
	if err != nil {
		return nil, err
	}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), idsAtOnce) {
		files, err := t.fileStates(ctx, table, chunk, hasInlined)
		if err != nil {
			return nil, err
		}
		all = append(all, files...)
	}
	return all, nil
}

func (t Tx) fileStates(ctx context.Context, table Table, ids []int64, hasInlined bool) ([]FileState, error) {
	where := fmt.Sprintf("table_id = %d AND %s", table.ID, t.Address.Dialect.InRangeOf("data_file_id", ids))
	files, err := sqldb.All(ctx, t.q, func(f *FileState) []any {
		return append(f.fields(), &f.RowIDStart, &f.MappingID, &f.PartitionID, &f.PartialInfo)
	}, fmt.Sprintf("SELECT %s, row_id_start, %s, partition_id, coalesce(%s, '') FROM %s WHERE %s ORDER BY 1", t.readableColumns(DataFile),
		t.columnOr("data_file", "mapping_id", "NULL"), t.columnOr("data_file", "partial_file_info", "''"), t.table("data_file"), where))
	if err != nil {
		return nil, err
	}
	byID := map[int64]*FileState{}
	for i := range files {
		files[i].Path = table.Dir.Join(files[i].Path)
		byID[files[i].ID] = &files[i]
	}
	err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var deletes Readable
		var id int64
		err := rows.Scan(append(deletes.fields(), &id)...)
		if f, known := byID[id]; known {
			deletes.Path = table.Dir.Join(deletes.Path)
			f.DeleteFiles = append(f.DeleteFiles, deletes)
		}
		return err
	}, fmt.Sprintf("SELECT %s, data_file_id FROM %s WHERE %s ORDER BY 2, 1", t.readableColumns(DeleteFile), t.table("delete_file"), where))
	if err != nil || !hasInlined {
		return files, err
	}
	return files, sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var deleted InlinedDelete
		var id int64
		err := rows.Scan(&id, &deleted.Position, &deleted.Snapshot)
		if f, known := byID[id]; known {
			f.InlinedDeletes = append(f.InlinedDeletes, deleted)
		}
		return err
	}, fmt.Sprintf("SELECT file_id, row_id, begin_snapshot FROM %s WHERE %s ORDER BY 2, 3", t.table(deletesOf(table.ID)), t.Address.Dialect.InRangeOf("file_id", ids)))
}

// checkUnchanged fails with ErrTouched unless the files, which are in the order of their ids, are still as they were read.
func (t Tx) checkUnchanged(ctx context.Context, table Table, files []FileState) error {
	now, err := t.FileStates(ctx, table, storekit.Map(files, func(f FileState) int64 { return f.ID }))
	if err == nil && len(files) > 0 && !reflect.DeepEqual(now, files) {
		return ErrTouched
	}
	return err
}

// FilesWithDeletedRows returns the ids of the data files that have lost rows or have left the table. An id may come twice.
func (t Tx) FilesWithDeletedRows(ctx context.Context, table Table) ([]int64, error) {
	query := fmt.Sprintf("SELECT data_file_id FROM %s WHERE table_id = %d", t.table("data_file"), table.ID)
	if table.End != Current {
		return sqldb.Column[int64](ctx, t.q, query)
	}
	query += fmt.Sprintf(" AND end_snapshot IS NOT NULL UNION SELECT data_file_id FROM %s WHERE table_id = %d", t.table("delete_file"), table.ID)
	hasInlined, err := t.hasInlinedDeletes(ctx, table.ID)
	if err != nil {
		return nil, err
	}
	if hasInlined {
		query += " UNION SELECT file_id FROM " + t.table(deletesOf(table.ID))
	}
	return sqldb.Column[int64](ctx, t.q, query)
}

// FileIDs returns those of a table's data files that a snapshot from the given one on can have.
func (t Tx) FileIDs(ctx context.Context, table, since int64) ([]int64, error) {
	return sqldb.Column[int64](ctx, t.q, fmt.Sprintf("SELECT data_file_id FROM %s WHERE table_id = %d AND (end_snapshot IS NULL OR end_snapshot > %d) ORDER BY 1",
		t.table("data_file"), table, since))
}

// FilesWithValues returns, for each data file that has values in some of the columns, which those are.
func (t Tx) FilesWithValues(ctx context.Context, table int64, columns []int64) (map[int64][]int64, error) {
	files := map[int64][]int64{}
	if len(columns) == 0 {
		return files, nil
	}
	return files, t.EachFileStatistics(ctx, table, columns, nil, func(s FileStatistics) {
		if !s.IsAllNull() {
			files[s.File] = append(files[s.File], s.Column)
		}
	})
}
