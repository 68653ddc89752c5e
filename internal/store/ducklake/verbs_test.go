package ducklake_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

type snapshotRow struct {
	ID int64 `json:"snapshot_id"`
}

func TestBadUsageChangesNothing(t *testing.T) {
	w := aged(t)
	before := w.dump()
	for line, said := range map[string]string{
		"expire-snapshots": "older-than",
		"expire-snapshots --older-than=1d --versions=1": "none of the others",
		"expire-snapshots --older-than=6m":              "6mo for months",
		"expire-snapshots --older-than=90":              "has no unit",
		"expire-snapshots --older-than=-30d":            "negative",
		"expire-snapshots --older-than=":                "ISO 8601",
		"expire-snapshots --versions=1,x":               "not a snapshot id",
		"expire-snapshots --versions=":                  "no snapshot",
		"cleanup-old-files":                             "older-than",
		"cleanup-old-files --all=false":                 "--older-than or --all",
		"set-option expire_older_then 1d":               `did you mean "expire_older_than"`,
		"set-option expire_older_than P7D":              "P7D",
		"set-option expire_older_than 1d --table=t":     "whole lake",
		"set-option auto_compact false --table=u":       `no table "u"`,
		"rewrite-data-files --delete-threshold=2":       "from 0 to 1",
		"list-files --snapshot-version=77":              "no snapshot 77",
		"backup s3://bucket/x":                          "local folder",
		"backup " + w.Data.Key:                          "inside the lake's data path",
	} {
		w.verb(strings.Fields(line)...).exits(2, said)
	}
	equal(t, "the catalog", before, w.dump())
}

func TestADryRunLeavesNoTrace(t *testing.T) {
	w := aged(t)
	w.verb("expire-snapshots", "--versions", "1").exits(0)
	w.stray("main/t/ducklake-lost.parquet", 50)
	t.Chdir(t.TempDir())
	catalog, files := w.dump(), w.stored()
	for line, count := range map[string]int{
		"expire-snapshots --older-than 30d": 2, "cleanup-old-files --all": 1, "delete-orphaned-files --older-than 2020-01-01": 0,
		"delete-orphaned-files --older-than 7d": 1, "set-option delete_older_than 1w": 1, "backup here": 1, "checkpoint": 6,
	} {
		equal(t, "the rows of "+line, count, len(rowsIn[struct{}](w.verb(strings.Fields(line+" --dry-run --json")...))))
	}
	equal(t, "the catalog", catalog, w.dump())
	equal(t, "the files", files, w.stored())
	equal(t, "the working directory", nil, filesUnder(t, "."))
}

func TestWhichLake(t *testing.T) {
	w, other := aged(t), newWorld(t, sqldb.SQLite)
	snapshots := func(args ...string) result {
		return run(t, time.Now, append([]string{"ducklake", "snapshots", "--json"}, args...)...)
	}
	snapshots().exits(2, "--catalog or KEEPTIL_CATALOG")
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy("")), 0o600))
	equal(t, "the policy's lake", 5, len(rowsIn[snapshotRow](snapshots())))
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy("")+"  second: {kind: ducklake, catalog: x.ducklake}\n"), 0o600))
	snapshots().exits(2, "subject, second")
	t.Setenv("KEEPTIL_CATALOG", "ducklake:"+other.address())
	equal(t, "the variable's lake", 1, len(rowsIn[snapshotRow](snapshots())))
	equal(t, "the flag's lake", 5, len(rowsIn[snapshotRow](snapshots("--catalog", w.address()))))
	snapshots("--catalog", "misspelt.ducklake").exits(1, "no such file")
	equal(t, "the working directory", []string{"keeptil.yaml"}, filesUnder(t, "."))
}

func TestAPasswordIsNeverShown(t *testing.T) {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.Postgres)
	w.replace("t", 90, 60)
	for catalog, code := range map[string]int{
		w.address(): 0, strings.Replace(w.address(), w.server.Name, "absent", 1): 1,
		"postgres:dbname=x password='" + testserver.Password: 2, "postgres://u:" + testserver.Password + "@[bad/x": 2,
	} {
		got := run(t, time.Now, "ducklake", "expire-snapshots", "--older-than", "now", "--catalog", catalog).exits(code)
		said := got.stdout + got.stderr + run(t, time.Now, "audit", "list", "--json").stdout
		if strings.Contains(said, testserver.Password) {
			t.Error(said)
		}
	}
}

func TestInspection(t *testing.T) {
	w := aged(t)
	w.commit(5, func(c *sample.Commit) { c.Insert("big\x1b[2J", rows(0, 3000)...) })
	w.commit(4, func(c *sample.Commit) { c.Delete("t", func(r sample.Row) bool { return r.ID == 10 }) })
	w.exec("data_file", "UPDATE {} SET encryption_key = 'the-file-key'")

	equal(t, "the snapshots of t", []snapshotRow{{1}, {2}, {3}, {4}, {6}}, rowsIn[snapshotRow](w.verb("snapshots", "--table", "T", "--json")))
	sizeOf := func(key string) int64 {
		info, err := os.Stat(w.Data.Key + key)
		must(t, err)
		return info.Size()
	}
	info, files := rowsIn[ducklake.TableInfo](w.verb("table-info", "--table", "main.t", "--json"))[0], w.reads[6]["t"]
	equal(t, "the figures", []int64{1, sizeOf(files[0]), 1, sizeOf(files[1])}, []int64{info.Files, info.Bytes, info.DeleteFiles, info.DeleteFileBytes})
	text := w.verb("table-info").exits(0, strings.Repeat("█", 30), "█░").stdout +
		w.verb("list-files").exits(0, files[1]).stdout +
		w.verb("list-files", "--json", "--snapshot-time", "-30d").exits(0, w.reads[2]["t"][0]).stdout
	if strings.Contains(text, "the-file-key") || strings.Contains(text, "\x1b") {
		t.Errorf("a key or a control character got out: %q", text)
	}
	w.verb("set-option", "target_file_size", "5MB", "--table", "t").exits(0)
	w.verb("options", "--json").exits(0, `{"option_name":"target_file_size","value":"5000000","scope":"TABLE","scope_entry":"main.t"}`)
}

func TestWithoutDuckDB(t *testing.T) {
	w := aged(t)
	absent := filepath.Join(t.TempDir(), "duckdb")
	for _, verb := range []string{"merge-adjacent-files", "rewrite-data-files", "flush-inlined-data"} {
		w.verb(verb, "--duckdb", absent).exits(1, "INSTALL ducklake")
	}
	w.stray("main/t/ducklake-lost.parquet", 3)
	w.verb("checkpoint", "--orphans", "--duckdb", absent).exits(0, "nothing expires", "skipped flush-inlined-data, merge-adjacent-files, rewrite-data-files")
	equal(t, "the files, with no option set", w.needed([]int64{1, 2, 3, 4}), w.stored())
	w.verb("set-option", "expire_older_than", "30 days").exits(0)
	w.verb("set-option", "delete_older_than", "0 seconds").exits(0, "under the minimum age")
	w.verb("checkpoint", "--duckdb", absent).exits(0)
	equal(t, "the files", w.needed([]int64{3, 4}), w.stored())

	w.commit(1, func(c *sample.Commit) { c.Insert("t", rows(0, 1)...) })
	report := w.bench("compact: {merge: true}\nduckdb: " + absent).MustApply()
	equal(t, "the tables blocked", 1, report.Rules[0].Blocked.Items)
}

func TestABackupOpensOnItsOwn(t *testing.T) {
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Chdir(t.TempDir())
			newDatabase(t, sqldb.DuckDB, "") // a server's catalog is copied to a DuckDB file
			w := newWorld(t, dialect)
			w.replace("t", 90, 60, 20)
			w.verb("expire-snapshots", "--versions", "1").exits(0)
			snapshots := w.verb("snapshots", "--json").stdout
			backup := rowsIn[ducklake.Backup](w.verb("backup", "copies", "--json"))[0]
			equal(t, "the files copied", 2, backup.Files)

			original := w.stored()
			copied := func(args ...string) result {
				return run(t, time.Now, append(append([]string{"ducklake"}, args...), "--catalog", backup.Catalog)...).exits(0)
			}
			equal(t, "the copy's snapshots", snapshots, copied("snapshots", "--json").stdout)
			copied("expire-snapshots", "--older-than", "now")
			copied("cleanup-old-files", "--all")
			equal(t, "the copy's files", []string{backup.Path + "/data/" + w.reads[3]["t"][0]}, filesUnder(t, backup.Path+"/data"))
			equal(t, "the original's files", original, w.stored())
		})
	}
}
