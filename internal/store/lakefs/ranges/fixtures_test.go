package ranges_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(parts ...string) []byte { return must(os.ReadFile(filepath.Join(parts...))) }

func decode[T any](text []byte) T {
	value := new(T)
	return *must(value, json.Unmarshal(text, value))
}

func eachRange(namespace, metaRange string, visit func(ranges.Range, []byte)) {
	if metaRange == "" {
		return
	}
	for _, r := range must(ranges.ReadMetaRange(read(namespace, "_lakefs", metaRange))) {
		visit(r, read(namespace, "_lakefs", r.ID))
	}
}

func TestTwoLevelIndex(t *testing.T) {
	dir := testserver.Fixture(t, "fixtures/lakefs/sstable-two-level")
	var got []string
	eachRange(dir, decode[api.Commit](read(dir, "commit.json")).MetaRange, func(r ranges.Range, file []byte) { got = append(got, must(lines(r, file))...) })
	want := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(read(dir, "entries.tsv.gz"))))))
	if len(got) != 6000 || !slices.Equal(got, strings.Split(strings.TrimSpace(string(want)), "\n")) {
		t.Errorf("the %d entries are not those that were imported", len(got))
	}
}

func TestFilesMatchTheAPI(t *testing.T) {
	for _, name := range []string{"basic-local", "edge-local", "edge-s3", "forkbug-local", "norules-local"} {
		t.Run(name, func(t *testing.T) {
			dir := testserver.Fixture(t, "fixtures/lakefs/"+name)
			namespace, dumped, shown := filepath.Join(dir, "namespace"), map[string]api.Commit{}, map[string]api.Commit{}
			eachRange(namespace, decode[map[string]string](read(dir, "api/refs_dump.json"))["commits_meta_range_id"], func(r ranges.Range, file []byte) {
				must(r, r.EachCommit(file, func(c api.Commit) { dumped[c.ID] = c }))
			})
			for _, c := range decode[[]api.Commit](read(dir, "api/commits.json")) {
				shown[c.ID] = c
			}
			diff := cmp.Diff(shown, dumped, cmpopts.EquateEmpty())
			if diff != "" || len(shown) == 0 {
				t.Errorf("the dump (-API +file):\n%s", diff)
			}
			for line := range bytes.Lines(read(dir, "api/objects_by_commit.jsonl")) {
				listing := decode[struct {
					Ref     string
					Results []api.Object
				}](line)
				var got, want []string
				for _, o := range listing.Results {
					want = append(want, fmt.Sprint(o.Path, path.Base(o.Address), o.Mtime, o.Size))
				}
				eachRange(namespace, shown[listing.Ref].MetaRange, func(r ranges.Range, file []byte) {
					must(r, r.EachEntry(file, func(e ranges.Entry) error {
						got = append(got, fmt.Sprint(string(e.Path), path.Base(string(e.Address)), e.Mtime, e.Size))
						return nil
					}))
				})
				diff := cmp.Diff(want, got)
				if diff != "" {
					t.Errorf("commit %s (-API +file):\n%s", listing.Ref, diff)
				}
			}
		})
	}
}

func TestDamageShowsInTheServersFiles(t *testing.T) {
	dir := testserver.Fixture(t, "fixtures/lakefs/edge-local")
	eachRange(filepath.Join(dir, "namespace"), decode[[]api.Commit](read(dir, "api/commits.json"))[1].MetaRange, func(r ranges.Range, file []byte) {
		requireDamageShows(t, r, file)
	})
}
