package lakefs_test

import (
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// promise loads rules that run hourly, with one obligation.
func (l *lake) promise(rules, covers, keys string) *lake {
	l.t.Helper()
	check(l.t, l.Err)
	l.Load(l.policy(rules) + hourly + storetest.Promise(covers, keys))
	return l
}

// after applies once some days have passed, and then proves.
func (l *lake) after(days float64, verdict obligation.Verdict, culprit string) obligation.Result {
	l.t.Helper()
	l.skip(days)
	l.MustApply()
	return l.WantProof(verdict, culprit)
}

// rewritten writes an object and then replaces it. It returns the first version's file and commit.
func (l *lake) rewritten(path string, written, replaced int) (key, commit string) {
	key, commit = l.write("main", path, written)
	l.write("main", path, replaced)
	return key, commit
}

func (l *lake) wantDate(what string, got, want time.Time) {
	l.t.Helper()
	if got.Sub(want).Abs() > 10*time.Minute {
		l.t.Errorf("%s is %s, and should be %s", what, got, want)
	}
}

func TestAForgottenTagIsNamed(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "tables/old", 400) // outside the rule
		_, commit := l.rewritten("landing/a", 170, 60)
		l.Tag("q2-report", commit)
		l.promise(landingRule+usualGC, "landing", "gone_within: 180d").WantOffline(obligation.Met, "")
		l.wantDate("the date of the breach", l.after(0, obligation.AtRisk, "tag q2-report").Date, l.ago(170).AddDate(0, 0, 180))
		overdue := l.after(11, obligation.Breached, "tag q2-report").Findings[0].Observation.Overdue
		equal(t, "what is overdue", overdue, []obligation.Example{{
			Item: l.Name + "/landing/a", Time: l.ago(170).Truncate(time.Second), Count: 1, Pin: "tag q2-report", Keeper: retention.Keeper{Kind: "tag", Name: "q2-report"},
		}})

		l.promise(landingRule+"gc: {default_retention: 21d, tags: ignore}", "landing", "gone_within: 180d")
		l.WantProof(obligation.Breached, "") // the file is still there
		equal(t, "the oldest left", l.after(0, obligation.Met, "").Findings[0].Observation.Oldest.Time, l.ago(60).Truncate(time.Second))
	})
}

func TestBranchesThatPinAreNamed(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "landing/a", 80)
		l.Branch("ci-1", "main")
		l.promise(landingRule+ciRule("max_idle: 3d")+usualGC, "landing", "gone_within: 180d").after(0, obligation.Met, "")

		l.Branch("dev", "main")
		l.after(0, obligation.AtRisk, "branch dev, on which no rule covers it")
		l.Drop("dev")
		l.Pull("ci-1")
		l.after(0, obligation.Met, "")
		l.after(4, obligation.AtRisk, "branch ci-1 (the branch is the source of the open pull request ")
		l.Drop("ci-1")

		l.Put("main", "tables/x", "staged", l.now())
		l.after(0, obligation.Met, "")
		l.after(7, obligation.AtRisk, "dirty branch main")
		l.after(90, obligation.Breached, "dirty branch main")
	})
}

func TestAnObjectOfAnotherBranchIsNotTheRules(t *testing.T) {
	l := newLake(t, standIn)
	l.Branch("vault", "main")
	l.write("vault", "landing/kept", 400)
	l.promise(landingRule+usualGC, "landing", "gone_within: 180d").after(0, obligation.Met, "")
	l.promise(landingRule+usualGC, "", "gone_within: 180d").WantProof(obligation.Breached, "")
	l.Drop("vault")
	l.after(0, obligation.Met, "") // nothing is left that no rule covers
}

func TestTheRepositorysRulesAreRead(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "landing/a", 10)
		l.promise(landingRule+"gc: {}", "landing", "gone_within: 120d").WantOffline(obligation.Unknown, "gc.default_retention")
		l.after(0, obligation.Breached, "gc.default_retention")
		l.Retain(7, api.GCRule{Branch: "main", Days: 28})
		equal(t, "the bound", l.WantProof(obligation.Met, "").Findings[0].Total.String(), "118d 2h")
		l.Retain(45, api.GCRule{Branch: "main", Days: 28})
		equal(t, "the bound", l.WantProof(obligation.Breached, "").Findings[0].Total.String(), "135d 2h")
	})
}

func TestAStoppedSchedulerIsNamedAndAHoldIsLawful(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "landing/case/a", 200)
	l.write("main", "landing/b", 80)
	l.promise(landingRule+usualGC, "landing", "gone_within: 180d").Hold("dispute", l.Name+"/landing/case/*")
	exceptions := l.after(0, obligation.Met, "").Findings[0].Observation.Exceptions
	equal(t, "the exceptions", exceptions, []obligation.Example{{Item: l.Name + "/landing/case/a", Time: l.ago(200).Truncate(time.Second), Count: 1, Hold: "dispute"}})
	l.skip(1)
	l.wantDate("the date of the breach", l.WantProof(obligation.AtRisk, "schedule").Date, l.ago(80).AddDate(0, 0, 180))
	l.skip(100)
	l.WantProof(obligation.Breached, "schedule")
}

func TestTheClockCanStartAtTheDelete(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.rewritten("tables/a", 300, 20)
		l.promise(usualGC, "", "from: deleted, gone_within: 30d")
		equal(t, "the oldest", l.after(0, obligation.Met, "").Findings[0].Observation.Oldest.Time, l.ago(20).Truncate(time.Second))
		l.orphan(40) // it was dropped at some time since
		l.WantProof(obligation.Unknown, "")
		l.after(0, obligation.Met, "")

		_, commit := l.rewritten("tables/b", 19, 18)
		l.Branch("dev", commit)
		l.after(13, obligation.Breached, "branch dev")
	})
}

func TestADeletedBranchsFilesAreFollowed(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "tables/a", 400)
	l.Branch("ci-1", "main")
	_, head := l.write("ci-1", "tmp/out", 10)
	l.promise(ciRule("max_idle: 3d")+usualGC, "ci", "from: last_activity, gone_within: 40d")
	equal(t, "the oldest", l.after(0, obligation.Met, "").Findings[0].Observation.Oldest.Item, l.Name+"/tmp/out")
	l.requireBranches("main")
	l.Tag("keep", head)
	l.after(31, obligation.Breached, "tag keep")
}

func TestWhatCannotBeSeenIsNeverMet(t *testing.T) {
	for name, c := range map[string]struct {
		plant  func(*lake)
		reason string
	}{
		"no mtime": {func(l *lake) {
			l.Put("main", "landing/b", "undated", time.Unix(-1, 0))
		}, "cannot be read"},
		"an old import": {func(l *lake) {
			l.Call(http.MethodPut, "/branches/main/objects", url.Values{"path": {"landing/b"}},
				map[string]any{"physical_address": "s3://elsewhere/data/b", "checksum": "b", "mtime": l.ago(200).Unix()}, nil)
		}, "cannot be read"},
		"the wrong storage": {func(l *lake) {
			l.storageKeys = "local_root: " + t.TempDir()
		}, "not this repository's storage"},
		"a lost range": {func(l *lake) {
			check(t, os.Remove(l.file("_lakefs/"+must(l.GetCommit(t.Context(), "main")).MetaRange)))
		}, "it is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLake(t, standIn)
			l.write("main", "landing/a", 10)
			l.promise(landingRule+usualGC, "landing", "gone_within: 180d").after(0, obligation.Met, "")
			c.plant(l)
			got := l.promise(landingRule+usualGC, "landing", "gone_within: 180d").WantProof(obligation.Unknown, "")
			if !strings.Contains(got.Reason, c.reason) {
				t.Errorf("the reason is %q", got.Reason)
			}
		})
	}
}

func TestARestoredBranchKeepsItsClocks(t *testing.T) {
	const rules = "gc: {default_retention: 1d, restore_window: 5d}\n"
	for _, from := range []string{"created", "last_activity", "deleted"} {
		for name, restore := range map[string]func(l *lake, head string){
			"under its name": func(l *lake, _ string) { l.restore(lakefs.Restore{Branch: "ci-1", As: "ci-1"}) },
			"under another":  func(l *lake, _ string) { l.restore(lakefs.Restore{Branch: "ci-1", As: "rescue"}) },
			"by hand":        func(l *lake, head string) { l.Branch("rescue", head) },
		} {
			t.Run(name+", from "+from, func(t *testing.T) {
				t.Parallel()
				l := newLake(t, standIn)
				key, head := l.fork("ci-1", 4)
				promise := func() *lake { return l.promise(ciRule("max_age: 3d")+rules, "ci", "gone_within: 10d, from: "+from) }
				promise().after(0, obligation.Met, "")
				l.skip(4)
				restore(l, head)
				promise().after(0, obligation.AtRisk, "restored")
				l.skip(4)
				l.MustApply() // this deletes it again where the rule covers it, which must not restart its clocks either
				l.after(3, obligation.Breached, "")
				l.requireFiles(key)

				for branch := range l.heads() {
					if branch != "main" {
						l.Drop(branch)
					}
				}
				l.after(6, obligation.Met, "")
				l.requireFiles()
			})
		}
	}
}

func TestWhatOnlySharesABranchWithHeldDataIsNoException(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Branch("ci-1", "main")
		l.Put("ci-1", "case/held", "held", l.ago(100))
		l.write("ci-1", "tmp/other", 100)
		l.promise(ciRule("max_age: 3d")+usualGC, "ci", "gone_within: 60d").Hold("dispute", l.Name+"/case/*")
		seen := l.after(0, obligation.Breached, "held data in the same branch (hold dispute)").Findings[0].Observation
		equal(t, "the exceptions", seen.Exceptions, []obligation.Example{{Item: l.Name + "/case/held", Time: l.ago(100).Truncate(time.Second), Count: 1, Hold: "dispute"}})
		equal(t, "the branch and the other object", seen.OverdueItems(), 2)

		l.Hold("all of it", l.Name+"@ci-1")
		l.after(0, obligation.Met, "")
	})
}

func TestAFileWithNoPathIsHeldOnlyWithAllOfItsRepository(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "case/held", 100)
	l.orphan(100)
	l.promise(`objects: [{branches: ["*"], prefix: "*", older_than: 1d}]`+"\n"+usualGC, "gc", "gone_within: 60d").Hold("dispute", l.Name+"/case/*")
	l.after(0, obligation.Breached, "held data in the same repository (hold dispute)")
	l.Hold("everything", l.Name+"[/@]*")
	l.after(0, obligation.Met, "")
}

func TestAnUploadThatNoDiffShowsIsFound(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Put("main", "same", "same", l.ago(50))
		l.CommitAt("main", l.ago(50))
		l.Put("main", "same", "same", l.ago(40))
		l.promise(usualGC, "", "from: deleted, gone_within: 30d").after(0, obligation.Met, "")
		equal(t, "its versions", len(l.WantStanding(l.Name+"/same", retention.Live).Details), 2)
	})
}

func TestABranchThatSomeoneElseDeletedStaysUnderItsRule(t *testing.T) {
	l := newLake(t, standIn)
	_, head := l.fork("ci-1", 1)
	l.promise(ciRule("max_age: 3d")+usualGC, "ci", "gone_within: 40d").after(0, obligation.Met, "")
	l.Tag("keep", head)
	l.Drop("ci-1")
	l.WantProof(obligation.AtRisk, "tag keep")
	l.after(20, obligation.AtRisk, "tag keep")
	l.after(20, obligation.Breached, "tag keep")
}

func TestABranchThatIsWrittenToWithoutCommitsIsNotAtRisk(t *testing.T) {
	l := newLake(t, standIn)
	l.fork("ci-1", 20)
	l.Put("ci-1", "work", "work", l.ago(0))
	l.promise(ciRule("max_idle: 3d")+usualGC, "ci", "from: last_activity, gone_within: 40d").after(0, obligation.Met, "")
	l.after(4, obligation.AtRisk, "branch ci-1 (the branch has staged changes)")
}
