package lakefs_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

const (
	hundredDays = "keep_at_least: 100d"
	obliged     = "obligation promise (keep_at_least 100d)"
)

func (l *lake) wantObligation(item string, standing retention.Standing, until time.Time) {
	l.t.Helper()
	story := l.WantStanding(item, standing)
	i := slices.IndexFunc(story.KeptBy, func(k retention.Keeper) bool { return k.Kind == "obligation" && k.Name == "promise" })
	if i < 0 || !story.Earliest.IsZero() && story.Earliest.Before(story.KeptBy[i].Until) {
		l.t.Fatalf("%+v", story)
	}
	l.wantDate("the end of the obligation", story.KeptBy[i].Until, until)
}

func TestAMinimumKeepsObjectsFromEveryRule(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "landing/old", 120)
		l.write("main", "landing/young", 60)
		l.write("main", "tmp/young", 60)
		const rules = `objects: [{name: all, branches: [main], prefix: "*", older_than: 30d}, {name: landing, branches: [main], prefix: landing/, older_than: 100d}]`
		equal(t, "the plan", l.promise(rules, "landing", hundredDays).decisions(), map[string]string{"/landing/old": "due", "/landing/young": obliged, "/tmp/young": "due"})
		l.MustApply()
		equal(t, "what is left", l.paths("main"), []string{"landing/young"})
		l.wantObligation(l.Name+"/landing/young", retention.Expired, l.ago(60).AddDate(0, 0, 100))
		l.skip(41)
		l.MustApply()
		equal(t, "what is left later", l.paths("main"), nil)
	})
}

func TestAMinimumKeepsOnlyTheBranchesWithALastCopy(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "shared", 60)
		for branch, days := range map[string]int{"ci-old": 120, "ci-young": 50, "ci-shares": 0} {
			l.Branch(branch, "main")
			if days > 0 {
				l.write(branch, "own", days)
			}
		}
		l.promise(ciRule("max_idle: 3d"), "", hundredDays).MakePlan()
		l.skip(4)
		equal(t, "the plan", l.decisions(), map[string]string{"@ci-old": "due", "@ci-young": obliged, "@ci-shares": "due"})
		l.MustApply()
		l.requireBranches("main", "ci-young")
		l.wantObligation(l.Name+"@ci-young", retention.Expired, l.ago(50).AddDate(0, 0, 100))
	})
}

func TestAMinimumOnABranchRuleGoesByTheBranchsClock(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		for branch, days := range map[string]int{"ci-a": 120, "ci-b": 50} {
			l.Branch(branch, "main")
			l.write(branch, "first", days)
			l.write(branch, "last", 20)
		}
		const gc = "gc: {default_retention: 1d, restore_window: 1d}\n"
		rules := ciRule("max_age: 10d") + gc
		equal(t, "the plan", l.promise(rules, "ci", hundredDays).decisions(), map[string]string{"@ci-a": "due", "@ci-b": obliged})

		// They are deleted before there is an obligation, so only their files are left to keep.
		l.use(rules).MustApply()
		l.skip(2)
		l.promise(rules, "ci", hundredDays+", from: last_activity").MustApply()
		equal(t, "the files kept from their last write", len(l.files()), 4)
		l.promise(rules, "ci", hundredDays).MustApply()
		equal(t, "the files kept from their creation", len(l.files()), 2)
	})
}

func TestAMinimumKeepsStagedChangesWhichNoRestoreBringsBack(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		for _, branch := range []string{"ci-clean", "ci-dirty"} {
			l.Branch(branch, "main")
			l.write(branch, "own", 20)
		}
		l.Put("ci-dirty", "staged", "only here", l.ago(19))
		l.promise(ciRule("max_idle: 3d, even_if: [staged]")+"gc: {default_retention: 100d}", "", hundredDays+", from: deleted")
		equal(t, "the plan", l.decisions(), map[string]string{"@ci-clean": "due", "@ci-dirty": obliged})
	})
}

func TestAMinimumKeepsFilesFromGC(t *testing.T) {
	const rules = "objects: [{name: landing, branches: [main], prefix: landing/, older_than: 200d}]\n" + tenDays
	for name, c := range map[string]struct {
		covers, from string
		blocked      []string
	}{
		"from their creation":          {"", "created", []string{"young", "outside"}},
		"from their deletion":          {"gc", "deleted", []string{"young", "outside", "lately replaced"}},
		"under one rule":               {"landing", "created", []string{"young"}},
		"under one rule, once deleted": {"landing", "deleted", []string{"young", "lately replaced"}},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				keys := map[string]string{"never committed": l.orphan(5)}
				keys["long gone"], _ = l.write("main", "landing/a", 150)
				keys["lately replaced"], _ = l.write("main", "landing/a", 140)
				keys["young"], _ = l.write("main", "landing/a", 60)
				keys["outside"], _ = l.write("main", "tables/b", 55)
				first, _ := l.write("main", "landing/a", 50)
				second, _ := l.write("main", "tables/b", 45)
				want, kept := map[string]string{}, []string{first, second}
				for name, key := range keys {
					want[key] = "due"
					if slices.Contains(c.blocked, name) {
						want[key], kept = obliged, append(kept, key)
					}
				}
				equal(t, "the plan", l.promise(rules, c.covers, hundredDays+", from: "+c.from).decisions(), want)
				report := l.MustApply()
				l.requireFiles(kept...)
				days := map[string]int{"created": 60, "deleted": 50}[c.from]
				l.wantObligation(l.Name+"/landing/a", retention.Live, l.ago(days).AddDate(0, 0, 100))
				forecast := decode[lakefs.Forecast](note(t, report, "forecast").Data)
				equal(t, "what is freed now and within 90 days", []int64{forecast.Now.Items, forecast.In90Days.Items}, []int64{int64(5 - len(c.blocked)), 5})
				l.skip(56)
				l.MustApply()
				l.requireFiles(first, second)
			})
		})
	}
}

func TestAMinimumBindsTheWorkers(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "table", 150)
	young, _, current := l.replaced()
	l.promise(tenDays, "", hundredDays).OnWorkers(func(jobs.Job, []int) {})
	equal(t, "the reasons", l.MustApply().Rules[0].Reasons, map[string]int64{obliged: 1})
	l.requireFiles(young, current)
}

func TestAShortGraceSparesAnUploadThatCanStillBeLinked(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		committed, _ := l.write("main", "table", 0)
		current, _ := l.write("main", "table", 0)
		abandoned, inFlight := l.orphan(1), l.orphan(0)
		plan := l.use("gc: {default_retention: 0d, grace: 1h}").decisions()
		if plan[committed] != "due" || plan[abandoned] != "due" || !strings.Contains(plan[inFlight], "24 hours") {
			t.Errorf("the plan is %v", plan)
		}
		l.MustApply()
		l.requireFiles(current, inFlight)
	})
}

func TestTheAuditLogNamesNoPathAndNoBranch(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.rewritten("landing/someone@example.com", 200, 150)
		l.Branch("ci-someone", "main")
		l.write("ci-someone", "someone/notes", 100)
		for _, rule := range l.use(landing + ci + tenDays).MustApply().Rules {
			equal(t, "what "+rule.Rule+" did", rule.Done.Items, 1)
		}
		log := string(must(json.Marshal(l.Records())))
		if strings.Contains(log, "someone") || !strings.Contains(log, `"head"`) {
			t.Errorf("the log is %s", log)
		}
	})
}
