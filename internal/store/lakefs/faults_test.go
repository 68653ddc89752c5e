package lakefs_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// somethingForEachStage returns the file that gc is to delete.
func (l *lake) somethingForEachStage() string {
	l.write("main", "landing/a", 40)
	l.fork("ci-1", 20)
	l.use(landing + ci + tenDays)
	return l.orphan(9)
}

func (l *lake) requireUntouched(orphan string) {
	l.t.Helper()
	l.requireBranches("main", "ci-1")
	equal(l.t, "the paths on main", l.paths("main"), []string{"landing/a"})
	equal(l.t, "the orphan's size", l.files()[orphan].Size, int64(len("orphan")))
}

func TestWrongSettingsNameTheCause(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		orphan := l.somethingForEachStage()
		policy := l.policy(landing + ci + tenDays)
		l.Load(strings.Replace(policy, testserver.Password, "outdated", 1))
		l.mustFail("the access key is wrong")
		l.Load(strings.Replace(policy, "["+l.Name+"]", "["+l.Name+"x]", 1))
		l.mustFail(fmt.Sprintf("no repository %q that this key can see; did you mean %q?", l.Name+"x", l.Name))
		l.Load(policyText(l.front, l.Name, "", tenDays))
		l.mustFail("storage.local_root or --local-root")

		elsewhere := l.t.TempDir()
		check(l.t, os.CopyFS(elsewhere+"/"+l.Name+"/data", os.DirFS(l.file("data"))))
		l.Load(policyText(l.front, l.Name, fmt.Sprintf("local_root: %q", elsewhere), "gc: {default_retention: 0d, grace: 0d}"))
		l.mustFail("it is not this repository's storage")

		l.hook.Store(new(hook(func(http.ResponseWriter, *http.Request, func(http.ResponseWriter)) { panic(http.ErrAbortHandler) })))
		l.Load(policy)
		l.mustFail("cannot reach lakeFS")
		l.requireUntouched(orphan)
	})
}

func TestReadOnlyRepository(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		name := l.Name + "-frozen"
		check(t, l.Client.Call(t.Context(), http.MethodPost, "/repositories", nil, struct {
			Name      string `json:"name"`
			Namespace string `json:"storage_namespace"`
			ReadOnly  bool   `json:"read_only"`
		}{name, l.root + name, true}, nil))
		frozen := "../" + name + "/data/a/b"
		check(t, l.Write(frozen, "orphan", l.ago(9)))
		l.Load(policyText(l.front, name, l.storageKeys, landing+ci+tenDays))
		l.mustFail(name + " is read-only")

		l.orphan(9)
		note(t, l.Load(policyText(l.front, l.Name+"*", l.storageKeys, tenDays)).MustApply(), "read_only")
		l.requireFiles()
		must(os.Stat(l.file(frozen)))
	})
}

func TestBusyServer(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		orphan := l.somethingForEachStage()
		var refused sync.Map
		l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
			if _, before := refused.LoadOrStore(r.Method+r.URL.Path, true); before {
				next(w)
			} else {
				w.WriteHeader([]int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[len(r.URL.Path)%2])
			}
		})))
		l.MustApply()
		l.requireCleaned(1)
		equal(t, "what is left of the orphan", l.files()[orphan].Key, "")
	})
}

func TestBranchDeletedMidScan(t *testing.T) {
	for rules, path := range map[string]string{
		strings.Replace(landing, "[main]", "[ci-1]", 1): "/ci-1/diff", ci: "/ci-1/diff", tenDays: "/ci-1/objects/ls",
	} {
		t.Run(strings.Fields(rules)[0], func(t *testing.T) {
			onEach(t, func(_ *testing.T, l *lake) {
				orphan := l.somethingForEachStage()
				l.on(1, http.MethodGet, path, answer(http.StatusNotFound, `{"message": "branch not found"}`))
				l.use(rules).mustFail("404") // the branch is there, so this is not to be excused
				l.requireUntouched(orphan)

				l.before(1, http.MethodGet, path, func() { l.Drop("ci-1") })
				l.MustApply()
			})
		})
	}
}

func TestFalseListingDeletesNothing(t *testing.T) {
	const empty = `{"pagination": {"has_more": false}, "results": []}`
	for words, c := range map[string][2]string{
		"lacks the default branch": {"/branches", empty},
		"not what lakeFS sends":    {"/main/objects/ls", `{"message": "try again"}`},
		"cannot be classified":     {"/main/objects/ls", strings.Replace(empty, "[]", `[{"path": "a", "physical_address": "ftp://host/a"}]`, 1)},
	} {
		t.Run(words, func(t *testing.T) {
			onEach(t, func(_ *testing.T, l *lake) {
				orphan := l.somethingForEachStage()
				l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
					if strings.HasSuffix(r.URL.Path, c[0]) {
						fmt.Fprint(w, c[1])
					} else {
						next(w)
					}
				})))
				l.use(tenDays).mustFail(words)
				l.requireUntouched(orphan)
			})
		})
	}
}

func TestCorruptRangeStopsOneRepository(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(path string) error
		words  string
	}{
		"cut short": {func(path string) error { return os.Truncate(path, 60) }, "corrupt"},
		"missing":   {os.Remove, "it is missing"},
		"one byte": {func(path string) error {
			return os.WriteFile(path, append([]byte{1}, must(os.ReadFile(path))[1:]...), 0o600)
		}, "fails its checksum"},
	} {
		for _, when := range []storetest.Call{storetest.Scan, storetest.Check} {
			t.Run(name+" at "+string(when), func(t *testing.T) {
				onEach(t, func(t *testing.T, l *lake) {
					old, commit, current := l.replaced()
					l.Tag("v1", commit)
					orphan := l.orphan(9)
					check(t, l.create(l.Name+"-sound", l.Name+"-sound").Write("data/a/b", "orphan", l.ago(9)))
					id := must(ranges.ReadMetaRange(must(os.ReadFile(l.file("_lakefs/" + must(l.GetCommit(t.Context(), commit)).MetaRange)))))[0].ID
					damage := func() { check(t, c.damage(l.file("_lakefs/"+id))) }
					if when == storetest.Scan {
						damage()
					} else {
						l.at("gc", when, damage)
					}
					l.Load(policyText(l.front, l.Name+"*", l.storageKeys, tenDays))
					report := l.mustFail(c.words)
					equal(t, "whether the error names the file", strings.Contains(report.Stores[0].Error, id), true)
					equal(t, "the files deleted while it may have the other's", report.Rules[0].Done.Items, 0)
					l.Load(policyText(l.front, l.Name+"*", l.storageKeys, tenDays+"ignore_references_from: ["+l.Name+"]"))
					equal(t, "the files deleted in the other repository", l.mustFail(c.words).Rules[0].Done.Items, 1)
					l.requireFiles(old, current, orphan)
				})
			})
		}
	}
}

func TestSharedNamespaceStopsGC(t *testing.T) {
	t.Parallel()
	l := newLake(t, standIn) // the real server refuses to make one, but a restored repository can have it
	orphan := l.orphan(9)
	l.create("twin", l.Name)
	l.use(tenDays).mustFail("repository twin has the same storage namespace")
	l.requireFiles(orphan)
}

func TestPlanOnlyReadsAndDumps(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.somethingForEachStage()
		l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
			if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/dump") {
				t.Errorf("the plan made the call %s %s", r.Method, r.URL.Path)
			}
			next(w)
		})))
		equal(t, "the items planned", len(l.decisions()), 3)
	})
}
