package ducklake_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	thirtyDays = "snapshots: {older_than: 30d}\nfiles: {older_than: 2d}\n"
	erasing    = "compact: {erase_deleted: true}\n"
)

// promise is a daily schedule and one obligation. rule is empty for the whole store.
func promise(rule, terms string) string {
	return "schedule: 1d\n" + storetest.Promise(rule, terms)
}

func prove(t *testing.T, b *storetest.Bench) obligation.Result {
	t.Helper()
	report, err := b.Prove(t.Context(), time.Time{}, time.Time{})
	must(t, err)
	return report.Obligations[0]
}

func wantVerdict(t *testing.T, result obligation.Result, verdict obligation.Verdict, culprit string) {
	t.Helper()
	if result.Verdict != verdict || strings.TrimPrefix(result.Culprit, "stores.subject.") != culprit {
		t.Fatalf("want %s by %q, got %+v", verdict, culprit, result.Conclusion)
	}
}

func TestOfflineVerdicts(t *testing.T) {
	const within40, atLeast20 = "from: deleted, gone_within: 40d", "from: deleted, keep_at_least: 20d"
	b := storetest.NewBench(t, ducklake.Kind)
	for name, c := range map[string]struct {
		keys, rule, terms string
		verdict           obligation.Verdict
		culprit, says     string
	}{
		"rows":               {thirtyDays + erasing, "snapshots", within40, obligation.Met, "", "35d"},
		"files":              {thirtyDays, "files", within40, obligation.Met, "", "34d"},
		"no grace":           {"snapshots: {older_than: 30d}\nfiles: {older_than: 0s}", "files", within40, obligation.Met, "", "31d"},
		"too long":           {thirtyDays + erasing, "compact", "from: deleted, gone_within: 33d", obligation.Breached, "snapshots.older_than", "at most 28d"},
		"long time travel":   {"snapshots: {older_than: 0s, time_travel: 60d}\nfiles: {older_than: 2d}", "files", within40, obligation.Breached, "snapshots.time_travel", "at most 36d"},
		"long minimum age":   {"snapshots: {older_than: 0s, min_age: 60d}\nfiles: {older_than: 2d}", "files", within40, obligation.Breached, "snapshots.min_age", "at most 36d"},
		"from creation":      {thirtyDays + erasing, "snapshots", "gone_within: 9y", obligation.Breached, "", "from: deleted"},
		"from activity":      {thirtyDays, "files", "from: last_activity, gone_within: 9y", obligation.Breached, "", "from: deleted"},
		"no rewrite":         {thirtyDays, "snapshots", within40, obligation.Breached, "compact.erase_deleted", "no end"},
		"keep_last":          {"snapshots: {older_than: 1d, keep_last: 2}", "files", within40, obligation.Breached, "snapshots.keep_last", "idle"},
		"keep_monthly":       {"snapshots: {older_than: 1d, keep_monthly: 2}", "files", within40, obligation.Breached, "snapshots.keep_monthly", "idle"},
		"keep one":           {"snapshots: {older_than: 1d, keep_last: 1}\nfiles: {older_than: 2d}", "files", within40, obligation.Met, "", "5d"},
		"the lake's age":     {"files: {older_than: 2d}", "files", within40, obligation.Unknown, "snapshots.older_than", "expire_older_than"},
		"the lake's grace":   {"snapshots: {older_than: 30d}", "files", within40, obligation.Unknown, "files.older_than", "delete_older_than"},
		"orphans":            {"orphans: {older_than: 7d}", "orphans", "gone_within: 8d", obligation.Met, "", "8d"},
		"no sweep":           {thirtyDays + erasing, "", within40, obligation.Met, "", "40d"},
		"kept from creation": {thirtyDays + "orphans: {older_than: 1d}", "", "keep_at_least: 30d", obligation.Met, "", "30d"},
		"kept too briefly":   {thirtyDays, "snapshots", "keep_at_least: 31d", obligation.Breached, "snapshots.older_than", "at least 31d"},
		"no time travel":     {thirtyDays, "snapshots", atLeast20, obligation.Breached, "snapshots.time_travel", "at least 20d"},
		"time travel":        {"snapshots: {time_travel: 20d}", "snapshots", atLeast20, obligation.Met, "", "20d"},
	} {
		t.Run(name, func(t *testing.T) {
			b.Load(storetest.Policy("ducklake", "catalog: lake.sqlite\n"+c.keys) + promise(c.rule, c.terms))
			result := obligation.Offline(b.Policy, time.Now()).Obligations[0]
			wantVerdict(t, result, c.verdict, c.culprit)
			mentions(t, result.Reason, c.says)
		})
	}
}

func (w *world) promised(keys, rule string) *storetest.Bench {
	return storetest.NewBench(w.t, ducklake.Kind).Load(w.policy(keys) + promise(rule, "from: deleted, gone_within: 40d"))
}

func TestOverdueFilesAreSeenUntilTheyAreGone(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90, 10, 5)
	b := w.promised(thirtyDays, "files")
	result := prove(t, b)
	wantVerdict(t, result, obligation.Breached, "schedule")
	equal(t, "the overdue files", []obligation.Example{{Item: "table/main.t", Time: w.ago(90), Count: 1}}, result.Findings[0].Observation.Overdue)
	b.MustApply()
	b.SetNow(w.ago(-3))
	b.MustApply()
	result = prove(t, b)
	wantVerdict(t, result, obligation.Met, "")
	equal(t, "the oldest", w.ago(5), result.Findings[0].Observation.Oldest.Time)
}

func TestTheQueueDoesNotMakeAnOverdueFileNew(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90)
	b := w.promised(thirtyDays, "files")
	b.MustApply()
	result := prove(t, b)
	wantVerdict(t, result, obligation.Breached, "")
	mentions(t, result.Reason, w.reads[1]["t"][0], retention.FormatTime(w.ago(90)))

	// A merge at about the same time does not pass the file off as one of its own.
	w.commit(0, func(*sample.Commit) {})
	w.exec("snapshot_changes", "UPDATE {} SET changes_made = 'merge_adjacent:1' WHERE snapshot_id = 3")
	wantVerdict(t, prove(t, b), obligation.Breached, "")
}

func TestALateExpiryIsNotMetUntilItsFilesAreGone(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90, 35, 5)
	b := w.promised(thirtyDays, "files")
	wantVerdict(t, prove(t, b), obligation.Breached, "schedule")
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Breached, "")
	b.SetNow(w.now.AddDate(0, 0, 3))
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")

	// A snapshot that was the newest for long is old, but its files have only just left.
	idle := newWorld(t, sqldb.SQLite)
	idle.replace("t", 100)
	b = idle.promised(thirtyDays, "files")
	b.SetNow(w.ago(10))
	b.MustApply()
	idle.replace("t", 1)
	b.SetNow(w.now)
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestHeldFilesAreLawfulExceptions(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90)
	b := w.promised(thirtyDays, "files")
	b.Hold("case", "snapshot/1")
	b.MustApply()
	result := prove(t, b)
	wantVerdict(t, result, obligation.Met, "")
	equal(t, "the exceptions", []obligation.Example{{Item: "table/main.t", Time: w.ago(90), Count: 1, Hold: "case"}}, result.Findings[0].Observation.Exceptions)

	b.Release("case")
	b.Load(w.policy("snapshots: {older_than: 30d, keep_last: 2}") + promise("files", "from: deleted, gone_within: 40d"))
	equal(t, "the pin", "snapshots.keep_last", prove(t, b).Findings[0].Observation.Overdue[0].Pin)
	w.exec("snapshot", "UPDATE {} SET snapshot_time = 'soon' WHERE snapshot_id = 1")
	b.Load(w.policy(thirtyDays) + promise("files", "from: deleted, gone_within: 40d"))
	wantVerdict(t, prove(t, b), obligation.Unknown, "")
}

func TestDeletedRowsInLiveFiles(t *testing.T) {
	for _, dialect := range []sqldb.Dialect{sqldb.SQLite, sqldb.DuckDB, sqldb.Postgres, sqldb.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			const pin = "the lake's auto_compact option"
			w := newWorld(t, dialect)
			w.commit(100, func(c *sample.Commit) { c.Insert("t", rows(0, 4)...) })
			w.commit(50, func(*sample.Commit) {})
			w.commit(10, func(c *sample.Commit) { c.Delete("t", func(r sample.Row) bool { return r.ID == 1 }) })
			w.exec("metadata", "INSERT INTO {} VALUES ('auto_compact', 'false', NULL, NULL)")
			b := w.promised(thirtyDays+erasing, "snapshots")
			result := prove(t, b)
			keeper := retention.Doubt(pin)
			equal(t, "the pinned", []obligation.Example{{Item: "table/main.t", Time: w.ago(10), Count: 1, Pin: pin, Keeper: keeper}}, result.Findings[0].Observation.Pinned)
			wantVerdict(t, result, obligation.AtRisk, pin)
			equal(t, "the date", w.ago(10).Add(40*retention.Day), result.Date)

			w.exec("inlined_data_1_1", "CREATE TABLE {} (row_id BIGINT, begin_snapshot BIGINT, end_snapshot BIGINT, id BIGINT, customer TEXT, cents BIGINT)")
			w.exec("inlined_data_1_1", "INSERT INTO {} (row_id, begin_snapshot, end_snapshot) VALUES (4, 1, 2), (5, 1, 2), (6, 1, NULL)")
			w.exec("inlined_data_tables", "INSERT INTO {} VALUES (1, 'ducklake_inlined_data_1_1', 1)")
			w.exec("inlined_delete_1", "CREATE TABLE {} (file_id BIGINT, row_id BIGINT, begin_snapshot BIGINT)")
			w.exec("inlined_delete_1", "INSERT INTO {} VALUES (0, 3, 2)")
			equal(t, "the overdue rows and files", 3, prove(t, b).Findings[0].Observation.OverdueItems())

			w.exec("inlined_data_1_1", "DELETE FROM {}")
			w.exec("snapshot", "DELETE FROM {} WHERE snapshot_id < 3")
			b.MustApply() // it scrubs the catalog
			wantVerdict(t, prove(t, b), obligation.Unknown, pin)
		})
	}
}

func TestALakeThatErasesOnScheduleIsMet(t *testing.T) {
	w := withExtension(t)
	w.commit(9, func(c *sample.Commit) { c.Insert("t", rows(0, 50)...) })
	w.ask(w.file, "DELETE FROM t WHERE id = 7")
	b := w.promised(thirtyDays+erasing, "")
	b.MustApply()
	result := prove(t, b)
	wantVerdict(t, result, obligation.Met, "")
	equal(t, "what waits", "table/main.t", result.Findings[0].Observation.Oldest.Item)
	b.SetNow(w.ago(-41))
	wantVerdict(t, prove(t, b), obligation.Breached, "schedule")
}

func TestTheLakesOptionsAndOrphansCountOnline(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 5)
	b := w.promised("", "files")
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Breached, "snapshots.older_than")
	w.exec("metadata", "INSERT INTO {} VALUES ('expire_older_than', '1 week', NULL, NULL)")
	mentions(t, prove(t, b).Reason, "11d, is within 40d")

	whole := promise("", "from: deleted, gone_within: 40d")
	w.stray("main/t/ducklake-open.parquet", 0)
	wantVerdict(t, prove(t, b.Load(w.policy(erasing)+whole)), obligation.Met, "")
	orphan := w.stray("main/t/ducklake-failed.parquet", 50)
	wantVerdict(t, prove(t, b), obligation.Breached, "orphans.older_than")
	mentions(t, prove(t, b.Load(w.policy(erasing+"orphans: {}")+whole)).Reason, "1 overdue", orphan)
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

// worldInBucket returns a lake whose files are on S3, the policy's key that reaches them, and a function that turns on versioning.
func worldInBucket(t *testing.T) (w *world, storage string, keepVersions func()) {
	bucket := testserver.S3(t)
	w = newWorld(t, sqldb.SQLite, func(w *world) {
		endpoint, err := config.ParseURL(bucket.Endpoint())
		must(t, err)
		w.Data = blob.Place{Scheme: "s3", Bucket: bucket.Name, Key: "lake/"}
		w.Bucket, err = blob.Open(t.Context(), w.Data, blob.Options{S3Endpoint: endpoint, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password})
		must(t, err)
	})
	storage = fmt.Sprintf("storage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s}\n", bucket.Endpoint(), testserver.AccessKeyID, testserver.Password)
	// A lake that has moved to a directory takes no storage keys, and reaches its former bucket by these.
	t.Setenv("AWS_ENDPOINT_URL", bucket.Endpoint())
	t.Setenv("AWS_ACCESS_KEY_ID", testserver.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", testserver.Password)
	return w, storage, func() {
		_, err := bucket.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
			Bucket: &bucket.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
		})
		must(t, err)
	}
}

func TestAVersionedBucketIsNeverMet(t *testing.T) {
	w, storage, keepVersions := worldInBucket(t)
	w.replace("t", 10, 5)
	b := w.promised(thirtyDays+storage, "files")
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
	keepVersions()
	result := prove(t, b)
	wantVerdict(t, result, obligation.Breached, "storage.versions.older_than")
	equal(t, "the pin", "versioned bucket "+w.Data.Bucket, result.Findings[0].Observation.Pinned[0].Pin)
}

func TestAFormerDataPathWithOldVersionsIsNotEmpty(t *testing.T) {
	w, storage, keepVersions := worldInBucket(t)
	keepVersions()
	w.replace("t", 10, 5)
	b := w.promised(thirtyDays+storage, "files")
	b.MustApply()

	moved := blob.Place{Key: w.dir + "/moved/"}
	disk, err := blob.Open(t.Context(), moved, blob.Options{})
	must(t, err)
	for _, key := range w.stored() {
		must(t, disk.Create(t.Context(), moved.Key+key, strings.NewReader("rows")))
		must(t, w.Bucket.Delete(t.Context(), []string{w.Data.Key + key}))
	}
	b.Load(w.policy(thirtyDays+"data_path: "+moved.Key) + promise("files", "from: deleted, gone_within: 40d"))
	b.MustApply()
	result := prove(t, b)
	equal(t, "the verdict", obligation.Unknown, result.Verdict)
	mentions(t, result.Culprit, "still has old versions")
}
