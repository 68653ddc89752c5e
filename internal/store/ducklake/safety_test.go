package ducklake_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
)

const sweepAll = "snapshots: {older_than: 30d}\nfiles: {older_than: 0s}\norphans: {older_than: 7d}\n"

// aged is a SQLite lake in which snapshots 0 to 2 are due, and the working directory is elsewhere.
func aged(t *testing.T) *world {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 90, 60, 20, 10)
	return w
}

// refuses requires that apply fails, says why, and changes nothing.
func (w *world) refuses(keys string, why ...string) {
	w.t.Helper()
	snapshots, files := w.snapshots(), filesUnder(w.t, w.dir)
	mentions(w.t, w.bench(keys).Try(engine.ApplyRequest{}).Stores[0].Error, why...)
	equal(w.t, "the snapshots", snapshots, w.snapshots())
	equal(w.t, "the files", files, filesUnder(w.t, w.dir))
}

func TestRelativeDataPathStartsAtTheCatalog(t *testing.T) {
	w := aged(t)
	must(t, os.MkdirAll("data/main/t", 0o700))
	decoy := "data/" + w.reads[1]["t"][0]
	must(t, os.WriteFile(decoy, nil, 0o600))
	w.bench(sweepAll).MustApply()
	equal(t, "the lake's files", w.needed([]int64{3, 4}), w.stored())
	equal(t, "the working directory's files", []string{decoy}, filesUnder(t, "data"))
}

func TestAWrongDataPathDeletesNothing(t *testing.T) {
	w := aged(t)
	must(t, os.Rename(w.dir+"/data", w.dir+"/moved"))
	w.refuses(sweepAll, "does not exist", "--data-path")
	w.stray("main/t/ducklake-of-another-lake.parquet", 50)
	w.refuses(sweepAll, "lacks 1 of the lake's live files")

	w.bench(sweepAll + "data_path: " + w.dir + "/moved").MustApply()
	w.Data.Key = w.dir + "/moved/"
	equal(t, "the files", w.needed([]int64{3, 4}), w.stored())
}

func TestAnUnknownFormatIsOnlyRead(t *testing.T) {
	w := aged(t)
	w.exec("metadata", "UPDATE {} SET value = '1.1-dev1' WHERE key = 'version'")
	w.refuses(sweepAll, `format "1.1-dev1"`)
	w.verb("set-option", "expire_older_than", "1 day").exits(1, "1.1-dev1")
	w.verb("snapshots").exits(0, "tables_created main.t")
}

func TestAnUnreadableTimeStopsThePlan(t *testing.T) {
	w := aged(t)
	w.exec("snapshot", "UPDATE {} SET snapshot_time = 'last Tuesday' WHERE snapshot_id = 3")
	w.refuses(sweepAll, "snapshot 3", "last Tuesday")
}

func TestOrphansSpareWhatIsNotThisLakesLitter(t *testing.T) {
	w := aged(t)
	// A live file can be named by its full path, and through a link.
	must(t, os.Symlink(w.dir+"/data", w.dir+"/link"))
	w.exec("data_file", "UPDATE {} SET path = '"+w.dir+"/link/main/t/' || path, path_is_relative = 0 WHERE end_snapshot IS NULL")
	spared := []string{
		w.stray("inner/main/t/ducklake-1.parquet", 50), w.stray("main/other/catalog.ducklake", 50), w.stray("main/other/x.parquet", 50),
		w.stray("main/t/ducklake-young.parquet", 6), w.stray("main/t/notes.txt", 50),
	}
	w.stray("main/t/day=1/ducklake-old.parquet", 8)
	w.stray("main/t/ducklake-old.puffin", 8)
	w.stray("main/dropped/ducklake-old.parquet", 8)
	report := w.bench(sweepAll).MustApply()
	equal(t, "the files", w.needed([]int64{3, 4}, spared...), w.stored())
	equal(t, "the blocked orphans", 2, report.Rules[2].Blocked.Items)
}

func TestMinAgeBindsThePolicyAndAVerbThatCouldHarmAWriter(t *testing.T) {
	w := aged(t)
	w.replace("t", 0, 0)
	uncommitted := w.stray("main/t/ducklake-being-written.parquet", 0)
	w.bench("snapshots: {older_than: 0s}\nfiles: {older_than: 0s}\norphans: {older_than: 0s}").MustApply()
	equal(t, "the snapshots", []int64{5, 6}, w.snapshots())
	equal(t, "the files", w.needed([]int64{5, 6}, uncommitted), w.stored())

	w.verb("expire-snapshots", "--older-than", "now").exits(0, "cleanup-old-files --older-than 2d")
	equal(t, "the snapshots", []int64{6}, w.snapshots())
	w.verb("delete-orphaned-files", "--all").exits(0, "Deleted 0 files", "younger than --min-age (1h)")
	w.verb("delete-orphaned-files", "--all", "--min-age", "0s").exits(0, uncommitted)

	// Without these columns, as in format 0.2, a snapshot can leave no tombstone.
	w.replace("t", 0)
	w.exec("snapshot_changes", "ALTER TABLE {} DROP COLUMN commit_message")
	w.verb("expire-snapshots", "--older-than", "now").exits(0, "Expired 0 snapshots", "younger than --min-age (1h)")
}

func TestFilesWaitOutTheirGrace(t *testing.T) {
	w := aged(t)
	w.verb("set-option", "expire_older_than", "1 mon").exits(0)
	b, before := w.bench(""), w.stored()
	b.MustApply()
	equal(t, "the snapshots", []int64{3, 4}, w.snapshots())
	b.SetNow(w.now.AddDate(0, 0, 1))
	b.MustApply()
	equal(t, "the files within the grace", before, w.stored())
	b.SetNow(w.now.AddDate(0, 0, 3))
	b.MustApply()
	equal(t, "the files after it", w.needed([]int64{3, 4}), w.stored())
}

func TestASavedPlanIsRefusedWhenTheLakesOptionChanges(t *testing.T) {
	w := aged(t)
	w.verb("set-option", "expire_older_than", "30 days").exits(0)
	b := w.bench("")
	saved := b.SavedPlan()
	w.verb("set-option", "expire_older_than", "300 days").exits(0)
	if report, err := b.Apply(t.Context(), engine.ApplyRequest{Stores: b.Policy.Stores, Saved: saved}); err == nil && !report.Any(engine.Failed) {
		t.Error("the plan was applied")
	}
	equal(t, "the snapshots", []int64{0, 1, 2, 3, 4}, w.snapshots())
}

func TestAHoldFollowsItsTableAndBindsEveryRoute(t *testing.T) {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.SQLite)
	w.replace("other", 95, 94)
	w.replace("Orders", 90, 80)
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy(sweepAll)), 0o600))
	keeptil := func(args ...string) result { return run(t, time.Now, args...) }
	keeptil("hold", "add", "case", "--store", "subject", "--match", "table/main.orders", "--reason", "A dispute").exits(0, "CHECKPOINT", "matches 2 items")
	w.commit(70, func(c *sample.Commit) { c.Rename("Orders", "renamed") })
	w.commit(60, func(c *sample.Commit) { c.Drop("renamed") })
	w.replace("other", 50, 40)
	orphan := w.stray("main/Orders/ducklake-lost.parquet", 50)

	here, err := os.Getwd()
	must(t, err)
	t.Chdir(t.TempDir())
	before := w.stored()
	w.verb("expire-snapshots", "--older-than", "now").exits(1, "case")
	w.verb("delete-orphaned-files", "--all").exits(1, "case")
	equal(t, "the files after commands from elsewhere", before, w.stored())
	equal(t, "the snapshots after them", 9, len(w.snapshots()))

	t.Chdir(here)
	w.verb("expire-snapshots", "--older-than", "now").exits(0, "left 3 items as is: hold case")
	keeptil("apply", "--yes").exits(0)
	equal(t, "the snapshots", []int64{3, 4, 5, 8}, w.snapshots())
	equal(t, "the files", w.needed(w.snapshots(), orphan), w.stored())

	keeptil("hold", "release", "case", "--reason", "Settled").exits(0)
	keeptil("apply", "--yes").exits(0)
	equal(t, "the files after the release", w.needed([]int64{8}), w.stored())
	if slices.ContainsFunc(w.dump()["metadata"], func(r row) bool { return r["value"] == "case" }) {
		t.Error("the marker is still there")
	}
}

func TestAFileThatAnotherTableUsesStays(t *testing.T) {
	w := aged(t)
	w.commit(5, func(c *sample.Commit) { c.Insert("twin", rows(0, 1)...) })
	shared := w.reads[1]["t"][0]
	w.exec("data_file", "UPDATE {} SET path = '"+filepath.Join(w.Data.Key, shared)+"', path_is_relative = 0 WHERE begin_snapshot = 5")
	b := w.bench("snapshots: {older_than: 30d}\nfiles: {older_than: 0s}")
	mentions(t, fmt.Sprint(b.MakePlan().Report().Rules[1].Reasons), `table "main.twin" still uses the file`)
	b.MustApply()
	equal(t, "the files", w.needed([]int64{3, 4, 5}, shared), w.stored())
	equal(t, "the queue, where DuckDB's cleanup would find it", nil, w.dump()["files_scheduled_for_deletion"])
}
