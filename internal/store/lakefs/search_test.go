package lakefs_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const waitKeeper = "the wait for gc's next search of the branches"

// onEachLarge is onEach for a repository that counts as large. It starts on a Monday at noon.
func onEachLarge(t *testing.T, test func(*testing.T, *lake)) {
	lakefs.TreatAllAsLarge(t)
	for _, b := range []backend{standIn, realDisk} {
		t.Run(string(b), func(t *testing.T) {
			const week = 7 * retention.Day
			l := newLake(t, b)
			l.shift.Store(int64(time.Until(time.Now().Truncate(week).Add(week + 12*time.Hour))))
			l.started = l.now()
			test(t, l)
		})
	}
}

// listedInFull returns the branches that some work lists from their start.
func (l *lake) listedInFull(work func()) []string {
	var lock sync.Mutex
	branches := map[string]bool{}
	l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		_, ref, _ := strings.Cut(r.URL.Path, "/refs/")
		branch, isListing := strings.CutSuffix(ref, "/objects/ls")
		if isListing && !r.URL.Query().Has("after") {
			lock.Lock()
			branches[branch] = true
			lock.Unlock()
		}
		next(w)
	})))
	defer l.hook.Store(nil)
	work()
	return slices.Collect(maps.Keys(branches))
}

// wantPlan checks which files are due and which branches the plan lists, and that the findings have as many files free.
func (l *lake) wantPlan(listed []string, due ...string) {
	l.t.Helper()
	want := map[string]string{}
	for _, key := range due {
		want[key] = "due"
	}
	equal(l.t, "the branches listed", l.listedInFull(func() { equal(l.t, "the plan", l.decisions(), want) }), listed)
	free := 0
	for _, f := range l.Findings(retention.Query{}) {
		if f.Standing == retention.Unreferenced && len(f.Keepers) == 0 {
			free++
		}
	}
	equal(l.t, "the findings that nothing keeps", free, len(due))
}

func (l *lake) wantWaiting(key string, until time.Time) {
	l.t.Helper()
	story := l.WantStanding(l.Name+", file "+key, retention.Unreferenced)
	equal(l.t, "its keepers", keptBy(story), []string{"rule " + waitKeeper})
	l.wantDate("its earliest date", story.Earliest, until)
}

func TestALargeRepositoryIsSearchedOnceAWeek(t *testing.T) {
	onEachLarge(t, func(t *testing.T, l *lake) {
		all := []string{"main", "rerun"}
		expiring, _ := l.write("main", "table", 30)
		current, _ := l.write("main", "table", 19)
		l.Branch("rerun", "main")
		first := l.Put("rerun", "output", "same", l.ago(19))
		l.CommitAt("rerun", l.ago(19))
		hidden := l.Put("rerun", "output", "same", l.ago(18))
		staged, dropped := l.Put("main", "staged", "old", l.ago(40)), l.Put("main", "dropped", "new", l.ago(5))
		early, late := l.orphan(3), l.orphan(0)
		l.use("gc: {default_retention: 21d}").wantPlan(all, early)
		l.wantPlan(all, early) // a plan is no search
		l.MustApply()

		l.skip(1)
		l.Remove("main", "dropped")
		l.wantPlan(nil)
		nextMonday := l.started.Add(6*retention.Day + 12*time.Hour)
		l.wantWaiting(late, nextMonday)
		l.wantWaiting(dropped, nextMonday)
		equal(t, "what may be unused", decode[retention.Tally](note(t, l.MustApply(), "waiting").Data).Items, 3)

		// An expired commit's file does not wait, and the sweep still lists every branch for it.
		l.skip(1)
		l.wantPlan(nil, expiring)
		equal(t, "the branches that the sweep lists", l.listedInFull(func() { l.MustApply() }), all)

		// Nor does a file wait beyond the retention. The hidden upload is looked for where it was.
		l.skip(1)
		l.wantPlan([]string{"rerun"})
		l.Remove("main", "staged")
		l.wantPlan(all, staged)
		l.MustApply()

		l.skip(3.4)
		l.wantPlan([]string{"rerun"})
		l.skip(0.2)
		l.wantPlan(all, late, dropped)
		l.MustApply()
		l.requireFiles(current, first, hidden)
	})
}

func TestAMemoThatMakesNoSenseMeansASearch(t *testing.T) {
	onEachLarge(t, func(t *testing.T, l *lake) {
		l.write("main", "table", 30)
		l.skip(7)
		l.use(tenDays).MustApply()
		orphan := l.orphan(2)
		l.wantPlan(nil)
		l.skip(-7) // the last search is now in the future
		l.wantPlan([]string{"main"}, orphan)
		l.skip(7)
		equal(t, "the memos damaged", l.DamageMemos(func(_, key string) bool { return strings.HasPrefix(key, "searched/") }), 1)
		l.wantPlan([]string{"main"}, orphan)
	})
}

func TestAFailedSweepIsNoSearch(t *testing.T) {
	onEachLarge(t, func(_ *testing.T, l *lake) {
		l.write("main", "table", 30)
		orphan := l.orphan(2)
		l.Bench = l.newBench(storetest.Intercept(lakefs.Kind, func(step storetest.Step) error {
			if step.Call == storetest.Act {
				return errors.New("injected fault")
			}
			return nil
		}))
		l.use(tenDays).Try(engine.ApplyRequest{})
		l.skip(1)
		l.wantPlan([]string{"main"}, orphan)
	})
}

// The stage call can give an expired commit's file to a path in a way that no diff shows.
func TestTheSweepSparesAnExpiredFileThatIsStagedUnseen(t *testing.T) {
	onEachLarge(t, func(t *testing.T, l *lake) {
		old, _, current := l.replaced()
		other := l.orphan(30)
		l.stage("main", "copy", other, 30)
		l.CommitAt("main", l.ago(1))
		l.stage("main", "copy", old, 30)
		equal(t, "whether a diff shows it", must(l.Dirty(t.Context(), "main")), false)
		equal(t, "the files skipped", l.use(tenDays).MustApply().Rules[0].Skipped.Items, 1)
		l.requireFiles(old, current, other)
		equal(t, "the next plan", l.decisions(), nil)
	})
}

func TestTheWeeklySearchMakesNoDeadlineLater(t *testing.T) {
	onEachLarge(t, func(_ *testing.T, l *lake) {
		l.write("main", "table", 30)
		l.promise("gc: {default_retention: 3d}\n", "gc", "from: deleted, gone_within: 3d 1h").after(0, obligation.Met, "")
		orphan := l.orphan(0)
		l.after(2, obligation.Met, "")
		l.wantWaiting(orphan, l.ago(0).AddDate(0, 0, 3))
		l.after(1, obligation.Met, "")
	})
}

func TestEveryGathersAllDeletes(t *testing.T) {
	for _, onWorkers := range []bool{false, true} {
		t.Run(fmt.Sprint("on workers: ", onWorkers), func(t *testing.T) {
			onEachLarge(t, func(t *testing.T, l *lake) {
				expiring, _ := l.write("main", "table", 30)
				current, _ := l.write("main", "table", 9)
				l.use("gc: {default_retention: 10d, every: 7d}")
				if onWorkers {
					l.OnWorkers(func(jobs.Job, []int) {})
				}
				l.MustApply()
				orphan := l.orphan(99)
				l.skip(6)
				equal(t, "the branches listed", l.listedInFull(func() { l.MustApply() }), nil)
				l.requireFiles(expiring, current, orphan)
				l.wantPlan(nil)
				l.wantWaiting(orphan, l.now().Add(12*time.Hour))
				l.skip(1)
				l.MustApply()
				l.requireFiles(current)
			})
		})
	}
}

func TestNothingWaitsWithEveryZeroOrDuringAnErasure(t *testing.T) {
	onEachLarge(t, func(_ *testing.T, l *lake) {
		l.write("main", "table", 30)
		l.use(tenDays).MustApply()
		orphan := l.orphan(2)
		l.use("gc: {default_retention: 10d, every: 0s}").wantPlan([]string{"main"}, orphan)
		l.use(l.personal() + "gc: {default_retention: 10d, every: 7d}").wantPlan(nil)
		l.Erase("request", "user=u7")
		l.wantPlan([]string{"main"}, orphan)
	})
}
