package lakefs_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

const tenDays = "gc: {default_retention: 10d}\n"

// replaced writes one path twice, long ago. It returns the first version's file and commit, and the second's file.
func (l *lake) replaced() (old, commit, current string) {
	old, commit = l.write("main", "table", 50)
	current, _ = l.write("main", "table", 40)
	return old, commit, current
}

func TestWhereRetentionComesFrom(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		var keys []string
		for _, days := range []int{90, 60, 30, 15, 5} {
			key, _ := l.write("main", "table", days)
			keys = append(keys, key)
		}
		l.orphan(2)
		note(t, l.use("gc: {}").MustApply(), "no_rules")
		l.requireFiles(keys...)

		l.Retain(-1)
		l.mustFail("negative")
		l.Retain(1, api.GCRule{Branch: "main", Days: 45})
		l.MustApply()
		l.requireFiles(keys[1:]...)

		equal(t, "the note on replacing them", note(t, l.use("gc: {default_retention: 1d, branches: {main: 20d}}").MustApply(), "rules").Level, retention.Warning)
		l.requireFiles(keys[2:]...)
		l.use(`gc: {default_retention: 1d, branches: {"m*": 2d, "*n": 10d}}`).MustApply()
		l.requireFiles(keys[3:]...)
	})
}

func TestSavedPlanIsRefusedWhenTheRepositorysRulesChange(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		old, _, current := l.replaced()
		l.Retain(10)
		plan := l.use("gc: {}").SavedPlan()
		l.Retain(100)
		report, err := l.Apply(t.Context(), engine.ApplyRequest{Stores: l.Policy.Stores, Saved: plan})
		if err == nil && !report.Any(engine.Failed) {
			t.Error("the plan was applied")
		}
		l.requireFiles(old, current)
	})
}

func TestWhatKeepsAFile(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		tagged, commit := l.write("main", "table", 90)
		l.Tag("v1", commit)
		restaged, _ := l.write("main", "table", 80)
		_, _ = l.write("main", "table", 70)
		// lakeFS's own GC can lose this fork point, which was main's head until yesterday.
		forkPoint, _ := l.write("main", "table", 60)
		l.Branch("side", "main")
		onSide, _ := l.write("side", "table", 50)
		head := l.Put("main", "table", "same", l.ago(1))
		l.CommitAt("main", l.ago(1))
		sameContent := l.Put("main", "table", "same", l.ago(1))
		l.Call(http.MethodPost, "/branches", nil, api.NewBranch{Name: "hidden", Source: "main", Hidden: true}, nil)
		onHidden := l.Put("hidden", "new", "new", l.ago(9))
		l.stage("hidden", "revived", restaged, 80)
		l.Put("side", "dropped", "dropped", l.ago(9))
		l.Remove("side", "dropped")
		kept := []string{restaged, forkPoint, onSide, head, sameContent, onHidden, l.orphan(0)}
		l.use(tenDays).MustApply()
		l.requireFiles(append(kept, tagged)...)
		equal(t, "whether the branch reads 410", must(l.Collected(t.Context(), "main", "table")), false)
		l.use("gc: {default_retention: 10d, tags: ignore}").MustApply()
		l.requireFiles(kept...)
		equal(t, "whether the tag reads 410", must(l.Collected(t.Context(), "v1", "table")), true)
	})
}

func TestWhatIsNeverTouched(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		nested := l.create(l.Name+"-nested", l.Name+"/data/nested")
		spared := []string{
			"data/nested/" + nested.Put("main", "a", "a", l.ago(99)),
			"README", "imports/a", "_lakefs/stray", "data/import.csv", "data/unknown/_lakefs/dummy", "data/unknown/data/a/b", "../" + l.Name + "-sibling/data/a/b",
		}
		for _, key := range spared[1:] {
			check(t, l.Write(key, "not ours", l.ago(99)))
		}
		gone := l.orphan(99)
		equal(t, "the plan", l.use(tenDays).decisions(), map[string]string{
			gone: "due", "data/import.csv": "lakeFS did not name this file, so it may be an import's or someone else's",
		})
		note(t, l.MustApply(), "nested")
		for _, key := range append(spared, gone) {
			_, err := os.Stat(l.file(key))
			equal(t, "whether "+key+" is there", err == nil, key != gone)
		}
	})
}

func TestStagedIsReadBeforeCommits(t *testing.T) {
	for _, call := range [][2]string{{http.MethodGet, "/objects/ls"}, {http.MethodPost, "/dump"}, {http.MethodGet, "/dump"}, {http.MethodGet, "/tags"}} {
		t.Run("a commit before "+call[0]+call[1], func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				l.Put("main", "a", "staged long ago", l.ago(9))
				l.before(1, call[0], call[1], func() {
					l.CommitAt("main", l.now())
					l.Remove("main", "a")
					l.CommitAt("main", l.now())
				})
				equal(t, "the plan", l.use(tenDays).decisions(), nil)
			})
		})
	}
}

func TestRevivedFileIsSpared(t *testing.T) {
	for name, c := range map[string]struct {
		at     storetest.Call
		revive func(l *lake, key, commit string)
	}{
		"staged since the plan":    {storetest.Check, func(l *lake, key, _ string) { l.stage("main", "again", key, 50) }},
		"rewritten since the plan": {storetest.Check, func(l *lake, key, _ string) { check(l.t, l.Write(key, "other", l.ago(5))) }},
		"tagged since the mark":    {storetest.Act, func(l *lake, _, commit string) { l.Tag("back", commit) }},
		"branched since the mark":  {storetest.Act, func(l *lake, _, commit string) { l.Branch("back", commit) }},
		"committed since that mark": {storetest.Act, func(l *lake, key, _ string) {
			l.stage("main", "again", key, 50)
			l.CommitAt("main", l.now())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(t *testing.T, l *lake) {
				old, commit, current := l.replaced()
				l.orphan(9)
				l.at("gc", c.at, func() { c.revive(l, old, commit) })
				equal(t, "the files skipped", l.use(tenDays).MustApply().Rules[0].Skipped.Items, 1)
				l.requireFiles(old, current)
			})
		})
	}
}

func TestLostRaceIsReported(t *testing.T) {
	onEach(t, func(_ *testing.T, l *lake) {
		old, commit, _ := l.replaced()
		l.at("gc", storetest.Act, func() { l.before(2, http.MethodGet, "/tags", func() { l.Tag("too-late", commit) }) })
		l.use(tenDays).mustFail("while they were being deleted, such as " + old)
	})
}

func TestForecastComesTrue(t *testing.T) {
	onEach(t, func(t *testing.T, l *lake) {
		put := func(branch, path string, size, days int) {
			l.Put(branch, path, strings.Repeat("x", size), l.ago(days))
		}
		put("main", "table", 1, 99)
		l.CommitAt("main", l.ago(99))
		put("main", "table", 20, 98)
		l.Tag("v1", l.CommitAt("main", l.ago(98)))
		put("main", "table", 300, 97)
		put("main", "landing/a", 4000, 97)
		base := l.CommitAt("main", l.ago(97))
		put("main", "table", 7, 50)
		l.CommitAt("main", l.ago(50))
		for name, size := range map[string]int{"ci-1": 50_000, "dev": 600_000} {
			l.Branch(name, base)
			l.Remove(name, "table", "landing/a")
			put(name, "own", size, 96)
			l.CommitAt(name, l.ago(96))
		}
		report := l.use(landing + ci + "gc: {default_retention: 10d, branches: {main: 60d}}").MustApply()
		bytes := func(f lakefs.Freed) []int64 { return []int64{f.Now.Bytes, f.In30Days.Bytes, f.In90Days.Bytes} }
		forecast, pins := decode[lakefs.Forecast](note(t, report, "forecast").Data), decode[lakefs.Pins](note(t, report, "pins").Data)
		equal(t, "all that is freed", bytes(forecast.Freed), []int64{1, 50_301, 54_301})
		equal(t, "the objects' part", bytes(forecast.AfterObjects), []int64{0, 0, 4000})
		equal(t, "the branches' part", bytes(forecast.AfterBranches), []int64{0, 50_000, 50_000})
		equal(t, "the pins", pins.Most, []lakefs.Pin{
			{Branches: []string{"dev"}, Pinned: retention.Tally{Items: 1, Bytes: 600_000}}, {Tags: []string{"v1"}, Pinned: retention.Tally{Items: 1, Bytes: 20}},
		})
		freed := []int64{report.Rules[2].Done.Bytes}
		for i, days := range []float64{30, 60} {
			l.skip(days)
			freed = append(freed, freed[i]+l.MustApply().Rules[2].Done.Bytes)
		}
		equal(t, "what was freed by each date", freed, bytes(forecast.Freed))
	})
}

func TestVersionedBucketGetsAWarningAndProvesNothing(t *testing.T) {
	t.Parallel()
	l := newLake(t, realS3)
	must(l.s3.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &l.s3.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	}))
	equal(t, "the note's level", note(t, l.use(tenDays).MakePlan().Report(), "versioned").Level, retention.Warning)

	l.write("main", "landing/a", 10)
	proof := l.promise(landingRule+usualGC, "landing", "gone_within: 180d").after(0, obligation.Breached, "storage.versions.older_than")
	equal(t, "the pin", proof.Findings[0].Observation.Pinned[0].Pin, "versioned bucket "+l.s3.Name)
}

func TestAPlanListsBranchesOnlyForAFileThatNoCommitKeeps(t *testing.T) {
	l := newLake(t, standIn)
	l.write("main", "a", 5)
	var listings atomic.Int64
	l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		if strings.HasSuffix(r.URL.Path, "/objects/ls") {
			listings.Add(1)
		}
		next(w)
	})))
	equal(t, "the plan", l.use(tenDays).decisions(), nil)
	equal(t, "the listings", listings.Load(), 0)
	l.Put("main", "staged", "old", l.ago(5))
	equal(t, "the plan", l.decisions(), nil)
	equal(t, "the listings", listings.Load(), 1)

	// It is committed just before the listing, and then only history that no branch leads to has it.
	l.Branch("side", "main")
	l.Put("side", "moving", "old", l.ago(5))
	l.before(1, http.MethodGet, "/side/objects/ls", func() {
		l.CommitAt("side", l.now())
		l.Drop("side")
	})
	equal(t, "the plan", l.decisions(), nil)
}

func TestABucketThatRefusesToTellOfVersionsProvesNothing(t *testing.T) {
	t.Parallel()
	l := newLake(t, realS3)
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(l.s3.Endpoint())))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("versioning") {
			w.WriteHeader(http.StatusForbidden)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	l.storageKeys = s3Keys(front.URL)
	proof := l.promise(landingRule+usualGC, "landing", "gone_within: 180d").after(0, obligation.Unknown, "")
	if !strings.Contains(proof.Reason, "cannot tell whether bucket") {
		t.Errorf("the reason is %q", proof.Reason)
	}
}
