package ducklake_test

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

// sharedDialects let another writer in while keeptil has the catalog open.
var sharedDialects = []sqldb.Dialect{sqldb.SQLite, sqldb.Postgres, sqldb.MySQL}

func (w *world) openCatalog() *catalog.Catalog {
	var address sqldb.Address
	must(w.t, address.UnmarshalText([]byte(w.address())))
	c, err := catalog.Open(w.t.Context(), address, "", true)
	must(w.t, err)
	w.t.Cleanup(func() { must(w.t, c.Close()) })
	return c
}

// column runs a query with one column, and takes {} for the table.
func (w *world) column(table, query string) (values []string) {
	w.open(func() {
		var err error
		values, err = sqldb.Column[string](w.t.Context(), w.DB, strings.ReplaceAll(query, "{}", w.Name(table)))
		must(w.t, err)
	})
	return values
}

// twoFiles is a lake whose table 1 has the files 0 and 1, and whose newest snapshot is 2.
func twoFiles(t *testing.T, dialect sqldb.Dialect) *world {
	if !sqldb.HasDuckDB() {
		newDatabase(t, sqldb.DuckDB, "") // it skips the test
	}
	t.Chdir(t.TempDir())
	w := newWorld(t, dialect)
	w.commit(9, func(c *sample.Commit) { c.Insert("t", rows(0, 2)...) })
	w.commit(8, func(c *sample.Commit) { c.Insert("t", rows(2, 2)...) })
	return w
}

// rewriteBoth is what the extension does to the copy when it rewrites the two files as one.
const rewriteBoth = `INSERT INTO ducklake_snapshot SELECT 3, now(), schema_version, next_catalog_id, 3 FROM ducklake_snapshot;
	INSERT INTO ducklake_data_file SELECT * REPLACE (2 AS data_file_id, 3 AS begin_snapshot, 'it''s, "new".parquet' AS path) FROM ducklake_data_file WHERE data_file_id = 0;
	INSERT INTO ducklake_file_column_stats SELECT * REPLACE (2 AS data_file_id, '' AS min_value) FROM ducklake_file_column_stats WHERE data_file_id = 0;
	UPDATE ducklake_data_file SET end_snapshot = 3 WHERE data_file_id < 2;
	UPDATE ducklake_table_stats SET record_count = 2`

// editCopy extracts table 1, and has plain DuckDB stand in for the extension.
func editCopy(t *testing.T, c *catalog.Catalog, statements string) (*catalog.Edits, error) {
	extract, err := c.Extract(t.Context(), 1, t.TempDir())
	must(t, err)
	db, err := sql.Open("duckdb", "?autoinstall_known_extensions=false")
	must(t, err)
	defer db.Close()
	attach := fmt.Sprintf("ATTACH %s AS %s; USE %[2]s", sqldb.Literal(extract.File()), catalog.CopyName)
	_, err = db.ExecContext(t.Context(), strings.Join(slices.Concat(extract.Load(), []string{attach, statements}, extract.Compare()), ";\n"))
	must(t, err)
	return extract.Edits()
}

func TestASwapIsCarriedOverPastAnInsert(t *testing.T) {
	for _, dialect := range sharedDialects {
		t.Run(string(dialect), func(t *testing.T) {
			w := twoFiles(t, dialect)
			c := w.openCatalog()
			edits, err := editCopy(t, c, rewriteBoth)
			must(t, err)
			w.commit(7, func(c *sample.Commit) { c.Insert("t", rows(4, 2)...) })
			w.replace("other", 6, 5)
			must(t, c.CarryOver(t.Context(), edits, false, w.now))

			equal(t, "the declaration", []string{"rewrite_delete:1,inline_flush:1"}, w.column("snapshot_changes", "SELECT changes_made FROM {} WHERE snapshot_id = 6"))
			equal(t, "the next file id", []string{"6"}, w.column("snapshot", "SELECT next_file_id FROM {} WHERE snapshot_id = 6"))
			equal(t, "the ends of the files", []string{"6", "6", "0", "0"}, w.column("data_file", "SELECT coalesce(end_snapshot, 0) FROM {} WHERE table_id = 1 ORDER BY data_file_id"))
			equal(t, "the new file", []string{`it's, "new".parquet`}, w.column("data_file", "SELECT path FROM {} WHERE data_file_id = 5 AND begin_snapshot = 6 AND path_is_relative"))
			equal(t, "its statistics", []string{"", "", ""}, w.column("file_column_stats", "SELECT min_value FROM {} WHERE data_file_id = 5 AND contains_nan IS NULL"))
			equal(t, "the table's count, with the inserted rows", []string{"6"}, w.column("table_stats", "SELECT record_count FROM {} WHERE table_id = 1"))
		})
	}
}

func TestASwapGivesWayToAllButAnInsert(t *testing.T) {
	deleteOne := func(w *world) {
		w.commit(7, func(c *sample.Commit) { c.Delete("t", func(r sample.Row) bool { return r.ID == 0 }) })
	}
	for name, interfere := range map[string]func(*world){
		"a delete": deleteOne,
		"a drop":   func(w *world) { w.commit(7, func(c *sample.Commit) { c.Drop("t") }) },
		"an inlined delete": func(w *world) {
			w.commit(7, func(*sample.Commit) {})
			w.exec("snapshot_changes", "UPDATE {} SET changes_made = 'inlined_insert:1,inlined_delete:1' WHERE snapshot_id = 3")
		},
		"a delete whose snapshot has expired": func(w *world) {
			deleteOne(w)
			w.replace("other", 6)
			w.verb("expire-snapshots", "--versions", "3").exits(0)
		},
	} {
		for _, dialect := range sharedDialects {
			t.Run(name+" on "+string(dialect), func(t *testing.T) {
				w := twoFiles(t, dialect)
				c := w.openCatalog()
				edits, err := editCopy(t, c, rewriteBoth)
				must(t, err)
				interfere(w)
				before := w.snapshots()
				if err := c.CarryOver(t.Context(), edits, false, w.now); !errors.Is(err, catalog.ErrTouched) {
					t.Fatal(err)
				}
				equal(t, "the snapshots", before, w.snapshots())
			})
		}
	}
}

func TestASwapWaitsForAWriterWhoIsCommitting(t *testing.T) {
	w := twoFiles(t, sqldb.Postgres)
	c := w.openCatalog()
	for id, changes := range []string{3: "inserted_into_table:1", 5: "inlined_delete:1"} {
		if changes == "" {
			continue
		}
		tx, err := w.server.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = tx.ExecContext(t.Context(), fmt.Sprintf(
			"INSERT INTO ducklake_snapshot VALUES (%d, now(), 1, 2, 9); INSERT INTO ducklake_snapshot_changes VALUES (%[1]d, '%s')", id, changes))
		must(t, err)
		swapped := make(chan error, 1)
		go func() {
			swapped <- c.Swap(t.Context(), catalog.Swap{Table: 1, Base: int64(id - 1), Now: w.now}, func(catalog.Tx, catalog.Slot) error { return nil })
		}()
		for len(swapped) == 0 && len(w.column("", "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
		must(t, tx.Commit())
		equal(t, "whether the swap gave way to "+changes, id == 5, errors.Is(<-swapped, catalog.ErrTouched))
	}
	equal(t, "the snapshots", []int64{0, 1, 2, 3, 4, 5}, w.snapshots())
}

func TestEditsThatKeeptilDoesNotKnowAreRefused(t *testing.T) {
	c := twoFiles(t, sqldb.SQLite).openCatalog()
	_, err := editCopy(t, c, rewriteBoth+"; UPDATE ducklake_column SET column_type = 'int32'")
	mentions(t, fmt.Sprint(err), "ducklake_column", "cannot carry over")
	edits, err := editCopy(t, c, "SELECT 1")
	must(t, err)
	equal(t, "whether no change gives no edits", true, edits == nil)
}

func TestARecentSnapshotLeavesATombstoneForADay(t *testing.T) {
	for _, dialect := range sharedDialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Chdir(t.TempDir())
			w := newWorld(t, dialect)
			w.replace("t", 9, 0, 0, 0)
			described := func() []string {
				return w.column("snapshot_changes", "SELECT snapshot_id FROM {} WHERE changes_made LIKE '%deleted_from_table:1%' ORDER BY 1")
			}
			w.verb("expire-snapshots", "--versions", "0,1,2").exits(0)
			equal(t, "the snapshots", []snapshotRow{{3}, {4}}, rowsIn[snapshotRow](w.verb("snapshots", "--json")))
			equal(t, "the changes that a writer finds", []string{"2", "3", "4"}, described())

			// The server's clock cannot be moved on, so the tombstone is moved back.
			w.exec("snapshot_changes", "UPDATE {} SET commit_extra_info = '"+w.ago(2).UTC().Format(time.RFC3339)+"' WHERE snapshot_id = 2")
			w.verb("expire-snapshots", "--versions", "3").exits(0)
			equal(t, "the changes two days later", []string{"3", "4"}, described())
		})
	}
}

func TestAKilledRunsCopyOfTheCatalogIsRemoved(t *testing.T) {
	w := twoFiles(t, sqldb.SQLite)
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	// This program keeps the folder that it is given under a second name, as if keeptil had died.
	program := w.dir + "/duckdb"
	must(t, os.WriteFile(program, []byte(`#!/bin/sh
grep -q copy.duckdb || { printf 'keeptil-answer\nv1.5.1\n'; exit; }
for dir in "$TMPDIR"/keeptil-compact-*; do cp -r "$dir" "$dir"1; done
exit 1`), 0o700))
	w.verb("merge-adjacent-files", "--duckdb", program).exits(1)
	if len(filesUnder(t, scratch)) == 0 {
		t.Fatal("no copy was left")
	}
	w.verb("cleanup-old-files", "--all").exits(0)
	equal(t, "the files left", nil, filesUnder(t, scratch))
}
