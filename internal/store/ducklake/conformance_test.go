package ducklake_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

var dialects = []sqldb.Dialect{sqldb.SQLite, sqldb.DuckDB, sqldb.Postgres, sqldb.MySQL}

// The stages are the same in every database, so the suite runs on one server and one file, and TestRandomHistories on all four.
func TestConformanceOnPostgres(t *testing.T) {
	t.Parallel()
	storetest.Run(t, ducklake.Kind, func(t *testing.T, seed uint64) storetest.Case {
		w := newWorld(t, sqldb.Postgres, func(w *world) {
			w.Schema = `my "lake"`
			_, err := w.server.ExecContext(t.Context(), "CREATE SCHEMA "+sqldb.Postgres.Quote(w.Schema))
			must(t, err)
		})
		proxy := storetest.NewProxy(t, w.server.Address)
		c := w.conformanceCase(seed, "metadata_schema: '"+w.Schema+"'")
		c.Policy = strings.Replace(c.Policy, w.server.URL(), w.server.URLAt(proxy.Address), 1)
		c.HasClock, c.Proxies = true, []*storetest.Proxy{proxy}
		return c
	})
}

func TestConformanceOnSQLiteAndS3(t *testing.T) {
	t.Parallel()
	storetest.Run(t, ducklake.Kind, func(t *testing.T, seed uint64) storetest.Case {
		bucket := testserver.S3(t)
		w := newWorld(t, sqldb.SQLite, func(w *world) {
			endpoint, err := config.ParseURL(bucket.Endpoint())
			must(t, err)
			// A bucket's times cannot be set, so the clock is moved on instead.
			w.now, w.Data = w.now.AddDate(0, 0, 20), blob.Place{Scheme: "s3", Bucket: bucket.Name, Key: "lakes/one/"}
			w.Bucket, err = blob.Open(t.Context(), w.Data, blob.Options{S3Endpoint: endpoint, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password})
			must(t, err)
		})
		c := w.conformanceCase(seed, fmt.Sprintf("storage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s}", bucket.Endpoint(), testserver.AccessKeyID, testserver.Password))
		c.Now = w.now
		return c
	})
}

func contents(snapshots []int64, files []string) storetest.Contents {
	all := storetest.Contents{}
	for _, id := range snapshots {
		all[fmt.Sprint("snapshot/", id)] = "there"
	}
	for _, key := range files {
		all[key] = "there"
	}
	return all
}

// conformanceCase holds snapshot 1, whose file no other snapshot has.
func (w *world) conformanceCase(seed uint64, keys string) storetest.Case {
	random := rand.New(rand.NewPCG(seed, 0))
	w.replace("first", 100, 99)
	w.open(func() {
		for days := 61; days > 0; days -= 6 {
			w.randomStep(random, days)
		}
	})
	orphan, notes := w.stray("main/first/ducklake-lost.parquet", 20), w.stray("notes.txt", 20)
	young := slices.DeleteFunc(w.snapshots(), func(id int64) bool { return w.times[id].Before(w.ago(30)) })
	held := append([]int64{1}, young...)
	return storetest.Case{
		Policy:  w.policy("snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\norphans: {older_than: 7d}\n" + keys),
		Observe: func() storetest.Contents { return contents(w.snapshots(), w.stored()) },
		Want:    contents(young, w.needed(young, notes)), WantHeld: contents(held, w.needed(held, notes)), Hold: "snapshot/1",
		Data: w.model,
		Rewrite: func() []string {
			must(w.t, w.Bucket.Delete(w.t.Context(), []string{w.Data.Key + orphan}))
			must(w.t, w.Put(w.t.Context(), orphan, []byte("written again")))
			return []string{orphan}
		},
		AddDue: func() []string { return []string{w.stray("main/first/ducklake-late.parquet", 20)} },
		Spoil: func() []string {
			w.exec("snapshot", "UPDATE {} SET snapshot_time = NULL WHERE snapshot_id = 1")
			return w.needed([]int64{1}, "snapshot/1")
		},
		Secrets: []string{planted, testserver.Password}, HasMarkers: true, Cuts: 12,
	}
}

// model dates each stored file by the writer's own record. A hold on snapshot 1 names the files that it reads.
func (w *world) model() (data []storetest.Datum) {
	for _, key := range w.stored() {
		if !strings.HasSuffix(key, ".parquet") {
			continue
		}
		var readers []int64
		for id := range w.Snapshot + 1 {
			if slices.Contains(w.needed([]int64{id}), key) {
				readers = append(readers, id)
			}
		}
		if len(readers) == 0 {
			file, err := w.Bucket.Stat(w.t.Context(), w.Data.Key+key)
			must(w.t, err)
			times := retention.Times{Created: file.Modified, LastActivity: file.Modified, Deleted: file.Modified}
			data = append(data, storetest.Datum{Name: key, Rule: "orphans", Times: times})
			continue
		}
		made, left := w.times[readers[0]], w.times[readers[len(readers)-1]+1]
		whole := storetest.Datum{Name: key, Rule: "files", Times: retention.Times{Created: made, LastActivity: made, Deleted: left}, Held: readers[0] == 1}
		data = append(data, whole)
		if !strings.HasSuffix(key, "-delete.parquet") {
			deletedRows := whole
			deletedRows.Rule = "snapshots"
			deletedRows.Times.Deleted = w.FirstDeleted[key]
			data = append(data, deletedRows)
		}
	}
	return data
}
