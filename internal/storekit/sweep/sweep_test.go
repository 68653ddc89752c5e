package sweep_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASweepSparesAFileThatChangedSinceItsPlan(t *testing.T) {
	folder := blob.Place{Key: t.TempDir()}.AsFolder()
	for _, name := range []string{"grown", "gone", "same", "touched"} {
		must(t, os.WriteFile(folder.Key+name, []byte("old"), 0o600))
	}
	var storage sweep.Storage
	defer storage.Close()
	var planned retention.Batch
	_, err := storage.List(t.Context(), folder, sweep.SizesAndTimes, func(file blob.Object) error {
		planned.Items = append(planned.Items, sweep.Item(retention.ID(strings.TrimPrefix(file.Key, folder.Key)), file))
		return nil
	})
	must(t, err)

	later := time.Now().Add(time.Minute)
	must(t, os.WriteFile(folder.Key+"grown", []byte("longer"), 0o600))
	must(t, os.Remove(folder.Key+"gone"))
	must(t, os.Chtimes(folder.Key+"touched", later, later))
	files := storage.Under(folder)
	unchanged, err := files.Unchanged(t.Context(), planned)
	must(t, err)
	must(t, files.Delete(t.Context(), planned.Keep(func(item retention.Item) bool { return unchanged[item.ID].Key != "" })))

	left, err := files.Look(t.Context(), planned)
	must(t, err)
	want := []blob.Place{folder.At(folder.Key + "grown"), folder.At(folder.Key + "touched")}
	got := files.Places(left)
	if !slices.Equal(want, got) {
		t.Errorf("%v are left, and should be %v", got, want)
	}
}

func TestListTellsAnEmptyFolderFromAMissingOne(t *testing.T) {
	empty := t.TempDir()
	var storage sweep.Storage
	defer storage.Close()
	for dir, want := range map[string]bool{empty: true, filepath.Join(empty, "missing"): false} {
		exists, err := storage.List(t.Context(), blob.Place{Key: dir}.AsFolder(), sweep.KeysOnly, func(blob.Object) error { return nil })
		if err != nil || exists != want {
			t.Errorf("%s: exists is %v, with error %v", dir, exists, err)
		}
	}
}
