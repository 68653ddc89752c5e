package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// lake is a scenario whose things are snapshots, files by their keys, and the rows that lakerows_test.go names.
type lake struct {
	*scenario
	sample  sample.Lake
	catalog database
	// seeded is the last snapshot before any run.
	seeded int64
	// inFile has the things that go with a file, by a rule's name and the file's key.
	inFile map[[2]string][]string
}

// ducklakeOnPostgres has the faults between keeptil and the catalog.
func ducklakeOnPostgres(w *scenario) {
	db := w.postgres()
	w.keys = "catalog: " + db.URL()
	lakeOnDisk(w, onServer(db))
}

func ducklakeOnSQLite(w *scenario) { lakeOnDisk(w, w.catalogInSQLite()) }

func ducklakeOnDuckDB(w *scenario) {
	if !sqldb.HasDuckDB() {
		testserver.Skip(w.t, "this build cannot open a DuckDB file")
	}
	path := filepath.Join(w.dir, "lake.ducklake")
	w.keys = fmt.Sprintf("catalog: %q", path)
	lakeOnDisk(w, inFile(func() (*sqldb.DB, error) { return sqldb.OpenDuckDB(w.ctx(), path, true) }))
	w.write = nil // no other program may have the file open
}

// ducklakeOnS3 has the faults between keeptil and the bucket.
func ducklakeOnS3(w *scenario) {
	bucket := w.s3()
	catalog := w.catalogInSQLite()
	w.keys += storageKeys(bucket)
	newLake(w, catalog, bucket.Place("lake/"), bucket.Options())
}

func (w *scenario) catalogInSQLite() database {
	path := filepath.Join(w.dir, "lake.sqlite")
	w.keys = fmt.Sprintf("catalog: %q", "sqlite:"+path)
	return w.sqlite(path)
}

func lakeOnDisk(w *scenario, catalog database) {
	l := newLake(w, catalog, blob.Place{Key: w.dir + "/data/"}, blob.Options{})
	orphans := w.promise("orphans", "created", 7)
	for i := range 5 {
		key := fmt.Sprintf("main/orders/ducklake-lost-%d.parquet", i)
		must(w.t, l.sample.Put(w.ctx(), key, []byte("never committed")))
		must(w.t, os.Chtimes(l.sample.Data.Key+key, daysAgo(20), daysAgo(20)))
		w.add(true, key)
		orphans.covers(20, key)
	}
}

// with lends the catalog to the sample lake.
func (l *lake) with(work func() error) error {
	return l.catalog(func(db *sqldb.DB) error {
		l.sample.DB = db
		return work()
	})
}

var oneRow = sample.Row{ID: 1, Customer: "ann"}

func newLake(w *scenario, catalog database, data blob.Place, options blob.Options) *lake {
	l := &lake{scenario: w, catalog: catalog, sample: sample.Lake{Data: data, Bucket: w.openBucket(data, options)}, inFile: map[[2]string][]string{}}
	w.kind = "ducklake"
	w.rules = "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\norphans: {older_than: 7d}"
	w.changing = regexp.MustCompile(`(?i)\bcommit\b|<Delete|^(PUT|DELETE) `)
	w.hold.patterns = []string{"table/main.refunds"}
	must(w.t, l.with(l.fill))
	w.present = func() (names []string, err error) {
		err = l.with(func() error {
			names, err = l.read()
			return err
		})
		return names, err
	}
	w.logged = func(intent *entry, item retention.Item) []string {
		name := strings.TrimPrefix(string(item.ID), data.String())
		if isOfRows(name) || intent.Action == retention.Rewrite {
			return l.inFile[[2]string{intent.Line(), name}]
		}
		return []string{name}
	}
	// The sample lake must be its catalog's only writer.
	if !w.has(purging | erasing) {
		w.write = l.replaceLiveTable
	}
	return l
}

// fill replaces one table in each snapshot, and adds to another. The table refunds comes in the middle.
func (l *lake) fill() error {
	const refundsMade = 65
	ctx := l.ctx()
	if err := l.sample.Create(ctx, l.sample.Data.String(), daysAgo(100)); err != nil {
		return err
	}
	l.add(true, "snapshot/0")
	files := l.promise("files", "deleted", 30)
	for days := 95; days > 0; days -= 10 {
		err := l.sample.Commit(ctx, daysAgo(days), func(c *sample.Commit) {
			c.Replace("balances", oneRow)
			c.Insert("orders", oneRow)
			switch {
			case days == refundsMade:
				c.Insert("refunds", refunds()...)
			case days == refundsMade-10 && l.has(purging):
				c.Delete("refunds", isRefunded)
				c.Insert("events", events()...)
			case days == 5 && l.has(erasing):
				c.Insert("visits", visits()...)
			}
		})
		if err != nil {
			return err
		}
		snapshot := fmt.Sprint("snapshot/", l.sample.Snapshot)
		l.add(days > 30, append(l.sample.Files()["balances"], snapshot)...)
		files.covers(days-10, l.sample.Files()["balances"]...)
		addIf(days <= refundsMade, &l.hold.covers, snapshot)
	}
	l.add(false, l.sample.Files()["orders"]...)
	l.seeded = l.sample.Snapshot
	l.describeRows(refundsMade - 10)
	return nil
}

func (l *lake) snapshotName(id int64) string {
	if id > l.seeded {
		return fmt.Sprint("snapshot/", live, id)
	}
	return fmt.Sprint("snapshot/", id)
}

func (l *lake) read() ([]string, error) {
	ctx := l.ctx()
	names, err := sqldb.Column[string](ctx, l.sample.DB, "SELECT 'queued ' || path FROM "+l.sample.Name("files_scheduled_for_deletion"))
	if err != nil {
		return nil, err
	}
	ids, err := sqldb.Column[int64](ctx, l.sample.DB, "SELECT snapshot_id FROM "+l.sample.Name("snapshot"))
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		names = append(names, l.snapshotName(id))
	}
	keys, err := l.listFiles()
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		addIf(!isOfRows(key), &names, key)
	}
	rows, err := l.readRows(keys)
	return append(names, rows...), err
}

func (l *lake) listFiles() (keys []string, err error) {
	for object, err := range l.sample.Bucket.List(l.ctx(), l.sample.Data.Key) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, strings.TrimPrefix(object.Key, l.sample.Data.Key))
	}
	return keys, nil
}

func (l *lake) replaceLiveTable(string) ([]string, error) {
	const table = live + "events"
	err := l.with(func() error {
		return l.sample.Commit(l.ctx(), time.Now(), func(c *sample.Commit) { c.Replace(table, oneRow) })
	})
	return append(l.sample.Files()[table], l.snapshotName(l.sample.Snapshot)), err
}
