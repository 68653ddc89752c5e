package archive_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// partlyHeld is a world whose segments are past their keep, with b1 under a hold.
func partlyHeld(t *testing.T, archiveKeys string) *world {
	w := newWorld(t, archiveKeys+", keep: 1d")
	w.applyAfter(0)
	w.Hold("case", "b1")
	w.SetNow(start.AddDate(0, 0, 2))
	return w
}

func TestARewriteIsRecordedWithBothDigests(t *testing.T) {
	w := partlyHeld(t, inFolder(t.TempDir()))
	old := *w.Catalog()[1].Manifest
	w.MustApply()
	w.requireArchived("b1")
	rewritten := *w.Catalog()[0].Manifest
	if !rewritten.ArchivedAt.Equal(old.ArchivedAt) || *rewritten.Replaces != (archive.Replaced{Segment: old.Segment, SHA256: old.SHA256, Records: 3}) {
		t.Errorf("%+v has taken the place of %+v", rewritten, old)
	}
	records := w.Records()
	i := slices.IndexFunc(records, func(r audit.Record) bool { return r.Facts["replaces"] != "" })
	facts := records[i].Facts
	if facts["sha256"] != rewritten.SHA256 || facts["replaces_sha256"] != old.SHA256 || facts["records_dropped"] != "2" {
		t.Errorf("the record has %v", facts)
	}
	if records[i-1].Type != audit.Intent || records[i+1].Type != audit.Outcome {
		t.Errorf("it stands between a %s and a %s", records[i-1].Type, records[i+1].Type)
	}
}

func TestTheOldSegmentStaysUntilTheNewOneIsVerified(t *testing.T) {
	for how, spoil := range map[string]storetest.Spoiler{
		"truncated": func(content []byte) ([]byte, error) { return content[:len(content)-1], nil },
		"dropped":   func([]byte) ([]byte, error) { return nil, nil },
		"refused":   func([]byte) ([]byte, error) { return nil, syscall.ENOSPC },
	} {
		for _, part := range []string{".jsonl.zst", ".manifest.json"} {
			t.Run(how+strings.ReplaceAll(part, ".", " "), func(t *testing.T) {
				w := partlyHeld(t, inFolder(t.TempDir()))
				w.Spoil(part, spoil)
				w.applyFails("archive cold", 0)
				w.requireArchived("b0 b1 b2")
				w.WrapArchive = nil
				w.MustApply()
				w.requireArchived("b1")
			})
		}
	}
}

// undeletable is a bucket that refuses to delete the files of segments.
type undeletable struct{ blob.Bucket }

func (undeletable) Delete(context.Context, []string) error { return errors.New("access denied") }

func TestARewriteThatWasCutShortIsNotDoneTwice(t *testing.T) {
	w := partlyHeld(t, inFolder(t.TempDir()))
	w.WrapArchive = func(inner blob.Bucket) blob.Bucket { return undeletable{inner} }
	w.applyFails("access denied", 0)
	w.applyFails("access denied", 0)
	w.WrapArchive = nil
	w.MustApply()
	if len(w.RuleRecords()) != 1 {
		t.Errorf("the archive has %v", w.RuleRecords())
	}
}

func TestAHoldPlacedAfterAnUnfinishedRewriteKeepsItsRecords(t *testing.T) {
	w := partlyHeld(t, inFolder(t.TempDir()))
	w.WrapArchive = func(inner blob.Bucket) blob.Bucket { return undeletable{inner} }
	w.applyFails("access denied", 0)
	w.WrapArchive = nil
	w.Hold("second", "b2")
	w.MustApply()
	w.requireArchived("b1 b2")
}

func TestAnEncryptedSegmentIsNotRewrittenInTheClear(t *testing.T) {
	public, file := newKey(t)
	withKey := fmt.Sprintf("%s, identity_file: %q", inFolder(t.TempDir()), file)
	w := partlyHeld(t, withKey+", encrypt_to: "+public)
	w.Load(policyWith(w.path, withKey+", keep: 1d"))
	rule := w.applyAfter(2)
	if rule.Blocked.Items != 1 {
		t.Errorf("%d segments are blocked", rule.Blocked.Items)
	}
	w.requireArchived("b0 b1 b2")
}

func TestProveTellsHeldRecordsFromTheRestOfTheirSegment(t *testing.T) {
	keys := inFolder(t.TempDir())
	w := partlyHeld(t, keys)
	w.Load(policyWith(w.path, keys+", keep: 1d") + "schedule: 1h\nobligations:\n  - {name: short, covers: [subject], gone_within: 60d, from: created}\n")
	observe := func() *obligation.Observation {
		report, err := w.Prove(t.Context(), time.Time{}, time.Time{})
		must(t, err)
		return report.Obligations[0].Findings[0].Observation
	}
	before := observe()
	w.MustApply()
	after := observe()
	var overdue int64
	for _, example := range before.Overdue {
		overdue += example.Count
	}
	if overdue != 8 || len(after.Overdue) != 0 || len(after.Exceptions) != 1 || after.Exceptions[0].Count != 1 {
		t.Errorf("before the run %+v, and after it %+v", before, after)
	}
}

func TestHoldAddAndExplainCountArchivedRecords(t *testing.T) {
	w := newWorld(t, inFolder(t.TempDir()))
	w.MustApply()
	report := w.Hold("case", "b*")
	if report.Matched.Items != 0 || *report.Archived != 3 || len(report.Notes) > 0 {
		t.Errorf("the hold gives %+v", report)
	}
	story, err := w.Explain(t.Context(), w.Policy.Stores[0], "b1")
	must(t, err)
	if len(story.Archived) != 1 || story.Archived[0].Held != 1 || !slices.Equal(story.Archived[0].Holds, []string{"case"}) {
		t.Errorf("explain gives %+v", story.Archived)
	}
}

// copying is a world of young files whose holds copy them, and whose rule archives nothing.
type copying struct {
	*world
	dir string
}

func newCopying(t *testing.T, archiveKeys, more string) copying {
	c := copying{world: newWorld(t, inFolder(t.TempDir())), dir: t.TempDir()}
	keys := fmt.Sprintf("path: %q\nolder_than: 100y\ncopies_held: true", c.path)
	c.Load(storetest.Policy("folder", keys) + "archives:\n  cold: {" + inFolder(c.dir) + archiveKeys + "}\n" + more)
	return c
}

func (c copying) write(name, payload string) { must(c.t, folder.Put(c.path, name, start, payload)) }

func (c copying) remove(name string) { must(c.t, os.Remove(filepath.Join(c.path, "data", name))) }

func (c copying) requireCopies(want string) {
	c.t.Helper()
	got := storekit.Map(c.HoldCopies(), func(record retention.Record) string { return string(record.Name) })
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		c.t.Fatalf("the copies are %q, not %q", got, want)
	}
}

func TestAHoldCopiesEachVersionUntilItsRelease(t *testing.T) {
	for _, keep := range []string{"", ", keep: 1d"} {
		c := newCopying(t, keep, "")
		c.write("a0", "first")
		first := c.files()["a0"]
		c.Hold("case", "a[01]")
		c.requireCopies("a0 a1")
		c.write("a0", "second")
		c.applyAfter(1)
		c.write("a0", "first")
		c.applyAfter(2)
		c.remove("a0")
		rule := c.applyAfter(400)
		c.requireCopies("a0 a0 a0 a1")
		if rule.Held.Items+rule.Due.Items+rule.Blocked.Items > 0 {
			t.Errorf("the plan lists copies that are in force: %+v", rule)
		}
		c.MustRestore(archive.Query{})
		if c.files()["a0"] != first {
			t.Errorf("a restore gives %q, and not the last version", c.files()["a0"])
		}
		c.Release("case")
		c.applyAfter(400)
		c.requireCopies("")
	}
}

func TestACopyStaysWhileAnotherHoldCoversIt(t *testing.T) {
	c := newCopying(t, "", "")
	c.Hold("wide", "a*")
	c.Hold("narrow", "a1")
	c.requireCopies("a0 a1 a2")
	c.Release("wide")
	c.applyAfter(1)
	c.applyAfter(2)
	c.requireCopies("a1")
	c.Release("narrow")
	c.applyAfter(3)
	c.requireCopies("")
}

func TestAMinimumKeepsACopyAfterTheRelease(t *testing.T) {
	c := newCopying(t, "", "obligations:\n  - {name: books, covers: [subject], keep_at_least: 10d, from: created}\n")
	c.write("a0", "an invoice")
	c.Hold("case", "a0")
	c.remove("a0")
	c.Release("case")
	c.applyAfter(9)
	c.requireCopies("a0")
	c.applyAfter(11)
	c.requireCopies("")
}

func TestALostCopyIsMadeAgain(t *testing.T) {
	for how, spoil := range map[string]func(string) error{"removed": os.Remove, "cut": func(file string) error { return os.Truncate(file, 5) }} {
		c := newCopying(t, "", "")
		c.Hold("case", "a0")
		must(t, spoil(filepath.Join(c.dir, c.Catalog()[0].File)))
		c.applyAfter(2)
		c.applyAfter(4)
		found, caveats := c.Archived(archive.Query{})
		if len(found) != 1 || len(caveats.Damaged) != 1 || len(c.Catalog()) != 2 {
			t.Errorf("%s: the archive has %v in %d segments, and the damage %v", how, found, len(c.Catalog()), caveats.Damaged)
		}
	}
}

func TestCopiesNeedNoKey(t *testing.T) {
	public, _ := newKey(t)
	c := newCopying(t, ", keep: 1d, encrypt_to: "+public, "")
	report := c.Hold("case", "a*")
	rule := c.applyAfter(5)
	if *report.Copied != 3 || rule.Blocked.Items > 0 || len(c.Catalog()) != 1 {
		t.Errorf("the hold counts %d copies, and a run gives %+v and %d segments", *report.Copied, rule, len(c.Catalog()))
	}
	c.Release("case")
	c.applyAfter(6)
	if len(c.Catalog()) > 0 {
		t.Error("the copies outlive the hold")
	}
}

func TestAHoldWhoseCopyFailsIsInForceAndSaysSo(t *testing.T) {
	c := newCopying(t, "", "")
	c.Spoil(".jsonl.zst", func([]byte) ([]byte, error) { return nil, syscall.ENOSPC })
	report, err := legalhold.Add(t.Context(), &c.Engine.Env, c.Policy.Stores[0], retention.Hold{Name: "case", Match: retention.WholeStore()})
	markers, _ := folder.Read(c.path, "holds")
	if report == nil || !strings.Contains(fmt.Sprint(err), "no space left") || len(markers) != 1 {
		t.Fatalf("the hold gives %+v (%v), and the markers %v", report, err, markers)
	}
	c.WrapArchive = nil
	c.MustApply()
	c.requireCopies(everything)
}

func TestAHoldsFirstCopiesLeaveASavedPlanValid(t *testing.T) {
	c := newCopying(t, ", keep: 1d", "")
	plan := c.SavedPlan()
	c.Hold("case", "a0")
	storetest.RequireOK(t, c.Try(engine.ApplyRequest{Saved: plan}))
}

func TestAnotherStateLeavesCopiesForTheArchivesKeep(t *testing.T) {
	c := newCopying(t, ", keep: 30d", "")
	c.Hold("case", "a0")
	must(t, os.RemoveAll(filepath.Join(c.path, "holds")))
	must(t, folder.Create(c.path, "one"))
	policy := strings.Replace(policyWith(c.path, inFolder(c.dir)+", keep: 30d"), "older_than", "copies_held: true\n    older_than", 1)
	c.Bench = storetest.NewBench(t, folder.Kind).Load(policy)
	c.Hold("own", "c0")
	c.Release("own")
	c.applyAfter(1)
	c.requireCopies("a0")
}

func TestWhatWasRestoredFromACopyIsStillArchivedByItsRule(t *testing.T) {
	w := newWorld(t, inFolder(t.TempDir()))
	w.Load(strings.Replace(policyWith(w.path, inFolder(t.TempDir())), "older_than", "copies_held: true\n    older_than", 1))
	w.Hold("case", "a0")
	must(t, os.Remove(filepath.Join(w.path, "data", "a0")))
	w.MustRestore(archive.Query{})
	w.Release("case")
	w.applyAfter(30)
	w.requireArchived(everything)
}

func TestARecordThatMayBeHeldThroughAnUnreadOneStays(t *testing.T) {
	w := newWorld(t, inFolder(t.TempDir()))
	w.MustApply()
	pattern, err := retention.ParsePattern("a*")
	must(t, err)
	holding := archive.Holding{Holds: retention.NewHolds(retention.Hold{Name: "case", Match: pattern, From: start}), Namer: retention.Record.Names}
	for _, holding.Partial = range []bool{false, true} {
		named, err := holding.Split(t.Context(), w.Catalog()[0])
		must(t, err)
		other, err := holding.Split(t.Context(), w.Catalog()[1])
		must(t, err)
		if (named.Obstacle != "") != holding.Partial || other.Obstacle != "" {
			t.Errorf("where partial is %v, the named records give %+v, and the others %+v", holding.Partial, named, other)
		}
	}
}
