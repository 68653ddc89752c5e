package ducklake_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const (
	aYearOfTravel = "snapshots: {older_than: 1y}\nfiles: {older_than: 2d}\n"
	after30Days   = "compact: {erase_deleted: 30d}\n"
)

func person(id int64) string { return fmt.Sprintf("person-%d-", id) }

// insertPeople makes one file of the rows from first up to end.
func (w *world) insertPeople(days int, table string, first, end int64) {
	var rows []sample.Row
	for id := first; id < end; id++ {
		rows = append(rows, sample.Row{ID: id, Customer: person(id), Cents: id})
	}
	w.commit(days, func(c *sample.Commit) { c.Insert(table, rows...) })
}

func (w *world) deletePeople(days int, table string, ids ...int64) {
	w.commit(days, func(c *sample.Commit) { c.Delete(table, func(r sample.Row) bool { return slices.Contains(ids, r.ID) }) })
}

// storedPeople are those under an id whose name is anywhere in storage or in the catalog's rows.
func (w *world) storedPeople(end int64) (ids []int64) {
	all := []byte(fmt.Sprint(w.dump()))
	for _, path := range filesUnder(w.t, w.Data.Key) {
		content, err := os.ReadFile(path)
		must(w.t, err)
		all = append(all, content...)
	}
	for id := range end {
		if bytes.Contains(all, []byte(person(id))) {
			ids = append(ids, id)
		}
	}
	return ids
}

func ruleIn(t *testing.T, report *engine.Report, name string) *engine.RuleReport {
	t.Helper()
	at := slices.IndexFunc(report.Rules, func(r *engine.RuleReport) bool { return strings.TrimPrefix(r.Rule, "subject/") == name })
	if at < 0 {
		t.Fatalf("there is no rule %s in %+v", name, report.Rules)
	}
	return report.Rules[at]
}

// applyOn runs on each of some days from now.
func (w *world) applyOn(b *storetest.Bench, days ...int) (last *engine.Report) {
	for _, day := range days {
		b.SetNow(w.now.AddDate(0, 0, day))
		last = b.MustApply()
	}
	return last
}

func failureOf(b *storetest.Bench) string {
	return fmt.Sprint(*b.Try(engine.ApplyRequest{Stores: b.Policy.Stores}).Stores[0])
}

func reasons(b *storetest.Bench, stage string) (all []string) {
	for _, entry := range b.Entries(b.MakePlan()) {
		if entry.Rule.Stage == stage && entry.Reason != "" {
			all = append(all, filepath.Base(string(entry.ID))+": "+entry.Reason)
		}
	}
	return all
}

func TestADeletedRowLeavesHistoryAndTimeTravelStays(t *testing.T) {
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			w := newWorld(t, dialect)
			w.insertPeople(100, "t", 0, 5)
			w.insertPeople(90, "t", 5, 7)
			w.deletePeople(80, "t", 0, 2)
			w.deletePeople(70, "t", 5, 6)
			w.deletePeople(10, "t", 3)
			b := w.promised(aYearOfTravel+after30Days, "compact")
			wantVerdict(t, prove(t, b), obligation.Breached, "schedule")
			var size int64
			for _, key := range w.stored() {
				file, err := os.Stat(w.Data.Key + key)
				must(t, err)
				size += file.Size()
			}
			before := w.history(t, w.dir)
			equal(t, "the work done", retention.Tally{Items: 1, Bytes: size}, ruleIn(t, b.MustApply(), "compact").Done)
			for _, rows := range before {
				maps.DeleteFunc(rows, func(_ string, r row) bool { return slices.Contains([]string{"0", "2", "5", "6"}, r["1"]) })
			}
			before[6] = before[5]
			delete(before, 0) // it has expired
			equal(t, "the history", before, w.history(t, w.dir))
			equal(t, "the table's bounds", []string{"1", "4"}, slices.Concat(
				w.column("table_column_stats", "SELECT min_value FROM {} WHERE column_id = 1"), w.column("table_column_stats", "SELECT max_value FROM {} WHERE column_id = 1")))

			if dialect != sqldb.SQLite { // the rest is the same in all, and a server's clock cannot be moved
				return
			}
			// The queue does not make the rows young again.
			wantVerdict(t, prove(t, b), obligation.Breached, "")
			equal(t, "the work of the next run", 0, ruleIn(t, w.applyOn(b, 3), "compact").Done.Items)
			equal(t, "who is stored", []int64{1, 3, 4}, w.storedPeople(7))
			wantVerdict(t, prove(t, b), obligation.Met, "")
			mentions(t, strings.Join(explain(t, b, "table/main.t", retention.Live).Details, "\n"),
				"can leave history on "+retention.FormatTime(w.ago(-20)), "can be deleted on "+retention.FormatTime(w.ago(-22)))
			w.applyOn(b, 21, 24)
			equal(t, "who is stored in the end", []int64{1, 4}, w.storedPeople(7))
			equal(t, "the first snapshot's rows", []int64{1, 4}, w.idsAt(t, 1))
		})
	}
}

func TestTheWorkIsGathered(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 20)
	b := w.promised("snapshots: {older_than: 2d}\nfiles: {older_than: 0s}\n"+after30Days, "compact")
	var rewrites []int
	for day := range 40 {
		if day < 8 {
			w.deletePeople(-day, "t", int64(day))
		}
		b.SetNow(w.now.AddDate(0, 0, day).Add(time.Hour))
		if ruleIn(t, b.MustApply(), "compact").Done.Items > 0 {
			rewrites = append(rewrites, day)
		}
		if day%10 == 0 {
			wantVerdict(t, prove(t, b), obligation.Met, "")
		}
	}
	equal(t, "the days with a rewrite", []int{30}, rewrites)
	equal(t, "who is stored", nil, w.storedPeople(8))
}

func TestWithTrueARowGoesOnceNoSnapshotHasIt(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(20, "t", 0, 3)
	w.insertPeople(19, "t", 3, 5)
	w.deletePeople(18, "t", 0, 3, 4)
	b := w.promised(thirtyDays+erasing, "compact")
	equal(t, "the work while snapshots have the rows", 0, ruleIn(t, w.applyOn(b, 0, 9), "compact").Done.Items)
	equal(t, "what time travel reads", []int64{0, 1, 2, 3, 4}, w.idsAt(t, 2))
	for day := 12; day < 17; day++ {
		w.applyOn(b, day)
		wantVerdict(t, prove(t, b), obligation.Met, "")
	}
	equal(t, "who is stored", []int64{1, 2}, w.storedPeople(5))
}

func TestStatisticsLoseTheValuesOfExpiredFiles(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 2)
	w.insertPeople(90, "t", 2, 4)
	w.deletePeople(80, "t", 2, 3)
	b := w.promised("snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\n"+erasing, "compact")
	b.MustApply()
	equal(t, "who is stored after the expiry", []int64{0, 1, 3}, w.storedPeople(4))
	equal(t, "the verdict", obligation.Unknown, prove(t, b).Verdict)
	b.MustApply()
	equal(t, "who is stored", []int64{0, 1}, w.storedPeople(4))
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAHoldOnOneTableKeepsNoOthersDeletedRows(t *testing.T) {
	for _, key := range []string{after30Days, erasing} {
		w := newWorld(t, sqldb.SQLite)
		w.insertPeople(100, "orders", 0, 2)
		w.insertPeople(99, "events", 2, 4)
		w.insertPeople(98, "dropped", 4, 5)
		w.deletePeople(80, "orders", 0)
		w.deletePeople(79, "events", 2)
		w.commit(78, func(c *sample.Commit) { c.Drop("dropped") })
		b := w.promised(thirtyDays+key, "compact")
		b.Hold("case", "table/main.orders")
		w.applyOn(b, 0, 3)
		equal(t, "who is stored", []int64{0, 1, 3}, w.storedPeople(5))
		equal(t, "what time travel reads", []int64{0, 1, 3}, w.idsAt(t, 3))
		result := prove(t, b)
		wantVerdict(t, result, obligation.Met, "")
		equal(t, "the lawful exception", "table/main.orders", result.Findings[0].Observation.Exceptions[0].Item)
		b.Release("case")
		w.applyOn(b, 4, 5, 8)
		equal(t, "who is stored after the release", []int64{1, 3}, w.storedPeople(5))
	}
}

func TestAHeldSnapshotKeepsTheRowsThatItReads(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 3)
	w.deletePeople(90, "t", 0)
	w.deletePeople(80, "t", 1)
	b := w.promised(thirtyDays+after30Days, "compact")
	b.Hold("case", "snapshot/2")
	w.applyOn(b, 0, 3)
	equal(t, "who is stored", []int64{1, 2}, w.storedPeople(3))
	equal(t, "what the snapshot reads", []int64{1, 2}, w.idsAt(t, 2))
	mentions(t, fmt.Sprint(reasons(b, "compact")), "hold case")
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAMinimumKeepsDeletedRowsInHistory(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 3)
	w.deletePeople(70, "t", 0)
	w.deletePeople(40, "t", 1)
	b := storetest.NewBench(t, ducklake.Kind).Load(w.policy("snapshots: {older_than: 1y, time_travel: 1y}\n"+after30Days) + promise("snapshots", "from: deleted, keep_at_least: 60d"))
	b.WantOffline(obligation.Breached, "stores.subject.compact.erase_deleted")
	b.MustApply()
	equal(t, "what time travel reads", []int64{1, 2}, w.idsAt(t, 1))
	mentions(t, fmt.Sprint(reasons(b, "compact")), "keep_at_least 60d")
}

// A spared snapshot outlasts the one that deleted its rows.
func TestASparedSnapshotLosesItsDeletedRowsInTime(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 2)
	w.insertPeople(99, "t", 2, 5)
	w.deletePeople(20, "t", 0, 1)
	w.deletePeople(19, "t", 2)
	w.deletePeople(15, "t", 3, 4)
	w.insertPeople(15, "t", 5, 6)
	b := w.promised("snapshots: {older_than: 1d}\nfiles: {older_than: 0s}\n"+after30Days, "compact")
	b.HoldEach("a while", "snapshot/2", "snapshot/4")
	b.MustApply()
	equal(t, "the snapshots", []int64{2, 4, 6}, w.snapshots())
	b.Release("a while")
	b.Load(w.policy("snapshots: {older_than: 1d, keep_daily: 5}\nfiles: {older_than: 0s}\n"+after30Days) + promise("compact", "from: deleted, gone_within: 40d"))
	for day, want := range [][]int64{9: {0, 1, 2, 3, 4}, 10: {2, 3, 4}, 11: {3, 4}, 14: {3, 4}, 15: {}} {
		if want != nil {
			b.SetNow(w.now.AddDate(0, 0, day).Add(time.Hour))
			b.MustApply()
			equal(t, fmt.Sprint("its rows on day ", day), want, w.idsAt(t, 2))
			wantVerdict(t, prove(t, b), obligation.Met, "")
		}
	}
}

func TestRowsThatMayOnlyHaveMovedAreNotErased(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90)
	w.insertPeople(80, "other", 0, 1)
	w.exec("snapshot", "DELETE FROM {} WHERE snapshot_id = 2")
	w.exec("snapshot_changes", "DELETE FROM {} WHERE snapshot_id = 2")
	b := w.promised(aYearOfTravel+after30Days, "compact")
	b.MustApply()
	equal(t, "what time travel reads", []int64{100, 101}, w.idsAt(t, 1))
	mentions(t, fmt.Sprint(reasons(b, "compact")), filepath.Base(w.reads[1]["t"][0]), "deleted or moved")
	equal(t, "the verdict", obligation.Unknown, prove(t, b).Verdict)
}

func TestAFileThatCannotBeRewrittenIsBlockedByName(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 2)
	w.insertPeople(99, "t", 2, 4)
	w.insertPeople(98, "t", 4, 6)
	w.deletePeople(90, "t", 0, 2, 4)
	withoutIDs, damaged := w.reads[3]["t"][0], w.reads[3]["t"][1]
	must(t, parquet.WriteFile(w.Data.Key+withoutIDs, []struct{ Name string }{{person(0)}, {person(1)}}))
	content, err := os.ReadFile(w.Data.Key + damaged)
	must(t, err)
	clear(content[4:40])
	must(t, os.WriteFile(w.Data.Key+damaged, content, 0o600))
	b := w.promised(aYearOfTravel+after30Days, "compact")
	equal(t, "what is blocked", []string{filepath.Base(withoutIDs) + ": keeptil cannot rewrite it: it has neither field ids nor a name mapping"}, reasons(b, "compact"))
	mentions(t, failureOf(b), damaged)
	equal(t, "the rows in each file", []string{"2", "2", "1"}, w.column("data_file", "SELECT record_count FROM {} ORDER BY data_file_id"))
	w.hasNoOrphans()
	mentions(t, prove(t, b).Reason, "neither field ids")
}

func TestAFileInABucketIsBlockedInThePlan(t *testing.T) {
	bucket := testserver.S3(t)
	w := newWorld(t, sqldb.SQLite, func(w *world) {
		var err error
		w.Data = bucket.Place("lake/")
		w.Bucket, err = blob.Open(t.Context(), w.Data, bucket.Options())
		must(t, err)
	})
	w.insertPeople(100, "t", 0, 2)
	w.insertPeople(99, "t", 2, 4)
	w.insertPeople(98, "t", 4, 6)
	w.deletePeople(90, "t", 0, 2, 4)
	var want []string
	// The second footer is longer than what is asked for at first.
	for i, footerSize := range []int{1, 100_000} {
		var content bytes.Buffer
		must(t, parquet.Write(&content, []struct{ Name string }{{"a"}, {"b"}}, parquet.KeyValueMetadata("note", strings.Repeat("x", footerSize))))
		key := w.reads[3]["t"][i]
		must(t, w.Bucket.Delete(t.Context(), []string{w.Data.Key + key}))
		must(t, w.Put(t.Context(), key, content.Bytes()))
		w.exec("data_file", fmt.Sprintf("UPDATE {} SET file_size_bytes = %d WHERE data_file_id = %d", content.Len(), i))
		want = append(want, filepath.Base(key)+": keeptil cannot rewrite it: it has neither field ids nor a name mapping")
	}
	b := w.promised(aYearOfTravel+after30Days+fmt.Sprintf("storage: {s3_endpoint: %s, access_key_id: %s, secret_access_key: %s}",
		bucket.Endpoint(), testserver.AccessKeyID, testserver.Password), "compact")
	equal(t, "what is blocked", want, reasons(b, "compact"))
	b.MustApply()
	equal(t, "the rows in each file", []string{"2", "2", "1"}, w.column("data_file", "SELECT record_count FROM {} ORDER BY data_file_id"))
	mentions(t, prove(t, b).Reason, "neither field ids")
}

func TestAnErasureReadsNoOtherFileAndKeepsTheMode(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.insertPeople(100, "t", 0, 2)
	w.insertPeople(99, "t", 2, 4)
	w.deletePeople(90, "t", 0)
	must(t, os.Chmod(w.Data.Key+w.reads[2]["t"][0], 0o640))
	must(t, os.Truncate(w.Data.Key+w.reads[2]["t"][1], 0))
	w.bench(aYearOfTravel + after30Days).MustApply()
	file, err := os.Stat(w.Data.Key + "main/t/" + w.column("data_file", "SELECT path FROM {} WHERE record_count = 1")[0])
	must(t, err)
	equal(t, "the new file's mode", 0o640, file.Mode().Perm())
}

func TestErasureInTheRecordedLakes(t *testing.T) {
	root, erased := testserver.Fixture(t, "fixtures/ducklake"), 0
	for _, name := range []string{"compaction", "compaction-v03", "dml-sqlite", "dml-v03", "drops-sqlite", "erasure", "inlining-postgres", "inlining-sqlite", "partitions"} {
		f := loadFixture(t, filepath.Join(root, name))
		t.Run(name, func(t *testing.T) {
			d := f.restore(t)
			before := d.history(t, ".")
			ids := slices.Sorted(maps.Keys(before))
			b := storetest.NewBench(t, ducklake.Kind).Load(storetest.Policy("ducklake", fmt.Sprintf(
				"catalog: %q\nsnapshots: {older_than: 100y}\nfiles: {older_than: 0s}\ncompact: {erase_deleted: 1d}", d.address())))
			if f.Backend == sqldb.Postgres { // it has a clock of its own
				_, err := d.server.ExecContext(t.Context(), "UPDATE public.ducklake_snapshot SET snapshot_time = snapshot_time - interval '10 years'")
				must(t, err)
			} else {
				b.SetNow(f.Steps[0].Now.AddDate(1, 0, 0))
			}
			b.MustApply()
			b.MustApply()
			after := d.history(t, ".")
			isLive := map[string]bool{}
			for _, column := range d.dump().where("column", "end_snapshot", null) {
				isLive[column["table_id"]+"/"+column["column_id"]] = true
			}
			// Going back from the newest snapshot, a row stays for as long as it is there unchanged.
			for i := len(ids) - 1; i >= 0; i-- {
				for key, r := range before[ids[i]] {
					table, _, _ := strings.Cut(key, "/")
					for field := range r {
						if field != "inlined" && !isLive[table+"/"+field] {
							r[field] = "<null>"
						}
					}
					if i < len(ids)-1 && !isSameRow(r, before[ids[i+1]][key]) {
						delete(before[ids[i]], key)
						erased++
					}
				}
				equal(t, fmt.Sprint("snapshot ", ids[i]), before[ids[i]], after[ids[i]])
			}
		})
	}
	if erased == 0 {
		t.Error("no row was erased")
	}
}

// isSameRow allows for a compaction that wrote out the columns which were added meanwhile.
func isSameRow(r, later row) bool {
	for field, value := range r {
		if later == nil || later[field] != value && value != "<null>" {
			return false
		}
	}
	return true
}
