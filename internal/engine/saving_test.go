package engine_test

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// wantSaved checks which files each of the rules that save data has got to.
func (r *rig) wantSaved(path, want string) {
	r.t.Helper()
	for _, rule := range []string{"extended", "copied"} {
		files, _ := folder.Read(r.path(path), rule) // a rule that never ran has no folder
		got := strings.Join(slices.Sorted(maps.Keys(files)), " ")
		if got != want {
			r.t.Errorf("%s has %s %q, not %q", path, rule, got, want)
		}
	}
}

func (r *rig) failAt(call storetest.Call, stage string) {
	r.at = func(step storetest.Step) error {
		if step.Call == call && step.Stage == stage {
			return errors.New("refused")
		}
		return nil
	}
}

func TestSavingGoesOnWhileDeletingIsStopped(t *testing.T) {
	for name, c := range map[string]struct {
		stop  func(*rig)
		error string
	}{
		"a hold on a store that has left the policy": {func(r *rig) {
			r.stores("subject b").Hold("case", "1")
			r.stores("other a saves: true")
		}, "can no longer be matched"},
		"a marker of another state": {func(r *rig) {
			r.must(os.WriteFile(r.path("a/holds/elsewhere"), []byte("case"), 0o600))
		}, "which this state does not know"},
		"a marker that can be neither read nor written": {func(r *rig) {
			id := r.Hold("case", "1").Holds[0].ID
			r.must(os.Remove(r.path("a/holds/" + id)))
			r.must(os.Symlink(r.path("a/identity/"+id), r.path("a/holds/"+id)))
		}, "not a directory"},
		"a scan that fails in a stage that deletes": {func(r *rig) { r.failAt(storetest.Scan, "files") }, "files: refused"},
		"an archive that does not work": {func(r *rig) {
			r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d\nsaves: true\narchive: {to: cold}") + "archives: {cold: {url: a/identity/cold}}")
		}, "archive cold"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).stores("subject a saves: true")
			c.stop(r)
			r.wantFailure(r.apply().Stores[0], c.error)
			r.wantFiles("a", everyFile)
			r.wantSaved("a", everyFile)
		})
	}
}

func TestSavingGoesOnPastAScopeThatFails(t *testing.T) {
	r := newRig(t).stores("subject a saves: true")
	r.at = func(step storetest.Step) error {
		if step.Call == storetest.Check && step.Batch.Scope == "2" {
			return errors.New("refused")
		}
		return nil
	}
	r.wantFailure(r.apply().Stores[0], "refused")
	r.wantSaved("a", "1 3 4 5 6 young")
	r.wantFiles("a", everyFile)
}

func TestLostHoldIsNoFailureOfArchiving(t *testing.T) {
	r := newRig(t)
	r.stores("subject b").Hold("case", "1")
	r.stores("other a saves: true")
	report, err := r.CopyNew(t.Context(), r.Policy.Stores[0])
	r.must(err)
	r.wantCounts(storetest.RequireOK(t, report).Rules[0], "due 7 held 0 done 7 failed 0 skipped 0")
}

func TestAHoldGoesOnCopyingWhileTheScanFails(t *testing.T) {
	r := newRig(t)
	r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d\ncopies_held: true") + storetest.Archives(t))
	r.Hold("case", "1")
	r.must(folder.Put(r.path("a"), "1", newYear, "a new version"))
	r.failAt(storetest.Scan, "files")
	r.wantFailure(r.apply().Stores[0], "files: refused")
	r.wantFiles("a", everyFile)
	if len(r.HoldCopies()) != 2 {
		t.Errorf("the copies are %v", r.HoldCopies())
	}
}
