package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const lakeTables = 10

// lake has ten tables. Each snapshot after the first adds one empty file with five rows of statistics,
// and every other file is superseded 20 snapshots later. The oldest nine tenths are 100 days old.
type lake struct {
	t             *testing.T
	address, data string
	snapshots     int
	// server is nil for a DuckDB file, which only one program can have open.
	server *sqldb.DB
}

func lakeInFile(t *testing.T, snapshots int) *lake {
	l := &lake{t: t, address: filepath.Join(t.TempDir(), "lake.ducklake"), snapshots: snapshots}
	l.inCatalog(l.fill)
	return l
}

func lakeOnPostgres(t *testing.T, snapshots int) *lake {
	db := testserver.Postgres(t)
	l := &lake{t: t, address: db.URL(), server: db.DB, snapshots: snapshots}
	l.inCatalog(l.fill)
	settle(t, db.DB)
	return l
}

func (l *lake) inCatalog(work func(*sample.Lake)) {
	db := l.server
	if db == nil {
		file, err := sqldb.OpenDuckDB(l.t.Context(), l.address, true)
		must(l.t, err)
		defer func() { must(l.t, file.Close()) }()
		db = file
	}
	work(&sample.Lake{DB: db})
}

func (l *lake) expired() int { return l.snapshots / 10 * 9 }

func (l *lake) path(file int) string {
	return fmt.Sprintf("%smain/t%d/ducklake-%036d.parquet", l.data, file%lakeTables+1, file)
}

func (l *lake) freed() map[int]bool {
	freed := map[int]bool{}
	for file := 2; file+20 <= l.expired(); file += 2 {
		freed[file] = true
	}
	return freed
}

func (l *lake) fill(s *sample.Lake) {
	l.data = l.t.TempDir() + "/"
	old := time.Now().UTC().AddDate(0, 0, -100)
	must(l.t, s.Create(l.t.Context(), l.data, old))
	insert := func(table, columns, rest string) {
		execAll(l.t, s.DB, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s", s.Name(table), columns, rest))
	}
	series := func(name string, last int) string {
		return fmt.Sprintf(" generate_series(1, %d) %s_(%[2]s) ", last, name)
	}
	tables, columns, files := series("t", lakeTables), series("c", 5), series("i", l.snapshots-1)
	table := fmt.Sprintf("i %% %d + 1", lakeTables)
	insert("table", "table_id, table_uuid, begin_snapshot, schema_id, table_name, path, path_is_relative",
		"t, gen_random_uuid(), 1, 0, 't' || t, 't' || t || '/', true FROM"+tables)
	insert("schema_versions", "begin_snapshot, schema_version, table_id", "1, 1, t FROM"+tables)
	insert("column", "column_id, begin_snapshot, table_id, column_order, column_name, column_type, nulls_allowed",
		"c, 1, t, c, 'c' || c, 'int64', true FROM"+tables+","+columns)
	insert("snapshot", "snapshot_id, snapshot_time, schema_version, next_catalog_id, next_file_id",
		fmt.Sprintf("i, to_timestamp(%d + i / 10.0 + CASE WHEN i < %d THEN 0 ELSE 50 * 86400 END), 1, %d, i + 1 FROM%s",
			old.Unix(), l.expired(), lakeTables+1, files))
	insert("snapshot_changes", "snapshot_id, changes_made", "i, 'inserted_into_table:' || ("+table+") FROM"+files)
	insert("data_file", "data_file_id, table_id, begin_snapshot, end_snapshot, path, path_is_relative, file_format, record_count, file_size_bytes, footer_size, row_id_start",
		fmt.Sprintf("i, %s, i, CASE WHEN i %% 2 = 0 AND i + 20 < %d THEN i + 20 END, 'ducklake-' || lpad(i::text, 36, '0') || '.parquet', true, 'parquet', 1, 0, 0, i FROM%s",
			table, l.snapshots, files))
	insert("file_column_stats", "data_file_id, table_id, column_id, column_size_bytes, value_count, null_count, min_value, max_value",
		"i, "+table+", c, 8, 1, 0, i::text, i::text FROM"+files+","+columns+"ORDER BY 1, 3")

	for file := 1; file < l.snapshots; file++ {
		if file <= lakeTables {
			must(l.t, os.MkdirAll(filepath.Dir(l.path(file)), 0o700))
		}
		must(l.t, os.WriteFile(l.path(file), nil, 0o600))
	}
}

// checkExpired makes sure that exactly the freed files are gone, and sums up the catalog's rows.
func (l *lake) checkExpired() (rows string) {
	freed, wanted := l.freed(), map[string]bool{}
	for file := 1; file < l.snapshots; file++ {
		if !freed[file] {
			wanted[l.path(file)] = true
		}
	}
	bucket, err := blob.Open(l.t.Context(), blob.Place{Key: l.data}, blob.Options{})
	must(l.t, err)
	found := 0
	for object, err := range bucket.List(l.t.Context(), l.data) {
		must(l.t, err)
		found++
		if !wanted[object.Key] {
			l.t.Fatalf("%s is still there", object.Key)
		}
	}
	same(l.t, "files left", found, len(wanted))

	l.inCatalog(func(s *sample.Lake) {
		for _, table := range []struct {
			name, id string
			rows     int
		}{
			{"snapshot", "snapshot_id", l.snapshots - l.expired()}, {"snapshot_changes", "snapshot_id", l.snapshots - l.expired()},
			{"data_file", "data_file_id", found}, {"file_column_stats", "data_file_id", 5 * found}, {"files_scheduled_for_deletion", "data_file_id", 0},
		} {
			same(l.t, "rows of "+table.name, value[int](l.t, s.DB, "SELECT count(*) FROM "+s.Name(table.name)), table.rows)
			rows += value[string](l.t, s.DB, fmt.Sprintf("SELECT coalesce(md5(string_agg(%s::text, ',' ORDER BY %[1]s)), '') FROM %s", table.id, s.Name(table.name)))
		}
	})
	return rows
}
