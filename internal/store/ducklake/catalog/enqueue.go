package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

var queueColumns = []string{"data_file_id", "path", "path_is_relative", "schedule_start"}

// movedFile has left its table for the deletion queue.
type movedFile struct{ id, table int64 }

func idsOf(files []movedFile) []int64 {
	return storekit.Map(files, func(f movedFile) int64 { return f.id })
}

// moveToQueue takes the files that meet a condition on f out of their table, and queues them.
func (t Tx) moveToQueue(ctx context.Context, tables Tables, kind FileKind, where string, now time.Time) (moved []movedFile, err error) {
	if t.Address.Dialect == sqldb.Postgres {
		return t.moveOnServer(ctx, tables, kind, where, now)
	}
	var files []File
	err = t.eachFile(ctx, tables, kind, where, func(f File) error {
		files = append(files, f)
		moved = append(moved, movedFile{f.ID, f.TableID})
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := t.enqueue(ctx, files, now); err != nil {
		return nil, err
	}
	return moved, t.deleteBy(ctx, kind.idColumn(), idsOf(moved), string(kind))
}

// moveOnServer is moveToQueue in one statement, so that no path is sent either way. It joins paths as Path.Join does.
func (t Tx) moveOnServer(ctx context.Context, tables Tables, kind FileKind, where string, now time.Time) (moved []movedFile, err error) {
	dirs, err := tables.dirs()
	if err != nil {
		return nil, err
	}
	var ids []int64
	var texts []string
	var relative []bool
	for id, dir := range dirs {
		ids = append(ids, id)
		texts = append(texts, dir.Text)
		relative = append(relative, dir.Relative)
	}
	statement := fmt.Sprintf(`WITH deleted AS (DELETE FROM %s f WHERE %s RETURNING %s AS id, table_id, path, path_is_relative),
		placed AS (SELECT id, table_id, path_is_relative AND dir_is_relative AS path_is_relative,
			CASE path_is_relative WHEN true THEN dir || path WHEN false THEN path END AS path
			FROM deleted LEFT JOIN unnest($1::bigint[], $2::text[], $3::boolean[]) AS dirs (table_id, dir, dir_is_relative) USING (table_id)),
		queued AS (INSERT INTO %s (%s) SELECT id, path, path_is_relative, $4::timestamptz FROM placed)
		SELECT id, table_id, path IS NOT NULL FROM placed`,
		t.table(string(kind)), where, kind.idColumn(), t.table(queueTable), strings.Join(queueColumns, ","))
	var f movedFile
	var isPlaced bool
	fields := []any{&f.id, &f.table, &isPlaced}
	err = sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		if err := rows.Scan(fields...); err != nil {
			return fmt.Errorf("%s %d: %w", kind, f.id, err)
		}
		if !isPlaced {
			return fmt.Errorf("%s %d has no path, or belongs to table %d and the catalog lacks that, so it cannot be placed", kind, f.id, f.table)
		}
		moved = append(moved, f)
		return nil
	}, statement, ids, texts, relative, TimeValue(sqldb.Postgres, now))
	return moved, err
}

func (t Tx) enqueue(ctx context.Context, files []File, now time.Time) error {
	since := TimeValue(t.Address.Dialect, now)
	if len(files) > 0 && t.Address.Dialect == sqldb.DuckDB {
		// It binds three lists much faster than thousands of values.
		ids, paths, relative := make([]int64, len(files)), make([]string, len(files)), make([]bool, len(files))
		for i, f := range files {
			ids[i], paths[i], relative[i] = f.ID, f.Path.Text, f.Path.Relative
		}
		_, err := t.q.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::boolean[]), $4::timestamptz",
			t.table(queueTable), strings.Join(queueColumns, ",")), ids, paths, relative, since)
		return err
	}
	rows := make([][]any, len(files))
	for i, f := range files {
		rows[i] = []any{f.ID, f.Path.Text, f.Path.Relative, since}
	}
	return t.insert(ctx, queueTable, queueColumns, rows)
}
