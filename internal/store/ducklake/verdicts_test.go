package ducklake_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

func withID(id int64) func(sample.Row) bool {
	return func(r sample.Row) bool { return r.ID == id }
}

func TestAHoldOnOneTableIsNoExceptionForAnother(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("orders", 110, 105)
	w.replace("customers", 100, 90)
	b := w.promised(thirtyDays, "files")
	b.Hold("case", "table/main.orders")
	b.MustApply()
	result := prove(t, b)
	wantVerdict(t, result, obligation.Breached, "held data in the same snapshot (hold case)")
	seen := result.Findings[0].Observation
	equal(t, "what is overdue", "table/main.customers", seen.Overdue[0].Item)
	equal(t, "the exceptions", []obligation.Example{{Item: "table/main.orders", Time: w.ago(105), Count: 1, Hold: "case"}}, seen.Exceptions)
}

func TestAHeldSnapshotIsNoExceptionForRowsDeletedBeforeIt(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.commit(100, func(c *sample.Commit) { c.Insert("t", rows(0, 4)...) })
	w.commit(90, func(c *sample.Commit) { c.Delete("t", withID(1)) })
	w.commit(80, func(*sample.Commit) {})
	b := w.promised(thirtyDays+erasing, "snapshots")
	b.Hold("before", "snapshot/1")
	wantVerdict(t, prove(t, b), obligation.AtRisk, "schedule") // since no run has been made
	b.Release("before")
	b.Hold("after", "snapshot/3")
	wantVerdict(t, prove(t, b), obligation.Breached, "schedule")
	b.Load(w.policy(thirtyDays) + promise("snapshots", "from: deleted, gone_within: 40d"))
	equal(t, "what keeps the row where nothing erases it", "held data in the same file (hold after)", prove(t, b).Findings[0].Observation.Overdue[0].Pin)
}

func TestALateRewriteDoesNotRestartARowsClock(t *testing.T) {
	w := withExtension(t)
	w.commit(100, func(c *sample.Commit) { c.Insert("t", rows(0, 50)...) })
	w.commit(90, func(c *sample.Commit) { c.Delete("t", withID(7)) })
	w.commit(80, func(c *sample.Commit) { c.Delete("t", withID(8)) })
	w.commit(5, func(*sample.Commit) {})
	file := w.Data.Key + w.reads[1]["t"][0]
	b := w.promised(thirtyDays+erasing, "snapshots")
	// The runs rewrite the file, expire its last snapshot, and wait for the grace.
	for _, day := range []int{0, 26, 27} {
		b.SetNow(w.ago(-day))
		b.MustApply()
		_, err := os.Stat(file)
		must(t, err)
		result := prove(t, b)
		wantVerdict(t, result, obligation.Breached, "")
		mentions(t, result.Reason, retention.FormatTime(w.ago(90)))
	}
	b.SetNow(w.ago(-29))
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAFileThatAnotherProgramQueuedIsNeverTakenForYoung(t *testing.T) {
	w := withExtension(t)
	w.replace("t", 100, 90)
	w.replace("t", 1)
	w.ask(w.file, "CALL ducklake_expire_snapshots('lake', older_than => now() - INTERVAL 30 DAY)")
	b := w.promised(thirtyDays, "files")
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Unknown, "")
	b.SetNow(w.ago(-3))
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestTheMemosOfAnEarlierReleaseStillDateItsQueuedFiles(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 38, 35, 29, 1)
	// Another state stands in for that release, and this one gets the memo that it wrote.
	earlier := w.bench(thirtyDays)
	earlier.SetNow(w.now)
	earlier.MustApply()
	b := w.promised(thirtyDays, "files")
	b.SetNow(w.now)
	memos := b.State.Memos(b.MustApply().Stores[0].Identity)
	wantVerdict(t, prove(t, b), obligation.Unknown, "")
	must(t, memos.Save(t.Context(), map[string]string{fmt.Sprint("departed/", w.now.Unix()): retention.FormatTime(w.ago(38))}))
	wantVerdict(t, prove(t, b), obligation.Met, "")

	b.SetNow(w.now.Add(36 * time.Hour))
	b.MustApply()
	left, err := memos.Load(t.Context(), "departed/")
	must(t, err)
	equal(t, "the old memos after the next expiry", nil, left)
	wantVerdict(t, prove(t, b), obligation.Met, "")

	// The files left their table from 38 to 29 days ago.
	b.SetNow(w.ago(-3))
	equal(t, "the verdict while they may be overdue", obligation.Unknown, prove(t, b).Verdict)
	b.SetNow(w.ago(-12))
	equal(t, "the verdict once they must be", obligation.Breached, prove(t, b).Verdict)
}

func TestAMergeAndASecondDeleteLeaveNoDoubt(t *testing.T) {
	w := withExtension(t)
	w.commit(100, func(c *sample.Commit) { c.Insert("t", rows(0, 100)...) })
	w.commit(99, func(c *sample.Commit) { c.Insert("t", rows(100, 100)...) })
	w.ask(w.file, "CALL ducklake_merge_adjacent_files('lake'); DELETE FROM t WHERE id < 20; DELETE FROM t WHERE id < 40")
	equal(t, "the queue's length", 3, len(w.dump()["files_scheduled_for_deletion"]))
	b := w.promised("snapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 2d}", "files")
	b.MustApply()
	equal(t, "the snapshots that are left", 1, len(w.snapshots()))
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestADroppedTableIsNotGoneWhileItsFileIsQueued(t *testing.T) {
	const noGrace = "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}"
	for name, history := range map[string]string{
		"second":    "CREATE TABLE first AS FROM range(50); ALTER TABLE first RENAME TO second; DROP TABLE second",
		"two words": `CREATE TABLE "two words" AS FROM range(50); DROP TABLE "two words"`,
	} {
		for _, expirer := range []string{"keeptil", "duckdb"} {
			t.Run(name+", expired by "+expirer, func(t *testing.T) {
				w := withExtension(t)
				w.ask(w.file, history)
				b := w.bench("snapshots: {older_than: 0s, min_age: 0s}\nfiles: {older_than: 2d}")
				if expirer == "duckdb" {
					w.ask(w.file, "CALL ducklake_expire_snapshots('lake', older_than => now())")
				}
				b.MustApply()
				b.Load(w.policy(noGrace))
				equal(t, "the files that are due", 1, b.MakePlan().Report().Rules[1].Due.Items)
				explain(t, b, "table/main."+name, retention.Unreferenced)
				b.MustApply()
				gone := explain(t, b, "table/main."+name, retention.Gone)
				if expirer == "keeptil" {
					equal(t, "the events in its history", 1, len(gone.History))
				}
			})
		}
	}
}

func TestADroppedTableIsNotGoneWhileItHasAnOrphan(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("old", 90)
	w.replace("t", 85)
	w.commit(80, func(c *sample.Commit) { c.Drop("old") })
	w.stray("main/old/ducklake-lost.parquet", 3)
	b := w.bench(sweepAll)
	b.MustApply()
	equal(t, "when it can go", w.ago(-4), explain(t, b, "table/main.old", retention.Unreferenced).Earliest)
}

func TestAFormerDataPathCountsUntilItIsEmpty(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 20, 10)
	b := w.promised(thirtyDays+erasing, "")
	b.MustApply()
	must(t, os.CopyFS(w.dir+"/moved", os.DirFS(w.Data.Key)))
	b.Load(w.policy(thirtyDays+erasing+"data_path: "+w.dir+"/moved") + promise("", "from: deleted, gone_within: 40d"))
	b.MustApply()
	result := prove(t, b)
	equal(t, "the verdict", obligation.Unknown, result.Verdict)
	mentions(t, result.Culprit, "keeptil store retire")
	must(t, os.RemoveAll(w.Data.Key))
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAHeldSnapshotIsNoExceptionForRowsMergedIntoItsFile(t *testing.T) {
	// These are how the formats mark a file that has the rows of snapshots 1 and 2.
	for mark, column := range map[string]string{"2": "partial_max", "partial_max:2": "partial_file_info", "1:2|2:4": "partial_file_info"} {
		t.Run(mark, func(t *testing.T) {
			w := newWorld(t, sqldb.SQLite)
			w.commit(100, func(c *sample.Commit) { c.Insert("t", rows(0, 4)...) })
			w.commit(95, func(*sample.Commit) {})
			w.replace("t", 90)
			w.exec("data_file", "UPDATE {} SET partial_max = '"+mark+"' WHERE begin_snapshot = 1")
			w.exec("data_file", "ALTER TABLE {} RENAME COLUMN partial_max TO "+column)
			b := w.promised(thirtyDays+erasing, "snapshots")
			b.Hold("case", "snapshot/1")
			b.MustApply()
			wantVerdict(t, prove(t, b), obligation.Breached, "held data in the same file (hold case)")
		})
	}
}

func TestAHoldIsNoExceptionForAnotherTableInItsFolder(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90)
	w.commit(80, func(c *sample.Commit) { c.Rename("t", "free") })
	w.replace("t", 1)
	b := w.promised(thirtyDays, "files")
	b.MustApply()
	// The name would match the renamed table too, so the held one gets a name that only it has had.
	w.commit(0, func(c *sample.Commit) { c.Rename("t", "held") })
	b.Hold("case", "table/main.held")
	b.SetNow(w.ago(-3))
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Breached, "held data in the same folder (hold case)")
}
