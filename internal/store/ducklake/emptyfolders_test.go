package ducklake_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func (w *world) partitionFolders() (folders []string) {
	must(w.t, filepath.WalkDir(w.Data.Key, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(entry.Name(), "=") {
			folders = append(folders, strings.TrimPrefix(path, w.Data.Key))
		}
		return err
	}))
	return folders
}

// emptyFolder makes one under the data path, and dates the partition folders on its way.
func (w *world) emptyFolder(key string, days int) {
	must(w.t, os.MkdirAll(w.Data.Key+key, 0o700))
	for ; strings.Contains(key, "="); key = filepath.Dir(key) {
		must(w.t, os.Chtimes(w.Data.Key+key, w.ago(days), w.ago(days)))
	}
}

// partition moves the file of table t that a snapshot added to a folder.
func (w *world) partition(snapshot int64, folder string) {
	key := w.reads[snapshot]["t"][0]
	name := filepath.Base(key)
	must(w.t, os.MkdirAll(w.Data.Key+"main/t/"+folder, 0o700))
	must(w.t, os.Rename(w.Data.Key+key, w.Data.Key+"main/t/"+folder+name))
	w.exec("data_file", "UPDATE {} SET path = '"+folder+name+"' WHERE path = '"+name+"'")
}

func TestAPartitionFolderGoesWithItsLastFile(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 100, 90, 80)
	w.partition(1, "who=ann/day=1/")
	w.partition(2, "who=bob/day=1/")
	w.partition(3, "who=bob/day=2/")
	w.stray("main/t/who=orphan/ducklake-lost.parquet", 50)
	w.stray("main/t/who=noted/notes.txt", 50)
	w.stray("main/theirs/day=1/x.csv", 50)
	w.emptyFolder("main/theirs/day=2", 50)
	w.emptyFolder("main/forgotten/who=cat", 50)
	w.emptyFolder("main/t/who=being-written", 0)
	b := w.bench(sweepAll)
	equal(t, "the folders in the plan", 4, line(t, b.MakePlan().Report(), "files.folders").Due.Items)
	done := line(t, b.MustApply(), "files.folders")
	equal(t, "the folders removed and blocked", []int64{4, 1}, []int64{done.Done.Items, done.Blocked.Items})
	equal(t, "the folders that are left", []string{
		"main/t/who=being-written", "main/t/who=bob", "main/t/who=bob/day=2", "main/t/who=noted", "main/theirs/day=1", "main/theirs/day=2",
	}, w.partitionFolders())
}

func TestAnEmptyPartitionFolderIsNotMet(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 10)
	b := w.promised(thirtyDays, "files")
	b.MustApply()
	w.emptyFolder("main/t/who=ann", 50)
	equal(t, "the verdict", obligation.Unknown, prove(t, b).Verdict)
	b.MustApply()
	wantVerdict(t, prove(t, b), obligation.Met, "")
}

func TestAFolderThatAWriterTakesAtTheLastMomentStays(t *testing.T) {
	w := newWorld(t, sqldb.SQLite)
	w.replace("t", 10)
	w.emptyFolder("main/t/who=ann/day=1", 50)
	var written string
	kind := storetest.Intercept(ducklake.Kind, func(step storetest.Step) error {
		if step.Call == storetest.Act && step.Batch.Rule == "files.folders" {
			written = w.stray("main/t/who=ann/day=1/ducklake-new.parquet", 0)
		}
		return nil
	})
	storetest.RequireOK(t, storetest.NewBench(t, kind).Load(w.policy(thirtyDays)).Try(engine.ApplyRequest{}))
	equal(t, "the files", w.needed([]int64{1}, written), w.stored())
}
