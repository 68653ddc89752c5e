package ducklake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// standInDuckDB gives its version, and does something else when it is asked to merge.
func standInDuckDB(t *testing.T, merging string) string {
	path := filepath.Join(t.TempDir(), "duckdb")
	script := "#!/bin/sh\nscript=$(cat)\ncase $script in *merge_adjacent*) " + merging + ";; esac\necho keeptil-answer\necho v1.5.1\n"
	must(t, os.WriteFile(path, []byte(script), 0o700))
	return path
}

// mergeable has two small files. With a bucket, they are in it, and only the AWS variables say how to reach it.
func mergeable(t *testing.T, bucket *testserver.Bucket) *world {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.SQLite, func(w *world) {
		if bucket == nil {
			return
		}
		t.Setenv("AWS_ENDPOINT_URL", bucket.Endpoint())
		t.Setenv("AWS_ACCESS_KEY_ID", testserver.AccessKeyID)
		t.Setenv("AWS_SECRET_ACCESS_KEY", testserver.Password)
		w.Data = blob.Place{Scheme: "s3", Bucket: bucket.Name, Key: "lake/"}
		var err error
		w.Bucket, err = blob.Open(t.Context(), w.Data, blob.Options{})
		must(t, err)
	})
	for first := range 2 {
		w.commit(9-first, func(c *sample.Commit) { c.Insert("t", rows(first*10, 10)...) })
	}
	return w
}

func TestDuckDBIsStoppedAtItsTimeLimit(t *testing.T) {
	w := mergeable(t, nil)
	program := standInDuckDB(t, "sleep 600")
	report := w.bench("compact: {merge: true}\nduckdb_timeout: 1s\nduckdb: " + program).Try(engine.ApplyRequest{})
	mentions(t, fmt.Sprintf("%+v", report.Stores[0]), "time limit of 1s", "duckdb_timeout")
	w.verb("merge-adjacent-files", "--duckdb", program, "--duckdb-timeout", "1s").exits(1, "time limit of 1s")
	equal(t, "the snapshots", []int64{0, 1, 2}, w.snapshots())
}

func TestDuckDBMergesWithTheCredentialsOfTheAWSVariables(t *testing.T) {
	needExtension(t)
	w := mergeable(t, new(testserver.S3(t)))
	w.verb("merge-adjacent-files", "--json").exits(0, `"files_processed":2,"files_created":1`)
}

func TestDuckDBGetsSecretsOnlyByItsEnvironmentAndCannotShowThem(t *testing.T) {
	w := mergeable(t, new(testserver.S3(t)))
	seen := filepath.Join(t.TempDir(), "seen")
	program := standInDuckDB(t, `echo "$@ $script" > '`+seen+`'; echo "refused $KEEPTIL_S3_SECRET" >&2; exit 1`)
	said := w.verb("merge-adjacent-files", "--duckdb", program).exits(1, "refused [hidden]")
	given, err := os.ReadFile(seen)
	must(t, err)
	mentions(t, string(given), "ENDPOINT '127.0.0.1:")
	equal(t, "whether the secret is in its arguments, its input or our output", false, strings.Contains(string(given)+said.stdout+said.stderr, testserver.Password))
}
