package lakefs_test

import (
	"errors"
	"testing"

	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/retention"
)

func keptBy(story *inspect.Story) (names []string) {
	for _, k := range story.KeptBy {
		names = append(names, string(k.Kind)+" "+k.Name)
	}
	return names
}

func doneBy(story *inspect.Story) (rules []string) {
	for _, event := range story.History {
		rules = append(rules, event.Rule)
	}
	return rules
}

func TestExplainFollowsAnObjectToItsEnd(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "landing/held", 100)
	_, commit := l.rewritten("landing/tagged", 99, 98)
	l.write("main", "landing/a", 95)
	l.write("main", "landing/a.young", 10)
	l.Tag("v1", commit)
	l.promise(landingRule+usualGC, "landing", "gone_within: 180d").Hold("dispute", l.Name+"/landing/held")
	explain := func(path string, standing retention.Standing) *inspect.Story {
		t.Helper()
		return l.WantStanding(l.Name+"/landing/"+path, standing)
	}

	young := explain("a.young", retention.Live)
	equal(t, "its rules", young.Rules, []string{"subject/landing", "subject/gc"})
	l.wantDate("the earliest date", young.Earliest, l.ago(10).AddDate(0, 0, 118))
	const awaitingRun = `rule the next run, and then the GC retention of "main"`
	held := explain("held", retention.Expired)
	equal(t, "its keepers", keptBy(held), []string{"hold dispute", "tag v1", awaitingRun})
	tagged := explain("tagged", retention.Expired)
	equal(t, "its keepers", keptBy(tagged), []string{"tag v1", awaitingRun})
	equal(t, "dates and versions", []bool{held.Earliest.IsZero(), tagged.Earliest.IsZero(), len(tagged.Details) == 2}, []bool{true, true, true})

	l.MustApply()
	removed := explain("a", retention.Expired)
	equal(t, "its keepers", keptBy(removed), []string{"history within its GC retention"})
	l.wantDate("the earliest date", removed.Earliest, l.now().AddDate(0, 0, 28))
	l.skip(29)
	explain("a", retention.Unreferenced)
	l.MustApply()
	equal(t, "what was done", doneBy(explain("a", retention.Gone)), []string{"subject/landing", "subject/gc"})
	equal(t, "what was done", doneBy(explain("never", retention.Gone)), nil)

	for _, name := range []string{"landing", "lakefs://" + l.Name + "/main/a", l.Name + "@main/a", "other/a"} {
		if _, err := l.Explain(t.Context(), l.Policy.Stores[0], name); !errors.As(err, &retention.UsageError{}) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestExplainFollowsABranchToItsEnd(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Branch("ci-1", "main")
		l.write("ci-1", "tmp/out", 2)
		l.use(ciRule("max_idle: 3d") + usualGC).MustApply()
		l.wantDate("the earliest date", l.WantStanding(l.Name+"@ci-1", retention.Live).Earliest, l.ago(2).AddDate(0, 0, 3+21))
		equal(t, "main's keepers", keptBy(l.WantStanding(l.Name+"@main", retention.Live)), []string{"branch main, which no rule deletes"})
		l.skip(2)
		l.MustApply()
		l.wantDate("the earliest date", l.WantStanding(l.Name+"@ci-1", retention.Expired).Earliest, l.now().AddDate(0, 0, 21))
		equal(t, "its object's keepers", keptBy(l.WantStanding(l.Name+"/tmp/out", retention.Expired)), []string{"deleted branch ci-1"})
		l.skip(22)
		equal(t, "what was done", doneBy(l.WantStanding(l.Name+"@ci-1", retention.Gone)), []string{"subject/ci"})
	})
}
