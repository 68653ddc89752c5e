package ducklake_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// DuckDB percent-encodes the folders of partitions.
func TestEncodedFoldersAreCleanedInGCSAndAzure(t *testing.T) {
	for name, folder := range map[string]func(*testing.T) blob.Place{
		"gcs":   func(t *testing.T) blob.Place { return testserver.GCS(t, testserver.Plain).Place("city=New%20York/") },
		"azure": func(t *testing.T) blob.Place { return testserver.Azurite(t).Place("city=New%20York/") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, sqldb.SQLite, func(w *world) {
				var err error
				w.Data = folder(t)
				w.Bucket, err = blob.Open(t.Context(), w.Data, blob.Options{})
				must(t, err)
			})
			w.replace("events", 20, 15)
			equal(t, "the files before", 2, len(w.stored()))
			w.bench("snapshots: {older_than: 2d}\nfiles: {older_than: 0s}").MustApply()
			equal(t, "the files after", w.needed(w.snapshots()), w.stored())
			equal(t, "their number", 1, len(w.stored()))
		})
	}
}

func TestStorageKeysThatDoNotApplyAreRefused(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("events", 20, 15)
	report := w.bench("snapshots: {older_than: 2d}\nfiles: {older_than: 0s}\nstorage: {region: eu-west-1}").Try(engine.ApplyRequest{})
	if !strings.Contains(report.Stores[0].Error, "storage: remove region") || len(w.stored()) != 2 {
		t.Errorf("got %+v", report.Stores[0])
	}
}
