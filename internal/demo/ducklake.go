package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/sqldb"
	lake "github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

// ducklakeSample is a lake with 200 days of history. Table refunds begins part-way, so a hold on it saves only the later snapshots.
func ducklakeSample(ctx context.Context, at workspace) (_ sample, err error) {
	l := &lake.Lake{Data: blob.Place{Key: filepath.Join(at.dir, "warehouse")}.AsFolder()}
	scheme, catalog := catalogFile()
	l.DB, err = openCatalog(ctx, at.dir, true)
	if err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, l.DB.Close()) }()
	l.Bucket, err = blob.Open(ctx, l.Data, blob.Options{})
	if err != nil {
		return sample{}, err
	}
	defer l.Bucket.Close()
	if err := errors.Join(writeHistory(ctx, l, at.now), leaveOrphan(ctx, l, at.now.AddDate(0, 0, -30))); err != nil {
		return sample{}, err
	}
	return sample{
		store: `
warehouse:
  kind: ducklake
  catalog: ` + scheme + catalog + `
  snapshots: {older_than: 90 days}
  files: {older_than: 0s}   # no grace, so that one run frees storage; the default is 2 days
  orphans: {older_than: 7d}
  personal:
    - {table: main.orders, find: {email: customer}}
`,
		obligations: `
- {name: replaced-data, covers: [warehouse/files], from: deleted, gone_within: 180d}
- {name: time-travel, covers: [warehouse/snapshots], keep_at_least: 60d}
`,
	}, nil
}

// catalogFile is a DuckDB file, or a SQLite one in a build without cgo.
func catalogFile() (scheme, name string) {
	if sqldb.HasDuckDB() {
		return "", "warehouse.ducklake"
	}
	return "sqlite:", "warehouse.sqlite"
}

// openCatalog makes the file if it is to be written.
func openCatalog(ctx context.Context, dir string, write bool) (*sqldb.DB, error) {
	_, name := catalogFile()
	path := filepath.Join(dir, name)
	if sqldb.HasDuckDB() {
		return sqldb.OpenDuckDB(ctx, path, write)
	}
	if write {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return nil, err
		}
	}
	return sqldb.OpenSQLite(ctx, path, write)
}

func writeHistory(ctx context.Context, l *lake.Lake, now time.Time) error {
	err := l.Create(ctx, "warehouse/", now.AddDate(0, 0, -201))
	for days := 198; err == nil && days > 0; days -= 5 {
		err = l.Commit(ctx, now.AddDate(0, 0, -days), func(c *lake.Commit) {
			orders := someRows(int64(200-days)*1000, 300)
			// She stopped ordering before the 60 days for which time travel is promised, or that obligation would keep her rows.
			if days > 100 && days%20 == 18 {
				orders[0].Customer = erasedAddress
			}
			c.Insert("orders", orders...)
			c.Replace("balances", someRows(int64(days), 2000)...)
			switch {
			case days == 193:
				c.Insert("import_2025", someRows(0, 20_000)...)
			case days == 163:
				c.Drop("import_2025")
			case days <= 128:
				c.Replace("refunds", someRows(int64(days), 200)...)
			}
		})
	}
	return err
}

func someRows(first int64, count int) []lake.Row {
	rows := make([]lake.Row, count)
	for i := range rows {
		id := first + int64(i)
		rows[i] = lake.Row{ID: id, Customer: fmt.Sprint("customer-", id*31%977), Cents: id * 7919 % 50_000}
	}
	return rows
}

// leaveOrphan writes a file that the catalog does not name, as a writer would that crashed before its commit.
func leaveOrphan(ctx context.Context, l *lake.Lake, when time.Time) error {
	const key = "main/orders/ducklake-never-committed.parquet"
	content, err := lake.Parquet(someRows(0, 5000))
	if err != nil {
		return err
	}
	return errors.Join(l.Put(ctx, key, content), os.Chtimes(l.Data.Key+key, when, when))
}
