package ducklake_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// withExtension is a lake in a DuckDB file, for the real extension to work on.
func withExtension(t *testing.T) *world {
	needExtension(t)
	t.Chdir(t.TempDir())
	return newWorld(t, sqldb.DuckDB)
}

func (w *world) ask(catalog, query string) string {
	cmd := exec.CommandContext(w.t.Context(), "duckdb", "-bail", "-csv", "-noheader", "-c", "ATTACH "+sqldb.Literal("ducklake:"+catalog)+" AS lake; USE lake; "+query)
	cmd.Dir = w.dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v: %s", query, err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestTheExtensionReadsACleanedLakeAndItsBackup(t *testing.T) {
	w := withExtension(t)
	w.replace("t", 90, 60, 20)
	w.commit(10, func(c *sample.Commit) { c.Delete("t", func(r sample.Row) bool { return r.ID == 20 }) })
	b := w.bench(sweepAll)
	b.Hold("case", "snapshot/1")
	b.MustApply()
	equal(t, "the snapshots", []int64{1, 3, 4}, w.snapshots())
	backup := rowsIn[ducklake.Backup](w.verb("backup", ".", "--json"))[0]
	for _, catalog := range []string{w.file, backup.Catalog} {
		equal(t, "the rows", "181\n41\n21\n28", w.ask(catalog,
			"SELECT sum(id) FROM t AT (VERSION => 1); SELECT sum(id) FROM t AT (VERSION => 3); SELECT sum(id) FROM t; INSERT INTO t VALUES (7, 'x', 0); SELECT sum(id) FROM t"))
	}
}

func TestTheDelegatedVerbs(t *testing.T) {
	w := withExtension(t)
	const table = "it's; odd"
	for first := range 3 {
		w.commit(9-first, func(c *sample.Commit) { c.Insert(table, rows(first*100, 100)...) })
	}
	w.ask(w.file, `INSERT INTO "it's; odd" VALUES (1000, 'inlined', 0)`)
	w.verb("flush-inlined-data", "--dry-run", "--json").exits(0, `[{"schema_name":"main","table_name":"it's; odd"}]`)
	w.verb("flush-inlined-data", "--json").exits(0, `"rows_flushed":1`)
	w.verb("merge-adjacent-files", "--table", table, "--max-file-size", "1MB", "--json").exits(0, `"files_processed":4,"files_created":1`)
	w.ask(w.file, `DELETE FROM "it's; odd" WHERE id < 50`)
	w.verb("rewrite-data-files", "--json").exits(0, "[]")
	w.verb("rewrite-data-files", "--delete-threshold", "0.1", "--json").exits(0, `"files_processed":1,"files_created":1`)
	equal(t, "the rows", "251", w.ask(w.file, `SELECT count(*) FROM "it's; odd"`))
}

func TestEraseDeletedErasesUnlessHeld(t *testing.T) {
	w := withExtension(t)
	const secret = "forget-me"
	for _, table := range []string{"free", "held"} {
		w.commit(9, func(c *sample.Commit) { c.Insert(table, append(rows(0, 50), sample.Row{ID: 50, Customer: secret})...) })
	}
	w.ask(w.file, "DELETE FROM free WHERE id = 50; DELETE FROM held WHERE id = 50")
	stillStored := func() (tables []string) {
		for _, key := range w.stored() {
			content, err := os.ReadFile(w.Data.Key + key)
			must(t, err)
			if bytes.Contains(content, []byte(secret)) {
				tables = append(tables, strings.Split(key, "/")[1])
			}
		}
		return tables
	}
	b := w.bench("compact: {erase_deleted: 0s}\nsnapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 0s}")
	b.Hold("case", "table/main.held")
	report := b.MustApply()
	equal(t, "the tables rewritten and held", []int64{1, 1}, []int64{report.Rules[0].Done.Items, report.Rules[0].Held.Items})
	equal(t, "where the row is", []string{"free", "held"}, stillStored())
	b.Release("case")
	b.MustApply()
	b.MustApply()
	equal(t, "where the row is at the end", nil, stillStored())
	equal(t, "the rows", "50\n50", w.ask(w.file, "SELECT count(*) FROM free; SELECT count(*) FROM held"))
}

// DuckDB needs no driver for these, since it only sees a copy.
func TestCompactionOnSQLiteAndMySQL(t *testing.T) {
	needExtension(t)
	for _, dialect := range []sqldb.Dialect{sqldb.SQLite, sqldb.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			w := twoFiles(t, dialect)
			w.commit(7, func(c *sample.Commit) { c.Delete("t", func(r sample.Row) bool { return r.ID == 0 }) })
			w.exec("inlined_data_1_1", "CREATE TABLE {} (row_id BIGINT, begin_snapshot BIGINT, end_snapshot BIGINT, id BIGINT, customer TEXT, cents BIGINT)")
			w.exec("inlined_data_1_1", "INSERT INTO {} VALUES (4, 2, NULL, 4, 'it''s', 0), (5, 2, 3, 5, 'deleted', 0)")
			w.exec("inlined_data_tables", "INSERT INTO {} VALUES (1, 'ducklake_inlined_data_1_1', 1)")
			t.Chdir(t.TempDir())
			for _, verb := range slices.Backward(compactingVerbs) {
				w.verb(append(verb, "--json")...).exits(0, `"table_name":"t"`)
			}

			files := rowsIn[ducklake.ListedFile](w.verb("list-files", "--json"))
			equal(t, "the live files", 1, len(files))
			output, err := exec.CommandContext(t.Context(), "duckdb", "-list", "-noheader", "-c",
				"SELECT id, customer FROM read_parquet("+sqldb.Literal(files[0].Path)+") ORDER BY id").CombinedOutput()
			must(t, err)
			equal(t, "its rows", strings.ReplaceAll("1|%\n2|%\n3|%\n4|it's\n", "%", planted), string(output))
			equal(t, "the inlined rows", nil, w.column("inlined_data_1_1", "SELECT id FROM {}"))
		})
	}
}

func TestCompactionOfAnEncryptedLakeInABucket(t *testing.T) {
	needExtension(t)
	t.Chdir(t.TempDir())
	bucket := testserver.S3(t)
	w := newWorld(t, sqldb.Postgres)
	w.exec("metadata", "UPDATE {} SET value = 'true' WHERE key = 'encrypted'")
	w.exec("metadata", "UPDATE {} SET value = 's3://"+bucket.Name+"/lake/' WHERE key = 'data_path'")
	secret := fmt.Sprintf("CREATE SECRET (TYPE s3, KEY_ID '%s', SECRET '%s', ENDPOINT '%s', USE_SSL false, URL_STYLE 'path')",
		testserver.AccessKeyID, testserver.Password, bucket.Address)
	session := w.newWriter(t)
	session.do(secret)
	session.fill("t")
	report := w.bench(fmt.Sprintf("compact: {erase_deleted: 0s, merge: true}\nstorage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s}",
		bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)).MustApply()
	equal(t, "the tables compacted", 1, report.Rules[0].Done.Items)
	session.matchesModel("t")
	equal(t, "the live files that have a key", []string{"1"}, w.column("data_file", "SELECT count(encryption_key) FROM {} WHERE end_snapshot IS NULL"))
}
