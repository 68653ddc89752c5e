package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/localserver"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// ducklakeOnDisk has the faults between keeptil and the catalog.
func ducklakeOnDisk(t *testing.T) *scenario {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	w, lake := ducklakeScenario(t, blob.Place{Key: dir + "/"}, blob.Options{})
	for i := range 5 {
		key := fmt.Sprintf("main/orders/ducklake-lost-%d.parquet", i)
		must(t, lake.Put(t.Context(), key, []byte("never committed")))
		must(t, os.Chtimes(lake.Data.Key+key, daysAgo(20), daysAgo(20)))
		w.add(true, key)
	}
	return w.crashes(t, "initdb", (*localserver.Server).Stop)
}

// ducklakeOnS3 has them between keeptil and the bucket.
func ducklakeOnS3(t *testing.T) *scenario {
	bucket := testserver.S3(t)
	endpoint, err := config.ParseURL(bucket.Endpoint())
	must(t, err)
	w, _ := ducklakeScenario(t, blob.Place{Scheme: "s3", Bucket: bucket.Name, Key: "lake/"},
		blob.Options{S3Endpoint: endpoint, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password})
	w.address = bucket.Address
	w.keys += fmt.Sprintf("\nstorage: {s3_endpoint: %q, access_key_id: %s, secret_access_key: %s}", bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)
	return w
}

// ducklakeScenario replaces one table in each snapshot, and adds to another.
func ducklakeScenario(t *testing.T, data blob.Place, options blob.Options) (*scenario, *sample.Lake) {
	ctx, db, row := t.Context(), testserver.Postgres(t), sample.Row{ID: 1, Customer: "ann"}
	w := &scenario{kind: "ducklake", address: db.Address, keys: "catalog: " + db.URL() + "\nsnapshots: {older_than: 30d}\nfiles: {older_than: 0s}\norphans: {older_than: 7d}"}
	w.changing = regexp.MustCompile(`(?i)\bcommit\b|<Delete`)
	bucket, err := blob.Open(ctx, data, options)
	must(t, err)
	t.Cleanup(func() { _ = bucket.Close() })
	lake := &sample.Lake{DB: db.DB, Data: data, Bucket: bucket}
	must(t, lake.Create(ctx, data.String(), daysAgo(100)))
	w.add(true, "snapshot/0")
	for days := 95; days > 0; days -= 10 {
		must(t, lake.Commit(ctx, daysAgo(days), func(c *sample.Commit) {
			c.Replace("balances", row)
			c.Insert("orders", row)
		}))
		w.add(days > 30, append(lake.Files()["balances"], fmt.Sprint("snapshot/", lake.Snapshot))...)
	}
	w.add(false, lake.Files()["orders"]...)
	seeded := lake.Snapshot
	snapshotName := func(id int64) string {
		if id > seeded {
			return fmt.Sprint("snapshot/", live, id)
		}
		return fmt.Sprint("snapshot/", id)
	}

	w.present = func() ([]string, error) {
		names, err := sqldb.Column[string](ctx, db, "SELECT 'queued ' || path FROM "+lake.Name("files_scheduled_for_deletion"))
		if err != nil {
			return nil, err
		}
		ids, err := sqldb.Column[int64](ctx, db, "SELECT snapshot_id FROM "+lake.Name("snapshot"))
		for _, id := range ids {
			names = append(names, snapshotName(id))
		}
		for object, err := range bucket.List(ctx, data.Key) {
			if err != nil {
				return nil, err
			}
			names = append(names, strings.TrimPrefix(object.Key, data.Key))
		}
		return names, err
	}
	w.write = func(string) ([]string, error) {
		const table = live + "events"
		if err := lake.Commit(ctx, time.Now(), func(c *sample.Commit) { c.Replace(table, row) }); err != nil {
			return nil, err
		}
		return append(lake.Files()[table], snapshotName(lake.Snapshot)), nil
	}
	w.logged = func(_ audit.Record, item retention.Item) []string {
		return []string{strings.TrimPrefix(string(item.ID), data.String())}
	}
	return w, lake
}
