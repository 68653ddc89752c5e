package archive_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestEveryCloudArchivesAndRestores(t *testing.T) {
	for name, keys := range map[string]func(*testing.T) string{
		"object lock": func(t *testing.T) string {
			bucket := testserver.MinIO(t, testserver.ObjectLock)
			bucket.LockByDefault(t, 1)
			return inBucket(bucket.Name, bucket.Endpoint())
		},
		"gcs": func(t *testing.T) string {
			return "url: " + testserver.GCS(t, testserver.Plain).Place("a%20b").String()
		},
		"azure": func(t *testing.T) string { return "url: " + testserver.Azurite(t).Place("a%20b").String() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, keys(t)+", keep: 100d")
			before := w.files()
			w.applyAfter(0)
			w.requireArchived(everything)
			report := w.MustRestore(archive.Query{})
			if report.Written != 9 || !cmp.Equal(before, w.files()) {
				t.Errorf("the restore gave %+v, and %v", report, w.files())
			}
		})
	}
}
