package lakefs_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const ci = `branches: [{name: ci, match: ["ci-*"], max_age: 7d, max_idle: 3d}]` + "\n"

// fork makes a branch from main with a commit on each of the days. It returns the last one's file, and its id.
func (l *lake) fork(name string, days ...int) (key, head string) {
	l.Branch(name, "main")
	for _, day := range days {
		key, head = l.write(name, "tmp/"+name, day)
	}
	return key, head
}

func (l *lake) requireDue(branches ...string) {
	l.t.Helper()
	want := map[string]string{}
	for _, name := range branches {
		want["@"+name] = "due"
	}
	equal(l.t, "the plan", l.decisions(), want)
}

func TestBranchRules(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		l.write("main", "base", 99)
		l.fork("stale", 20, 10)
		l.fork("old-but-busy", 20, 1)
		l.fork("young-but-idle", 5)
		l.fork("fresh", 1)
		l.fork("back-dated-head", 20, 1, 15)
		l.fork("made-today")
		const all = `branches: [{match: "*", `
		l.use(all + `max_age: 7d, max_idle: 3d}]`).requireDue("stale")
		l.use(all+`max_age: 7d, max_idle: 3d, when: any}]`).requireDue("stale", "old-but-busy", "young-but-idle", "back-dated-head")
		l.use(all+`max_age: 7d}]`).requireDue("stale", "old-but-busy", "back-dated-head")
		l.use(all+`max_idle: 3d}]`).requireDue("stale", "young-but-idle")
		l.use(`branches: [{match: "st*", max_idle: 1y}, {match: "*", max_idle: 3d}]`).requireDue("young-but-idle")
		l.skip(8)
		l.use(all + `max_age: 7d}]`).MustApply()
		l.requireBranches("main")
	})
}

func TestLaterBranchesCountFromWhenTheyAppear(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		l.write("main", "base", 99)
		l.fork("ci-moving")
		l.fork("ci-again", 1)
		l.use(ci).requireDue()
		l.fork("ci-late", 50) // its commit's date is a client's word, and keeptil has seen that the branch was not there
		l.requireDue()
		l.skip(6)
		l.write("ci-moving", "x", 50)
		l.Drop("ci-again")
		l.fork("ci-again", 50)
		l.requireDue()
		l.skip(2)
		l.requireDue("ci-late")
		l.skip(2)
		l.requireDue("ci-late", "ci-moving")
		l.skip(4)
		l.requireDue("ci-late", "ci-moving", "ci-again")
	})
}

func TestGuards(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		for _, name := range []string{"ci-protected", "ci-pull", "ci-staged"} {
			l.fork(name, 20)
		}
		l.Put("ci-staged", "work", "work", l.ago(1))
		l.Pull("ci-pull")
		l.Protect("ci-prot*")
		pull := must(l.PullSources(t.Context()))["ci-pull"]
		if pull == "" {
			t.Error("the pull request has no id")
		}
		equal(t, "the plan", l.use(ci).decisions(), map[string]string{
			"@ci-protected": `the branch is protected by the pattern "ci-prot*"`, "@ci-staged": "the branch has staged changes",
			"@ci-pull": "the branch is the source of the open pull request " + pull,
		})
		l.MustApply()
		l.requireBranches("main", "ci-protected", "ci-pull", "ci-staged")
		evenIf := func(guards string) { l.use(strings.Replace(ci, "}", ", even_if: "+guards+"}", 1)).MustApply() }
		evenIf("protected")
		l.requireBranches("main", "ci-pull", "ci-staged")
		evenIf("[pull_request, staged]")
		l.requireBranches("main", "ci-staged") // what is staged is a day old, so it is not idle
		l.skip(3)
		l.MustApply()
		l.requireBranches("main")
	})
}

func TestBranchThatComesIntoUseIsSpared(t *testing.T) {
	for name, c := range map[string]struct {
		at  storetest.Call
		use func(*lake)
	}{
		"a pull request": {storetest.Check, func(l *lake) { l.Pull("ci-1") }},
		"a commit":       {storetest.Act, func(l *lake) { l.write("ci-1", "new", 0) }},
		"an upload":      {storetest.Act, func(l *lake) { l.Put("ci-1", "new", "new", l.now()) }},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.fork("ci-1", 20)
				l.at("branches", c.at, func() { c.use(l) })
				equal(t, "the branches deleted", l.use(ci).MustApply().Rules[0].Done.Items, 0)
				l.requireBranches("main", "ci-1")
			})
		})
	}
}

func TestCleanupDoesNotKeepABranchAlive(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.Branch("ci-1", "main")
		_, before := l.write("ci-1", "landing/a", 40)
		l.use(strings.Replace(landing, "[main]", `["*"]`, 1) + ci).MustApply()
		l.requireBranches("main")
		head := must(l.GetCommit(t.Context(), l.outcomes("branches")[0].Facts["head"]))
		equal(t, "the parent of the recorded head", head.Mainline(), before)
	})
}

func (l *lake) restore(request lakefs.Restore) *engine.StoreReport {
	config, _ := l.use("").Policy.Stores[0].Config.(*lakefs.Config)
	config.Restore = &request
	return l.Try(engine.ApplyRequest{}).Stores[0]
}

func TestDeletedBranchCanBeRestored(t *testing.T) {
	for name, c := range map[string]struct {
		gc   string
		days float64
	}{
		"for the default window":  {"gc: {default_retention: 1d}", 7},
		"for a longer window":     {"gc: {default_retention: 1d, restore_window: 12d}", 12},
		"for its own retention":   {`gc: {default_retention: 1d, branches: {"ci-*": 20d}}`, 20},
		"for the default's, else": {"gc: {default_retention: 15d}", 15},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				restored, head := l.fork("ci-restored", 90)
				left, _ := l.fork("ci-left", 90)
				l.use(ci + c.gc).MustApply()
				l.requireBranches("main")
				equal(t, "the head in the audit log", l.outcomes("branches")[1].Facts["head"], head)
				l.skip(c.days - 0.1)
				l.MustApply()
				l.requireFiles(restored, left)
				elsewhere := l.newBench().Load(l.policy("gc: {default_retention: 0d}"))
				elsewhere.MustApply()
				l.requireFiles(restored, left)

				equal(t, "the restore's error", l.restore(lakefs.Restore{Branch: "ci-restored", As: "ci-restored"}).Error, "")
				l.skip(0.2)
				l.use(ci + c.gc).MustApply()
				equal(t, "the restored head", l.heads()["ci-restored"], head)
				l.requireFiles(restored)

				failure := l.restore(lakefs.Restore{Branch: "ci-left", As: "back"}).Error
				if !strings.Contains(failure, "1 of the branch's objects have been collected") {
					t.Errorf("restoring too late gives %q", failure)
				}
				l.requireBranches("main", "ci-restored")
				l.restore(lakefs.Restore{Branch: "ci-left", As: "back", Partial: true})
				l.requireBranches("main", "ci-restored", "back")
			})
		})
	}
}

func TestHookRefusesOneDeletion(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		l.fork("ci-1", 20)
		l.fork("ci-2", 20)
		l.on(1, http.MethodDelete, "/ci-1", answer(http.StatusPreconditionFailed, `{"message": "pre-delete-branch hook aborted"}`))
		l.use(ci).mustFail("hook aborted")
		l.requireBranches("main", "ci-1")
	})
}
