package ducklake_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestOldVersionsCountUntilKeeptilDeletesThem(t *testing.T) {
	bucket := testserver.MinIO(t, testserver.Versioned)
	w := newWorld(t, sqldb.SQLite, func(w *world) {
		var err error
		w.Data = bucket.Place("lake/")
		w.Bucket, err = blob.Open(t.Context(), w.Data, bucket.Options())
		must(t, err)
	})
	w.replace("held", 20, 15)
	w.replace("free", 10, 5)
	policy := func(versions string) string {
		const keys = "snapshots: {older_than: 2d}\nfiles: {older_than: 0s}\nstorage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s%s}\n"
		return w.policy(fmt.Sprintf(keys, bucket.Endpoint(), testserver.AccessKeyID, testserver.Password, versions)) + promise("files", "from: deleted, gone_within: 40d")
	}
	b := w.promised("files: {older_than: 0s}", "files").Load(policy(""))
	freedOn := func(day int) (bytes int64) {
		b.SetNow(time.Now().AddDate(0, 0, day))
		for _, rule := range b.MustApply().Rules {
			bytes += rule.Done.Bytes
		}
		return bytes
	}
	old := func() (tables []string) {
		for _, version := range bucket.OldVersions(t, "") {
			tables = append(tables, strings.Split(*version.Key, "/")[2])
		}
		return tables
	}

	equal(t, "the bytes freed by a delete", 0, freedOn(0))
	equal(t, "the old versions", []string{"free", "held"}, old())
	version := bucket.OldVersions(t, "")[0]
	address := bucket.Place(*version.Key).String()
	b.WantStanding(address, retention.Unreferenced)
	b.WantProof(obligation.Breached, "storage.versions.older_than")

	b.Load(policy(", versions: {older_than: 7d}"))
	equal(t, "the bytes freed within the window", 0, freedOn(6))
	b.WantProof(obligation.Met, "")
	b.Hold("dispute", "table/main.held")
	equal(t, "the bytes freed with the version", *version.Size, freedOn(8))
	equal(t, "the old versions", []string{"held"}, old())
	b.WantStanding(address, retention.Gone)

	b.Release("dispute")
	b.SetNow(time.Now().AddDate(0, 0, 30))
	equal(t, "what is overdue", 1, b.WantProof(obligation.Breached, "").Findings[0].Observation.OverdueItems())
	// Somebody else deleted this one, and may want it back.
	must(t, w.Bucket.Delete(t.Context(), []string{w.Data.Key + w.stray("main/other/ducklake-1.parquet", 0)}))
	freedOn(30)
	equal(t, "the old versions", []string{"other"}, old())
	equal(t, "whether it is met", false, slices.Contains([]obligation.Verdict{obligation.Met, obligation.AtRisk}, prove(t, b).Verdict))
}
