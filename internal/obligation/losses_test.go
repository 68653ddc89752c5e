package obligation_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const archiving = "archive: {to: cold}"

// promises replaces the site's policy.
func (s site) promises(window, keys, promise, rest string) site {
	s.Load(storetest.Policy("folder", "path: .\nolder_than: "+window+"\n"+keys) + "schedule: 1d\n" + storetest.Promise("old", promise) + rest)
	return s
}

func TestMinimumThatRestsOnAnArchiveNeedsItsFiles(t *testing.T) {
	const cold = "archives: {cold: {url: cold, keep: 6y}}\n"
	s := newSite(t, "", "").promises("30d", archiving, "keep_at_least: 6y", cold)
	s.put("x", -40, "")
	s.MustApply()
	s.proves(obligation.Met, "", "")
	s.must(os.RemoveAll(filepath.Join(s.Dir, "cold")))
	s.proves(obligation.Breached, "archive cold", "1 segments are missing")

	// The store alone keeps the data for this long.
	s.promises("30d", archiving, "keep_at_least: 20d", cold).proves(obligation.Met, "", "")
}

func TestMinimumIsBreachedWhileRemovedDataShouldStillBeThere(t *testing.T) {
	s := newSite(t, "", "")
	s.put("old", -500, "")
	s.put("recent", -40, "")
	s.MustApply()
	s.promises("1y", "", "keep_at_least: 1y", "").proves(obligation.Breached, "audit record 2", "subject/old removed data from 2029-11-22")
	s.on(324).proves(obligation.Breached, "audit record 2", "until 2030-11-22")
	s.on(326).proves(obligation.Met, "", "")
}

func TestDeletingRestoredDataIsNoLoss(t *testing.T) {
	s := newSite(t, "", "").promises("30d", archiving, "keep_at_least: 1y", "archives: {cold: {url: cold}}\n")
	s.put("x", -40, "")
	s.MustApply()
	s.MustRestore(archive.Query{})
	done := s.on(8).MustApply().Rules[0].Done.Items
	if done != 1 {
		t.Fatalf("%d restored files went", done)
	}
	s.proves(obligation.Met, "", "")
}

func TestArchiveThatLeavesThePolicyIsRememberedUntilItIsRetired(t *testing.T) {
	s := newSite(t, archiving, "archives: {cold: {url: cold, keep: 7d}}\n")
	s.put("x", -50, "")
	s.MustApply()
	s.proves(obligation.Breached, "", "archive cold")
	if _, err := s.RetireArchive(t.Context(), "cold", "too soon"); err == nil {
		t.Error("an archive in the policy was retired")
	}

	s.promises("30d", "", "gone_within: 40d", "").proves(obligation.Unknown, "", "archive cold has segments of it, and has left the policy")
	notes := s.MustApply().Stores[0].Notes
	if len(notes) != 1 || notes[0].Topic != "departed_archive" {
		t.Errorf("the run's notes are %+v", notes)
	}
	_, err := s.RetireArchive(t.Context(), "cold", "the bucket was deleted")
	s.must(err)
	s.proves(obligation.Met, "", "")
}

func TestRecordThatSharesAHeldOnesSegmentIsNoLawfulException(t *testing.T) {
	s := newSite(t, archiving, "archives: {cold: {url: cold, keep: 7d}}\n")
	for _, name := range []string{"held", "other", "third"} {
		s.put(name, -31, "")
	}
	s.MustApply()
	s.Hold("case", "held")
	s.on(7).MustApply()
	s.on(20)
	seen := s.proves(obligation.Breached, "schedule", "2 overdue").Obligations[0].Findings[0].Observation
	if len(seen.Exceptions) != 1 || seen.Exceptions[0].Count != 1 {
		t.Errorf("the exceptions are %+v", seen.Exceptions)
	}
	s.MustApply()
	s.proves(obligation.Met, "", "")
}

func TestContradictions(t *testing.T) {
	for _, c := range []struct {
		keep, gone  string
		contradicts bool
	}{
		{"covers: subject, keep_at_least: 60d", "covers: subject/old, gone_within: 30d", true},
		{"covers: subject/old, keep_at_least: 30d", "covers: subject, gone_within: 1mo", true},
		{"covers: subject, keep_at_least: 60d, from: deleted", "covers: subject, gone_within: 30d", true},
		{"covers: subject, keep_at_least: 60d", "covers: subject, gone_within: 30d, from: deleted", false},
		{"covers: subject, keep_at_least: 30d", "covers: subject, gone_within: 60d", false},
		{"covers: subject, keep_at_least: 60d", "covers: subject2, gone_within: 30d", false},
	} {
		s := newSite(t, "", "")
		s.Load(storetest.Policy("folder", "path: .\nolder_than: 30d") + "  subject2: {kind: folder, path: other, older_than: 1d}\n" +
			fmt.Sprintf("obligations: [{name: keep, %s}, {name: gone, %s}]", c.keep, c.gone))
		found := obligation.Contradictions(s.Policy)
		if len(found) > 0 != c.contradicts {
			t.Errorf("%s and %s give %+v", c.keep, c.gone, found)
		}
	}
}
