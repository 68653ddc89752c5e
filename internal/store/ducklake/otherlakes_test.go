package ducklake_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/sample"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// neighbour is another lake, with a table t of its own, whose data path is a folder of this one's.
func (w *world) neighbour(dialect sqldb.Dialect, folder string, prepare ...func(*world)) *world {
	other := newWorld(w.t, dialect, append(prepare, func(o *world) { o.Data.Key = w.Data.Key + folder })...)
	other.replace("t", 15, 12)
	return other
}

// ageFiles makes all that is in the data path old enough to sweep.
func (w *world) ageFiles() {
	for _, key := range w.stored() {
		must(w.t, os.Chtimes(w.Data.Key+key, w.ago(50), w.ago(50)))
	}
}

// storeAs is the lake as a further store of a policy.
func (w *world) storeAs(name string) string {
	return fmt.Sprintf("  %s: {kind: ducklake, catalog: %q, snapshots: {older_than: 30d}, files: {older_than: 0s}, orphans: {older_than: 7d}}\n", name, w.address())
}

// isWhole requires that storage has every file of the snapshots that are left.
func (w *world) isWhole() {
	w.t.Helper()
	stored := w.stored()
	equal(w.t, "the missing files", nil, slices.DeleteFunc(w.needed(w.snapshots()), func(key string) bool { return slices.Contains(stored, key) }))
}

func (w *world) has(key string) bool { return slices.Contains(w.stored(), key) }

// register makes a new table of a file that lies elsewhere, as ducklake_add_data_files does.
func (w *world) register(table, path string, days int) {
	w.commit(days, func(c *sample.Commit) { c.Insert(table, rows(0, 1)...) })
	must(w.t, os.Remove(w.Data.Key+w.Files()[table][0]))
	w.exec("data_file", fmt.Sprintf("UPDATE {} SET path = '%s', path_is_relative = FALSE WHERE begin_snapshot = %d", path, w.Snapshot))
}

var lakeID = regexp.MustCompile(`lake-[0-9a-f]{8}`)

func TestLakesInOnePolicySpareEachOthersFiles(t *testing.T) {
	for name, folder := range map[string]string{"one data path": "", "one inside the other": "main/t/", "one like a schema": "inner/"} {
		t.Run(name, func(t *testing.T) {
			w := aged(t)
			other := w.neighbour(sqldb.SQLite, folder)
			orphan := w.stray("main/t/ducklake-lost.parquet", 50)
			w.ageFiles()
			w.bench("").Load(w.policy(sweepAll) + other.storeAs("other")).MustApply()
			w.isWhole()
			other.isWhole()
			equal(t, "whether the real orphan is there", false, w.has(orphan))
		})
	}
}

func TestALakeInTheSameDatabaseIsKnown(t *testing.T) {
	t.Chdir(t.TempDir())
	w := newWorld(t, sqldb.Postgres)
	w.replace("t", 90, 60)
	_, err := w.server.ExecContext(t.Context(), "CREATE SCHEMA second")
	must(t, err)
	other := w.neighbour(sqldb.SQLite, "", func(o *world) { o.database, o.Schema = w.database, "second" })
	orphan := w.stray("main/t/ducklake-lost.parquet", 50)
	w.ageFiles()
	w.verb("delete-orphaned-files", "--all").exits(0, "Deleted 1 file")
	other.isWhole()
	equal(t, "whether the real orphan is there", false, w.has(orphan))
}

func TestALakeThatTheStateHasWorkedOnIsKnownUntilItIsIgnored(t *testing.T) {
	w := aged(t)
	other := w.neighbour(sqldb.SQLite, "")
	w.ageFiles()
	other.verb("expire-snapshots", "--older-than", "30d").exits(0)
	w.verb("delete-orphaned-files", "--all").exits(0, "Deleted 0 files")
	other.isWhole()

	must(t, os.Remove(other.file))
	before := w.stored()
	w.verb("expire-snapshots", "--older-than", "30d").exits(0)
	w.verb("cleanup-old-files", "--all").exits(0, "Deleted 0 files", "cannot be read")
	said := w.verb("delete-orphaned-files", "--all").exits(0, "Deleted 0 files", other.file).stderr
	equal(t, "the files while the other lake is in doubt", before, w.stored())

	w.verb("cleanup-old-files", "--all", "--ignore-lake", lakeID.FindString(said)).exits(0, "Deleted 2 files")
	w.verb("delete-orphaned-files", "--all").exits(0)
	equal(t, "the files once it is forgotten", w.needed([]int64{3, 4}), w.stored())
}

func TestALakeThatCannotBeReadBlocksOnlyWhatItMayUse(t *testing.T) {
	w := aged(t)
	elsewhere := newWorld(t, sqldb.SQLite)
	b := w.bench("").Load(w.policy(sweepAll) + elsewhere.storeAs("other"))
	must(t, os.Rename(elsewhere.file, elsewhere.file+".away"))
	orphan := w.stray("main/t/ducklake-lost.parquet", 50)
	b.Try(engine.ApplyRequest{})
	equal(t, "the files while its place is not known", w.needed([]int64{3, 4}, orphan), w.stored())

	must(t, os.Rename(elsewhere.file+".away", elsewhere.file))
	b.MustApply()
	must(t, os.Remove(elsewhere.file))
	w.stray(orphan, 50)
	b.Try(engine.ApplyRequest{})
	equal(t, "the files once it is known to be elsewhere", w.needed([]int64{3, 4}), w.stored())
}

func TestTheStateKeepsNoPasswordOfALake(t *testing.T) {
	w := aged(t)
	other := w.neighbour(sqldb.Postgres, "")
	w.ageFiles()
	other.verb("expire-snapshots", "--older-than", "30d").exits(0)
	w.verb("delete-orphaned-files", "--all").exits(0, "Deleted 0 files")
	other.isWhole()
	for _, path := range filesUnder(t, ".keeptil") {
		content, err := os.ReadFile(path)
		must(t, err)
		equal(t, "whether the password is in "+path, false, strings.Contains(string(content), testserver.Password))
	}
}

func TestALakeIsNotItsOwnNeighbour(t *testing.T) {
	w := aged(t)
	w.verb("expire-snapshots", "--versions", "0").exits(0)
	must(t, os.Symlink(w.file, w.dir+"/link"))
	run(t, time.Now, "ducklake", "expire-snapshots", "--older-than", "30d", "--catalog", "sqlite:"+w.dir+"/link").exits(0)
	must(t, os.Rename(w.file, w.file+".moved"))
	w.file += ".moved"
	w.verb("cleanup-old-files", "--all").exits(0)
	equal(t, "the files", w.needed([]int64{3, 4}), w.stored())
}

func TestTheQueueSparesWhatACopyOfTheCatalogUses(t *testing.T) {
	w := aged(t)
	content, err := os.ReadFile(w.file)
	must(t, err)
	must(t, os.WriteFile(w.dir+"/copy.sqlite", content, 0o600))
	before := w.stored()
	report := w.bench("").Load(w.policy(sweepAll) + "  copy: {kind: ducklake, catalog: " + w.dir + "/copy.sqlite}\n").MustApply()
	equal(t, "the files", before, w.stored())
	equal(t, "the reasons", map[string]int64{"store copy still uses the file": 2}, report.Rules[1].Reasons)
}

func TestAFileThatALakeElsewhereHasAddedStays(t *testing.T) {
	w := aged(t)
	other := newWorld(t, sqldb.SQLite)
	expired, stray := w.reads[1]["t"][0], w.stray("main/t/export.parquet", 50)
	other.register("a", w.Data.Key+expired, 5)
	other.register("b", w.Data.Key+stray, 4)
	w.bench("").Load(w.policy(sweepAll) + other.storeAs("other")).MustApply()
	equal(t, "the files", w.needed([]int64{3, 4}, expired, stray), w.stored())
}

func TestAnotherLakesHoldKeepsOrphansInItsFolders(t *testing.T) {
	w := aged(t)
	other := w.neighbour(sqldb.SQLite, "")
	b := other.bench("")
	b.Hold("case", "table/main.t")
	orphan := w.stray("main/t/ducklake-lost.parquet", 50)
	must(t, os.WriteFile("keeptil.yaml", []byte(w.policy("")+other.storeAs("other")), 0o600))
	w.verb("delete-orphaned-files", "--all").exits(0, "its hold case")
	equal(t, "whether the orphan is there", true, w.has(orphan))
}

func TestAFileOutsideTheDataPathGoesOnlyFromAnOwnedPath(t *testing.T) {
	w, owner := aged(t), newWorld(t, sqldb.SQLite)
	owner.replace("t", 5)
	w.register("added", owner.Data.Key+owner.Files()["t"][0], 9)
	w.commit(8, func(c *sample.Commit) { c.Drop("added") })
	const rules = "snapshots: {older_than: 1d}\nfiles: {older_than: 0s}\n"
	report := w.bench(rules + "owned_paths: [" + strings.TrimSuffix(owner.Data.Key, "ta/") + "]").MustApply()
	equal(t, "the files blocked", 1, report.Rules[1].Blocked.Items)
	w.verb("cleanup-old-files", "--all").exits(0, "outside the data path")
	owner.isWhole()

	w.verb("cleanup-old-files", "--all", "--dry-run", "--owned-path", owner.Data.Key).exits(0, "would delete 1 file")
	w.bench(rules + "owned_paths: [" + owner.Data.Key + "]").MustApply()
	equal(t, "the files in the owned path", nil, owner.stored())
}

func TestCheckpointSweepsOnlyWhenToldAndNeverTheUsersOwnFiles(t *testing.T) {
	w := aged(t)
	own := []string{w.stray("export.parquet", 50), w.stray("reports/q1.parquet", 50)}
	const orphan = "ducklake-lost.parquet"
	checkpoint := func(flags ...string) {
		w.stray(orphan, 3)
		w.verb(append([]string{"checkpoint", "--duckdb", w.dir + "/absent"}, flags...)...).exits(0)
	}
	sweeps := func(flags ...string) bool {
		checkpoint(flags...)
		return os.Remove(w.Data.Key+orphan) != nil
	}
	equal(t, "whether it sweeps unasked", false, sweeps())
	equal(t, "whether it sweeps with the flag", true, sweeps("--orphans"))
	for keys, want := range map[string]bool{"": false, "orphans: {older_than: 7d}": false, "orphans: {older_than: 1d}": true} {
		must(t, os.WriteFile("keeptil.yaml", []byte(w.policy(keys)), 0o600))
		equal(t, "whether it sweeps with "+keys, want, sweeps())
	}
	equal(t, "the files", w.needed(w.snapshots(), own...), w.stored())
}
