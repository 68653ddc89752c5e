package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// deleteWatcher calls a function before a segment is deleted.
type deleteWatcher struct {
	blob.Bucket
	before func()
}

func (w deleteWatcher) Delete(ctx context.Context, keys []string) error {
	if len(keys) > 0 && !strings.Contains(keys[0], ".probe") {
		w.before()
	}
	return w.Bucket.Delete(ctx, keys)
}

func (r *rig) segmentsIn(archive string) []string {
	r.t.Helper()
	files, err := filepath.Glob(r.path(archive + "/*/*/*/*.zst"))
	r.must(err)
	return files
}

func TestAHoldInMidRunKeepsTheSegmentsOfAStoreThatHasLeft(t *testing.T) {
	const archives = "version: 1\narchives: {first: {url: first, keep: 1y}, second: {url: second, keep: 1y}}\nstores:\n"
	r := newRig(t)
	r.Load(archives + "  old: {kind: folder, path: a, older_than: 30d, archive: {to: first}}").MustApply()
	r.fill("a")
	r.Load(archives + "  old: {kind: folder, path: a, older_than: 30d, archive: {to: second}}").MustApply()
	other := r.Engine.Env

	r.stopClock(newYear.AddDate(2, 0, 0))
	r.Load(archives + "  subject: {kind: folder, path: b, older_than: 30d}")
	isPlaced := false
	r.WrapArchive = func(bucket blob.Bucket) blob.Bucket {
		return deleteWatcher{Bucket: bucket, before: func() {
			if !isPlaced {
				isPlaced = true
				_, err := legalhold.Add(t.Context(), &other, other.Policy.Stores[0], retention.Hold{Name: "case", Match: retention.WholeStore()})
				r.must(err)
			}
		}}
	}
	r.apply()
	if !isPlaced || len(r.segmentsIn("second")) != 2 {
		t.Errorf("the archive whose turn came after the hold has %d of its 2 segments", len(r.segmentsIn("second")))
	}
}

func TestAnotherStatesHoldCopyWithNoManifestWaitsForKeep(t *testing.T) {
	r := newRig(t)
	policy := "version: 1\narchives: {cold: {url: " + r.path("cold") + ", keep: 1y}}\nstores:\n  subject: {kind: folder, older_than: 10y, copies_held: true, path: "
	other := storetest.NewBench(t, folder.Kind)
	other.Clock = r.Clock
	other.Load(policy+r.path("b")+"}").Hold("theirs", "1")
	theirs := r.segmentsIn("cold")[0]
	r.must(os.Remove(strings.TrimSuffix(theirs, ".jsonl.zst") + ".manifest.json"))

	r.Load(policy+r.path("a")+"}").Hold("ours", "2")
	r.Release("ours")
	r.MustApply()
	left := r.segmentsIn("cold")
	if len(left) != 1 || left[0] != theirs {
		t.Errorf("the archive has %v, and should have only %s", left, theirs)
	}
}
