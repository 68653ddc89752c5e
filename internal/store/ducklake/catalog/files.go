package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	dirs := map[int64]Path{}
	for _, table := range tables {
		if dir, seen := dirs[table.ID]; seen && dir != table.Dir {
			return fmt.Errorf("table %s has two folders, %q and %q, so its files cannot be placed", table.FullName(), dir.Text, table.Dir.Text)
		}
		dirs[table.ID] = table.Dir
	}
	query := fmt.Sprintf("SELECT %s, table_id, data_file_id, %s, path, path_is_relative, coalesce(file_size_bytes, 0), footer_size FROM %s f WHERE %s",
		kind.idColumn(), spanColumns, t.table(string(kind)), where)
	f := File{Kind: kind}
	fields := []any{&f.ID, &f.TableID, &f.DataFileID, &f.Begin, &f.End, &f.Path.Text, &f.Path.Relative, &f.Size, &f.FooterSize}
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return fmt.Errorf("%s %d: %w", kind, f.ID, err)
		}
		dir, known := dirs[f.TableID]
		if !known && f.Path.Relative {
			return fmt.Errorf("%s %d belongs to table %d, which the catalog lacks, so it cannot be placed", kind, f.ID, f.TableID)
		}
		f.Path = dir.Join(f.Path)
		return visit(f)
	}, query)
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
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var q Queued
		if err := rows.Scan(&q.FileID, &q.Path.Text, &q.Path.Relative, sqldb.Instant{Into: &q.Since}); err != nil {
			return fmt.Errorf("file %d in the deletion queue: %w", q.FileID, errors.Unwrap(err))
		}
		return visit(q)
	}, "SELECT data_file_id, path, path_is_relative, schedule_start FROM "+t.table(queueTable)+" WHERE "+where)
}

// Unqueue takes files out of the deletion queue.
func (t Tx) Unqueue(ctx context.Context, ids []int64) error {
	return t.deleteBy(ctx, "data_file_id", ids, queueTable)
}

func (t Tx) enqueue(ctx context.Context, files []File, now time.Time) error {
	since := TimeValue(t.Address.Dialect, now)
	columns := []string{"data_file_id", "path", "path_is_relative", "schedule_start"}
	dialect := t.Address.Dialect
	if len(files) > 0 && (dialect == sqldb.Postgres || dialect == sqldb.DuckDB) {
		// These two take lists, and bind three of them much faster than thousands of values.
		ids, paths, relative := make([]int64, len(files)), make([]string, len(files)), make([]bool, len(files))
		for i, f := range files {
			ids[i], paths[i], relative[i] = f.ID, f.Path.Text, f.Path.Relative
		}
		_, err := t.q.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::boolean[]), $4::timestamptz",
			t.table(queueTable), strings.Join(columns, ",")), ids, paths, relative, since)
		return err
	}
	rows := make([][]any, len(files))
	for i, f := range files {
		rows[i] = []any{f.ID, f.Path.Text, f.Path.Relative, since}
	}
	return t.insert(ctx, queueTable, columns, rows)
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
