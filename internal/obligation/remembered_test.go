package obligation_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// renamed calls the site's rule "new", and makes a promise of the given rule or of the whole store.
func (s site) renamed(covered, keys, promise, rest string) site {
	s.Load(storetest.Policy("folder", "path: .\nrule: new\n"+keys) + "schedule: 1d\n" + storetest.Promise(covered, promise) + rest)
	return s
}

func TestSegmentsOfARenamedRuleStillCount(t *testing.T) {
	const cold = "archives: {cold: {url: cold, keep: 7d}}\n"
	for _, covered := range []string{"new", ""} {
		s := newSite(t, "", "").promises("30d", archiving, "gone_within: 40d", cold)
		s.put("x", -50, "")
		s.MustApply()
		s.renamed(covered, "older_than: 30d\n"+archiving, "gone_within: 40d", cold).proves(obligation.Breached, "", "archive cold")
		s.on(8).MustApply()
		s.proves(obligation.Met, "", "")
	}
}

func TestLossesOfARenamedRuleStillCount(t *testing.T) {
	const cold = "archives: {cold: {url: cold, keep: 6y}}\n"
	s := newSite(t, "", "").promises("30d", archiving, "keep_at_least: 6y", cold)
	s.put("x", -40, "")
	s.MustApply()
	s.must(os.RemoveAll(filepath.Join(s.Dir, "cold")))
	s.renamed("new", "older_than: 30d\n"+archiving, "keep_at_least: 6y", cold).proves(obligation.Breached, "archive cold", "1 segments are missing")

	s = newSite(t, "", "").promises("30d", "", "keep_at_least: 20d", "")
	s.put("x", -40, "")
	s.MustApply()
	s.renamed("new", "older_than: 1y", "keep_at_least: 1y", "").proves(obligation.Breached, "audit record 2", "subject/old removed data")
}

func TestArchivesFormerAddressIsRememberedUntilItIsEmptyOrRetired(t *testing.T) {
	for _, retire := range []bool{false, true} {
		s := newSite(t, archiving, "archives: {cold: {url: cold, keep: 7d}}\n")
		s.put("x", -50, "")
		s.MustApply()
		s.promises("30d", archiving, "gone_within: 40d", "archives: {cold: {url: colder, keep: 7d}}\n")
		notes := s.on(9).MustApply().Stores[0].Notes
		if len(notes) != 1 || notes[0].Topic != "departed_archive" {
			t.Errorf("the run's notes are %+v", notes)
		}
		s.proves(obligation.Unknown, "", "archive cold has moved")
		if retire {
			_, err := s.RetireArchive(t.Context(), "cold", "another team deletes it")
			s.must(err)
		} else {
			s.must(os.RemoveAll(filepath.Join(s.Dir, "cold")))
		}
		s.proves(obligation.Met, "", "")
	}
}

// stateHas reports whether any file of the site's state has a text, in a page that is in use or not.
func (s site) stateHas(text string) (found bool) {
	s.must(filepath.WalkDir(filepath.Dir(s.Policy.State), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		found = found || bytes.Contains(content, []byte(text))
		return err
	}))
	return found
}

func TestItemListDoesNotOutliveItsRulesDeadline(t *testing.T) {
	const name = "qzxjkvbw"
	s := newSite(t, "", "")
	s.put(name, -31, "")
	s.put("z", -31, "") // a folder remembers the last name that it deleted
	s.MustApply()
	s.on(36).MustApply()
	if !s.stateHas(name) {
		t.Fatal("the list went long before its deadline")
	}
	s.on(41).proves(obligation.Breached, "schedule", "item list of audit record 1")

	// The last run before the deadline erases it.
	s.on(39).MustApply()
	if s.stateHas(name) {
		t.Error("the state still has the name")
	}
	s.on(40).proves(obligation.Met, "", "")
}

func TestPlanKeptForApprovalDoesNotOutliveADeadline(t *testing.T) {
	s := newSite(t, "limits: {max_items: 1}", "")
	s.put("x", -31, "")
	s.put("y", -31, "")
	stopped := s.Try(engine.ApplyRequest{}).SavedPlan
	s.must(os.Remove(filepath.Join(s.Dir, "data", "x")))
	s.must(os.Remove(filepath.Join(s.Dir, "data", "y")))
	s.on(41).proves(obligation.Breached, "schedule", "kept for approval")
	s.on(39).MustApply()
	if _, err := os.Stat(stopped); !os.IsNotExist(err) {
		t.Error("the plan is still there:", err)
	}
}
