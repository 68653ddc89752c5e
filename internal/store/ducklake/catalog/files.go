package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// FileKind is the catalog table that a file is in. Both kinds draw their ids from one counter.
type FileKind string

// The kinds.
const (
	DataFile   FileKind = "data_file"
	DeleteFile FileKind = "delete_file"
)

// FileKinds lists them, data files first.
var FileKinds = []FileKind{DataFile, DeleteFile}

func (k FileKind) idColumn() string {
	if k == Queue {
		k = DataFile
	}
	return string(k) + "_id"
}

// File is a data file or a delete file. Its encryption key is never read.
type File struct {
	Kind    FileKind
	ID      int64
	TableID int64
	// DataFileID is the file itself, or the one that a delete file applies to.
	DataFileID int64
	Span
	Path       Path
	Size       int64
	FooterSize *int64
}

// EachFileOf visits the data files and then the delete files of some tables. With nil, it visits those of all.
func (t Tx) EachFileOf(ctx context.Context, tables Tables, chosen map[int64]bool, visit func(File) error) error {
	where := "1 = 1"
	if chosen != nil {
		where = "table_id IN (" + sqldb.IDList(slices.AppendSeq([]int64{-1}, maps.Keys(chosen))) + ")" // a list must not be empty
	}
	for _, kind := range FileKinds {
		if err := t.eachFile(ctx, tables, kind, where+" ORDER BY 1", visit); err != nil {
			return err
		}
	}
	return nil
}

// FilesAt returns a table's files of one kind in a snapshot, by id.
func (t Tx) FilesAt(ctx context.Context, table Table, kind FileKind, snapshot int64) (files []File, err error) {
	where := fmt.Sprintf("table_id = %d AND begin_snapshot <= %d AND (end_snapshot IS NULL OR end_snapshot > %[2]d) ORDER BY 1", table.ID, snapshot)
	err = t.eachFile(ctx, Tables{table}, kind, where, func(f File) error {
		files = append(files, f)
		return nil
	})
	return files, err
}

func (t Tx) eachFile(ctx context.Context, tables Tables, kind FileKind, where string, visit func(File) error) error {
	dirs, err := tables.dirs()
	if err != nil {
		return err
	}
	query := fmt.Sprintf("SELECT %s, table_id, data_file_id, %s, path, path_is_relative, coalesce(file_size_bytes, 0), coalesce(footer_size, -1) FROM %s f WHERE %s",
		kind.idColumn(), spanColumns, t.table(string(kind)), where)
	f := File{Kind: kind}
	var footerSize int64
	fields := []any{&f.ID, &f.TableID, &f.DataFileID, &f.Begin, &f.End, &f.Path.Text, &f.Path.Relative, &f.Size, &footerSize}
	return t.eachRow(ctx, query, string(kind)+" %d", fields, func() error {
		dir, known := dirs[f.TableID]
		if !known && f.Path.Relative {
			return fmt.Errorf("%s %d belongs to table %d, which the catalog lacks, so it cannot be placed", kind, f.ID, f.TableID)
		}
		f.Path = dir.Join(f.Path)
		f.FooterSize = nil
		if footerSize >= 0 { // both drivers are slow to fill in a pointer
			f.FooterSize = new(footerSize)
		}
		return visit(f)
	})
}

// Queued is a row of the deletion queue.
type Queued struct {
	FileID int64
	Path   Path
	Since  time.Time
}

// EachQueued visits the queue's rows, by id.
func (t Tx) EachQueued(ctx context.Context, visit func(Queued) error) error {
	return t.eachQueued(ctx, "1 = 1 ORDER BY 1", visit)
}

// EachQueuedOf visits the queue's rows for some files.
func (t Tx) EachQueuedOf(ctx context.Context, ids []int64, visit func(Queued) error) error {
	for chunk := range slices.Chunk(ids, idsAtOnce) {
		pages, err := t.onPages(ctx, queuedIDs, slices.Min(chunk), slices.Max(chunk))
		if err == nil {
			err = t.eachQueued(ctx, t.Address.Dialect.InRangeOf("data_file_id", chunk)+pages, visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t Tx) eachQueued(ctx context.Context, where string, visit func(Queued) error) error {
	var q Queued
	query := "SELECT data_file_id, path, path_is_relative, schedule_start FROM " + t.table(queueTable) + " WHERE " + where
	fields := []any{&q.FileID, &q.Path.Text, &q.Path.Relative, timeField(&q.Since)}
	return t.eachRow(ctx, query, "file %d in the deletion queue", fields, func() error { return visit(q) })
}

// Unqueue takes files out of the deletion queue.
func (t Tx) Unqueue(ctx context.Context, ids []int64) error {
	return t.deleteBy(ctx, "data_file_id", ids, queueTable)
}

func (t Tx) insert(ctx context.Context, table string, columns []string, rows [][]any) error {
	return t.Address.Dialect.Insert(ctx, t.q, t.table(table), columns, rows)
}

// deleteBy removes rows by id from those of the tables that have the column.
func (t Tx) deleteBy(ctx context.Context, column string, ids []int64, tables ...string) error {
	for chunk := range slices.Chunk(ids, idsAtOnce) {
		where := t.Address.Dialect.InRangeOf(column, chunk)
		for _, table := range tables {
			if !t.has(table, column) {
				continue
			}
			pages, err := t.onPages(ctx, mappedColumn{table, column}, slices.Min(chunk), slices.Max(chunk))
			if err == nil {
				err = sqldb.ExecAll(ctx, t.q, "DELETE FROM "+t.table(table)+" WHERE "+where+pages)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
