package engine_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// newRestoredRig has archived, deleted and restored the numbered files.
func newRestoredRig(t *testing.T) *rig {
	r := newRig(t)
	r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d\narchive: {to: cold}") + "archives: {cold: {url: cold, keep: 1y}}")
	r.must(os.Remove(r.path("a/data/young")))
	r.MustApply()
	r.MustRestore(archive.Query{})
	return r
}

func (r *rig) wantArchived(want int64) {
	r.t.Helper()
	var records int64
	for _, segment := range r.Catalog() {
		if segment.Manifest != nil {
			records += segment.Manifest.Records
		}
	}
	if records != want {
		r.t.Errorf("the archive has %d records, not %d", records, want)
	}
}

func TestRestoredDataStaysAWeekAndIsNotArchivedAgain(t *testing.T) {
	r := newRestoredRig(t)
	r.stopClock(newYear.AddDate(0, 0, 6))
	r.wantBlocked(r.MustApply().Rules[0], 6, "restored")
	r.wantFiles("a", "1 2 3 4 5 6")

	r.must(folder.Put(r.path("a"), "1", newYear.AddDate(-1, 0, 0), "edited since"))
	r.stopClock(newYear.AddDate(0, 0, 8))
	r.MustApply()
	r.wantFiles("a", "")
	r.wantArchived(7)

	// The restore is over, so the same content under the same name is new data.
	r.must(folder.Put(r.path("a"), "2", newYear.AddDate(-1, 0, 0), ""))
	r.MustApply()
	r.wantArchived(8)
}

func TestRestoredDataIsArchivedAgainIfItsSegmentIsLost(t *testing.T) {
	r := newRestoredRig(t)
	r.must(os.Remove(filepath.Join(r.path("cold"), r.Catalog()[0].Manifest.File())))
	r.stopClock(newYear.AddDate(0, 0, 8))
	r.MustApply()
	r.wantFiles("a", "")
	r.wantArchived(6)
}

func TestRestoredDataThatIsBlockedIsNotForgotten(t *testing.T) {
	r := newRestoredRig(t)
	r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d") + "archives: {cold: {url: cold}}\n" + storetest.Promise("", "keep_at_least: 5y"))
	r.stopClock(newYear.AddDate(0, 0, 8))
	r.wantBlocked(r.MustApply().Rules[0], 6, "obligation")

	r.Load(storetest.Policy("folder", "path: a\nolder_than: 30d\narchive: {to: cold}") + "archives: {cold: {url: cold}}")
	r.MustApply()
	r.wantFiles("a", "")
	r.wantArchived(6)
}
