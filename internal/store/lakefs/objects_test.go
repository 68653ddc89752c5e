package lakefs_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const landing = "objects: [{name: landing, branches: [main], prefix: landing/, older_than: 30d}]\n"

// twoExpired commits landing/a and landing/b, each holding its own path.
func (l *lake) twoExpired() *lake {
	for _, path := range []string{"landing/a", "landing/b"} {
		l.Put("main", path, path, l.ago(40))
	}
	l.CommitAt("main", l.ago(40))
	return l.use(landing)
}

func (l *lake) requireCleaned(commits int, left ...string) {
	l.t.Helper()
	equal(l.t, "the paths on main", l.paths("main"), left)
	equal(l.t, "keeptil's commits", len(l.cleanups("main")), commits)
	l.requireBranches("main")
}

func TestCleanupIsOneCommitOnAProtectedBranch(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		var keys []string
		for _, path := range []string{"landing/a b", "landing/a+b&c=%2F", "landing/日本/\t", "landing-other/a", "tables/a"} {
			keys = append(keys, l.Put("main", path, path, l.ago(40)))
		}
		keys = append(keys, l.Put("main", "landing/young", "young", l.ago(29)))
		l.CommitAt("main", l.ago(0)) // the entry's time counts, not the commit's
		l.Branch("other", "main")
		l.Protect("main", "k*") // the usual name of a work branch too
		report := l.use(landing).MustApply()

		equal(t, "the paths on main", l.paths("main"), []string{"landing/young", "landing-other/a", "tables/a"})
		equal(t, "the objects on another branch", len(l.paths("other")), 6)
		l.requireBranches("main", "other")
		l.requireFiles(keys...)
		note(t, report, "frees_nothing")
		commits, records := l.cleanups("main"), l.outcomes("objects")
		if len(commits) != 1 || len(records) != 1 {
			t.Fatalf("%d commits and %d records", len(commits), len(records))
		}
		equal(t, "the commit's rule and run", commits[0].Metadata["keeptil.rule"]+" "+commits[0].Metadata["keeptil.run"], "subject/landing "+report.Run)
		equal(t, "the record", fmt.Sprint(records[0].Facts["commit"], records[0].Done.Items), fmt.Sprint(commits[0].ID, 3))
	})
}

func TestCleanupOfSeveralBatchesIsOneCommit(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		const objects = api.MaxPage + 1
		l.page.Store(api.MaxPage)
		for n := range objects {
			l.stage("main", fmt.Sprint("landing/", n), "data/shared", 40)
		}
		l.write("main", "kept", 40)
		equal(t, "the objects removed", l.use(landing).MustApply().Rules[0].Done.Items, objects)
		equal(t, "the batches", len(l.outcomes("objects")), 2)
		l.requireCleaned(1, "kept")
	})
}

func TestObjectGoesToTheFirstRuleThatSelectsIt(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.write("main", "landing/old", 40)
		l.write("main", "landing/middle", 20)
		l.write("main", "young", 5)
		report := l.use(`objects:
  - {branches: [main], prefix: landing/, older_than: 30d}
  - {branches: ["m*"], prefix: "*", older_than: 10d}
  - {branches: [master], prefix: "*", older_than: 1d}`).MustApply()
		equal(t, "what each rule removed", []int64{report.Rules[0].Done.Items, report.Rules[1].Done.Items, report.Rules[2].Done.Items}, []int64{1, 1, 0})
		note(t, report, "no_branch")
		l.requireCleaned(2, "young")
	})
}

func TestHooksGoOnlyByName(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		const hook = "_lakefs_actions/check.yaml"
		l.Put("main", hook, `{name: check, "on": {pre-create-tag: {}}, hooks: [{id: pass, type: lua, properties: {script: return}}]}`, l.ago(40))
		l.twoExpired().use(strings.Replace(landing, "landing/", `"*"`, 1)).MustApply()
		l.requireCleaned(1, hook)
		l.use(strings.Replace(landing, "landing/", "_lakefs_actions/", 1)).MustApply()
		l.requireCleaned(2)
	})
}

func TestDirtyBranchIsBlocked(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		const dirty = "branch main has staged changes"
		l.twoExpired().before(1, http.MethodPost, "/merge/main", func() { l.Put("main", "landing/staged", "old, and not committed", l.ago(99)) })
		rule := l.MustApply().Rules[0]
		equal(t, "blocked at the merge", rule.Reasons, map[string]int64{dirty: 2})
		equal(t, "the next plan", l.decisions(), map[string]string{"/landing/a": dirty, "/landing/b": dirty})
		l.requireCleaned(0, "landing/a", "landing/b", "landing/staged")
		equal(t, "what is committed", l.paths("main@"), []string{"landing/a", "landing/b"})
	})
}

func TestRewriteIsSpared(t *testing.T) {
	for name, c := range map[string]struct {
		before, content string
		commit          bool
	}{
		"other content, at the last moment": {"/merge/main", "new", true},
		"the same content, only staged":     {"/objects/delete", "landing/a", false},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.twoExpired().before(1, http.MethodPost, c.before, func() {
					l.Put("main", "landing/a", c.content, l.now())
					if c.commit {
						l.CommitAt("main", l.now())
					}
				})
				rule := l.MustApply().Rules[0]
				equal(t, "done and skipped", []int64{rule.Done.Items, rule.Skipped.Items}, []int64{1, 1})
				l.requireCleaned(1, "landing/a")
			})
		})
	}
}

func TestSameContentCommittedAtTheLastMomentIsPutBack(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.twoExpired().before(1, http.MethodPost, "/merge/main", func() {
			l.Remove("main", "landing/a")
			l.CommitAt("main", l.now())
			l.Put("main", "landing/a", "landing/a", l.now())
			l.CommitAt("main", l.now())
		})
		l.mustFail("a second commit has put them back")
		l.requireCleaned(2, "landing/a")
		equal(t, "whether its content is gone", must(l.Collected(t.Context(), "main", "landing/a")), false)
	})
}

func TestResetIsNotUndoneByTheMerge(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		earlier := l.twoExpired().heads()["main"]
		l.write("main", "mistake", 1)
		l.before(1, http.MethodPost, "/objects/delete", func() {
			l.Call(http.MethodPut, "/branches/main/hard_reset", url.Values{"ref": {earlier}}, nil, nil)
		})
		l.MustApply()
		l.requireCleaned(1)
	})
}

func TestMergeIsNeverMadeTwice(t *testing.T) {
	for name, h := range map[string]hook{
		"429": answer(http.StatusTooManyRequests, ""),
		"503": answer(http.StatusServiceUnavailable, ""),
		"its reply is lost": func(_ http.ResponseWriter, _ *http.Request, next func(http.ResponseWriter)) {
			next(httptest.NewRecorder())
			panic(http.ErrAbortHandler)
		},
		"503 after it happened": func(w http.ResponseWriter, _ *http.Request, next func(http.ResponseWriter)) {
			next(httptest.NewRecorder())
			w.WriteHeader(http.StatusServiceUnavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.twoExpired().on(1, http.MethodPost, "/merge/main", h)
				equal(t, "the objects removed", l.MustApply().Rules[0].Done.Items, 2)
				l.requireCleaned(1)
			})
		})
	}
}

func TestRefusedCleanupChangesNothing(t *testing.T) {
	for words, c := range map[string]struct {
		path string
		hook hook
	}{
		"refused 1 of 2 deletions": {"/objects/delete", answer(http.StatusOK, `{"errors": [{"status_code": 403, "message": "protected"}]}`)},
		"412 pre-merge hook":       {"/merge/main", answer(http.StatusPreconditionFailed, `{"message": "pre-merge hook aborted"}`)},
	} {
		t.Run(words, func(t *testing.T) {
			onEach(t, func(_ *testing.T, l *lake) {
				l.twoExpired().on(1, http.MethodPost, c.path, c.hook)
				l.mustFail(words)
				l.requireCleaned(0, "landing/a", "landing/b")
			})
		})
	}
}

// Cutting keeptil off leaves the server as a crash in the middle of a cleanup would.
func TestNextRunDeletesTheWorkBranch(t *testing.T) {
	for name, merged := range map[string]bool{"before the merge": false, "after the merge": true} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.twoExpired().on(1, http.MethodPost, "/merge/main", func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
					if merged {
						next(httptest.NewRecorder())
					}
					down := answer(http.StatusInternalServerError, "")
					l.hook.Store(&down)
					down(w, r, next)
				})
				l.mustFail("500")
				equal(t, "the branches after the crash", len(l.heads()), 2)
				l.hook.Store(nil)
				l.Branch("keeptil-work-of-mine", "main")
				text := note(t, l.MustApply(), "work_branch").Text
				if strings.Contains(text, "of-mine") {
					t.Error(text)
				}
				l.Drop("keeptil-work-of-mine")
				l.requireCleaned(1)
			})
		})
	}
}

func TestTargetDeletedSinceThePlan(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.twoExpired().Branch("dev", "main")
		plan := l.use(strings.Replace(landing, "[main]", "[dev]", 1)).SavedPlan()
		l.before(1, http.MethodPost, "/merge/dev", func() { l.Drop("dev") })
		equal(t, "the objects skipped", storetest.RequireOK(t, l.Try(engine.ApplyRequest{Saved: plan})).Rules[0].Skipped.Items, 2)
		l.requireCleaned(0, "landing/a", "landing/b")
	})
}
