package managed

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// over gives a guard on some keys, and counts its requests.
func over(keys []string, requests *atomic.Int64) *Guard {
	keys = slices.Sorted(slices.Values(keys))
	return &Guard{Keys: func(_ context.Context, folder string) iter.Seq2[string, error] {
		requests.Add(1)
		return func(yield func(string, error) bool) {
			for _, key := range keys {
				if strings.HasPrefix(key, folder) && !yield(key, nil) {
					return
				}
			}
		}
	}}
}

func ownerOf(t *testing.T, g *Guard, key string) string {
	t.Helper()
	keepers, err := g.Keepers(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(keepers, g.KnownKeepers(key)) {
		t.Errorf("%s is kept by %v, and then by %v", key, keepers, g.KnownKeepers(key))
	}
	if keepers == nil {
		return ""
	}
	return keepers[0].String()
}

func TestProbingAndListingAgree(t *testing.T) {
	owners := map[string]string{
		"t/delta/A=1/part.parquet":                   "Delta table t/delta/",
		"t/delta/_delta_log/0.json":                  "Delta table t/delta/",
		"t/delta/metadata/v1.metadata.json":          "Delta table t/delta/",
		"t/delta-export/part.parquet":                "",
		"t/hudi/.hoodie/hoodie.properties":           "Hudi table t/hudi/",
		"t/hudi/2020/a.parquet":                      "Hudi table t/hudi/",
		"t/ice/data/a.parquet":                       "Iceberg table t/ice/",
		"t/ice/metadata/00001-ab-12.metadata.json":   "Iceberg table t/ice/",
		"t/photos/metadata/a.metadata.json":          "",
		"t/photos/a.png":                             "",
		"t/repo/_lakefs/dummy":                       "lakeFS namespace t/repo/",
		"t/repo/data/g/x":                            "lakeFS namespace t/repo/",
		"t/lake/main/e/ducklake-0198-delete.parquet": "DuckLake t/lake/main/e/",
		"t/not_delta_log/a":                          "",
		"t/inner/.keeptil-holds/h1":                  "legal hold on the store in t/inner/",
		"t/inner/a":                                  "legal hold on the store in t/inner/",
		"t/.keeptil/state.db":                        "keeptil's state",

		"t/old/s/r/2020-01-01/20200101T000000.000000Z-abcdefgh.jsonl.zst": "archive t/old/s/r/2020-01-01/",
	}
	for _, plain := range []int{0, 50 * maxProbes} {
		keys := []string{"t/" + HoldsFolder + "own"}
		for key := range owners {
			keys = append(keys, key)
		}
		var requests atomic.Int64
		g := over(keys, &requests)
		g.Root = "t/"
		for i := range plain {
			if ownerOf(t, g, fmt.Sprintf("t/a/%d/%d/file", i/300, i)) != "" {
				t.Fatal("an ordinary file has an owner")
			}
		}
		for key, want := range owners {
			got := ownerOf(t, g, key)
			if got != want {
				t.Errorf("after %d folders, %s is kept by %q, not %q", plain, key, got, want)
			}
		}
		if requests.Load() > int64(3*maxProbes*len(signs)) {
			t.Errorf("%d folders took %d requests", plain, requests.Load())
		}
	}
}

func TestARefusedLookIsAnError(t *testing.T) {
	refused := errors.New("403")
	g := &Guard{Keys: func(context.Context, string) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) { yield("", refused) }
	}}
	for range 2 {
		if _, err := g.Keepers(t.Context(), "a/b"); !errors.Is(err, refused) {
			t.Errorf("got %v", err)
		}
	}
}

func TestFootprints(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = os.Symlink(dir, dir+"/link")
	}
	if err != nil {
		t.Fatal(err)
	}
	store := func(name string) retention.Keeper { return retention.Keeper{Kind: "store", Name: name} }
	g := over(nil, new(atomic.Int64))
	g.Root = dir + "/"
	g.Avoid([]retention.Footprint{
		{Owner: store("db"), Address: dir + "/link/app.db"},
		{Owner: store("outer"), Address: filepath.Dir(dir), Plain: true},
		{Owner: store("inner"), Address: dir + "/inner/", Plain: true},
		{Owner: store("remote"), Address: "s3://bucket" + dir},
		{Owner: store("down"), Ending: ".parquet"},
	}, blob.Place{}, "")
	for name, want := range map[string]string{
		"app.db": "store db", "app.db-wal": "store db", "app.db.bak": "", "inner/a": "store inner", "inner2/a": "", "a.parquet": "store down",
	} {
		got := ownerOf(t, g, dir+"/"+name)
		if got != want {
			t.Errorf("%s is kept by %q, not %q", name, got, want)
		}
	}
}
