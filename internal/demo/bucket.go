package demo

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"
)

// bucketSample is a folder with a dump for every fifth day, and some exports. One folder among those is a Delta table, which no rule touches.
func bucketSample(_ context.Context, at workspace) (sample, error) {
	var err error
	put := func(name string, days int) {
		path := filepath.Join(at.dir, "exports", name)
		written := at.now.AddDate(0, 0, -days)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("sample "+name+"\n"), 0o644), os.Chtimes(path, written, written))
	}
	for days := 1; days < 120; days += 5 {
		put("db/"+at.now.AddDate(0, 0, -days).UTC().Format(time.DateOnly)+".sql.gz", days)
	}
	put("reports/last-week.csv", 7)
	put("reports/last-spring.csv", 200)
	put("reports/sales/part-0.parquet", 200)
	put("reports/sales/_delta_log/00000000000000000000.json", 200)
	return sample{store: `
exports:
  kind: bucket
  url: exports              # or s3://, gs://, azblob://
  objects:
    - {name: dumps, match: "db/*.sql.gz", older_than: 30d, keep_last: 3, keep_monthly: 12}
    - {name: reports, match: "reports/*", older_than: 90d}
`}, err
}
