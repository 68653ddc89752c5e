package lakefs_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const halfAYear = "gone_within: 180d"

// second makes another repository, with one object that is 80 days old, and returns the key of its file.
func (l *lake) second() (*seed.Repository, string) {
	other := l.create(l.Name+"-second", l.Name+"-second")
	key := other.Put("main", "landing/a", "a", l.ago(80))
	other.CommitAt("main", l.ago(80))
	check(l.t, other.Err)
	return other, key
}

// promiseAll is promise for every repository whose name starts with the lake's.
func (l *lake) promiseAll(rules, covers, keys string) *lake {
	l.Load(policyText(l.front, `"`+l.Name+`*"`, l.storageKeys, rules) + hourly + storetest.Promise(covers, keys))
	return l
}

func deleteRepository(t *testing.T, r *seed.Repository) {
	t.Helper()
	r.Call(http.MethodDelete, "", nil, nil, nil)
	check(t, r.Err)
}

func TestADeletedRepositorysFilesCountUntilTheyAreGone(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		other, key := l.second()
		l.promiseAll(landingRule+usualGC, "landing", halfAYear).after(0, obligation.Met, "")
		deleteRepository(t, other)
		l.WantProof(obligation.AtRisk, "keeptil store retire")
		l.after(101, obligation.Breached, other.Name)
		note(t, l.MustApply(), "departed_repository")
		story := l.WantStanding(other.Name+", file "+key, retention.Unreferenced)
		equal(t, "whether it goes by itself", story.Earliest.IsZero(), true)
		// The whole store has the files too, although gc no longer names the repository.
		narrowed := "gc: {default_retention: 21d, repositories: [" + l.Name + "]}"
		l.promiseAll(narrowed, "", "from: deleted, gone_within: 30d").after(31, obligation.Breached, other.Name)

		check(t, os.RemoveAll(filepath.Join(l.place.Key, other.Name)))
		l.promiseAll(landingRule+usualGC, "landing", halfAYear).WantProof(obligation.Met, "")
		l.MustApply()
		check(t, other.Write(key, "someone else's", l.ago(400)))
		l.WantProof(obligation.Met, "") // the run has forgotten the place
	})
}

// withholdID has the server keep its installation id back. It is then known by its oldest repository.
func (l *lake) withholdID() {
	l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		if strings.HasSuffix(r.URL.Path, "/usage-report/summary") {
			w.Header().Set("Date", l.now().UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusNotFound)
			return
		}
		next(w)
	})))
}

func TestARestoredBranchKeepsItsClocksWhenTheIdentityChanges(t *testing.T) {
	l := newLake(t, standIn)
	l.withholdID()
	oldest := l.Repository
	l.Repository = l.create(l.Name+"-second", l.Name+"-second")
	l.fork("ci-1", 4)
	promise := func() *lake {
		return l.promise(ciRule("max_age: 3d")+"gc: {default_retention: 1d, restore_window: 5d}\n", "ci", "gone_within: 10d, from: deleted")
	}
	promise().after(0, obligation.Met, "")
	l.skip(4)
	l.restore(lakefs.Restore{Branch: "ci-1", As: "rescue"})
	promise().after(0, obligation.AtRisk, "restored")
	deleteRepository(t, oldest)
	l.WantProof(obligation.AtRisk, "restored")
	l.after(7, obligation.Breached, "")
}

func TestTheOldestRepositorysFilesCountOnAServerWithNoID(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		l.withholdID()
		l.write("main", "landing/old", 80)
		younger := l.create(l.Name+"-second", l.Name+"-second")
		check(t, younger.Err)
		l.promiseAll(landingRule+usualGC, "landing", halfAYear).after(0, obligation.Met, "")
		deleteRepository(t, l.Repository)
		l.WantProof(obligation.AtRisk, "keeptil store retire")
		l.after(101, obligation.Breached, "no longer on the server")
		must(l.RetirePlace(t.Context(), l.Policy.Stores[0], l.Namespace, "the disk was destroyed"))
		l.after(0, obligation.Met, "")
	})
}

func TestARepositoryThatLeavesThePolicyCountsUntilItIsRetired(t *testing.T) {
	l := newLake(t, standIn)
	other, _ := l.second()
	l.promiseAll(landingRule+usualGC, "landing", halfAYear).after(0, obligation.Met, "")
	l.promise(landingRule+usualGC, "landing", halfAYear).after(101, obligation.Breached, "has left the policy")
	must(l.RetirePlace(t.Context(), l.Policy.Stores[0], other.Namespace, "another team has it now"))
	l.after(0, obligation.Met, "")
}

func TestAnotherStoresRepositoryHasNotLeftThePolicy(t *testing.T) {
	l := newLake(t, standIn)
	other, _ := l.second()
	peer := fmt.Sprintf("  peer: {kind: lakefs, endpoint: %q, access_key_id: %s, secret_access_key: %s, repositories: [%s], storage: {%s}}\n",
		l.front, testserver.AccessKeyID, testserver.Password, other.Name, l.storageKeys)
	l.Load(l.policy(landingRule+usualGC) + peer + hourly + storetest.Promise("landing", halfAYear))
	l.after(101, obligation.Met, "")
}

func TestANamespaceThatCannotBeListedIsUnknownAndNotForgotten(t *testing.T) {
	for name, hide := range map[string]func(l *lake) (undo func()){
		"another local_root": func(l *lake) func() {
			right, wrong := l.storageKeys, l.t.TempDir()
			check(l.t, os.Mkdir(filepath.Join(wrong, "something"), 0o700))
			l.storageKeys = "local_root: " + wrong
			return func() { l.storageKeys = right }
		},
		"no local_root": func(l *lake) func() {
			right := l.storageKeys
			l.storageKeys = ""
			return func() { l.storageKeys = right }
		},
		"a disk that is not mounted": func(l *lake) func() {
			root, aside := filepath.Clean(l.place.Key), filepath.Join(l.t.TempDir(), "disk")
			check(l.t, os.Rename(root, aside))
			check(l.t, os.Mkdir(root, 0o700))
			return func() {
				check(l.t, os.RemoveAll(root))
				check(l.t, os.Rename(aside, root))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLake(t, standIn)
			other, _ := l.second()
			l.promiseAll(landingRule+usualGC, "landing", halfAYear).after(0, obligation.Met, "")
			deleteRepository(t, other)
			undo := hide(l)
			got := l.promiseAll(landingRule+usualGC, "landing", halfAYear).WantProof(obligation.Unknown, "")
			if !strings.Contains(got.Reason, other.Namespace) {
				t.Errorf("the reason is %q", got.Reason)
			}
			l.MakePlan()
			undo()
			l.promiseAll(landingRule+usualGC, "landing", halfAYear).WantProof(obligation.AtRisk, other.Name)
		})
	}
}
