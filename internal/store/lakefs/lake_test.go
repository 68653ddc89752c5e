package lakefs_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/seed"
	"github.com/keeptil/keeptil/internal/store/lakefs/standin"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

type backend string

const (
	standIn  backend = "stand-in"
	realDisk backend = "real on disk"
	realS3   backend = "real on SeaweedFS"
)

// onEach runs a test on the stand-in, and on the real server if it is on PATH.
func onEach(t *testing.T, test func(*testing.T, *lake)) {
	t.Parallel()
	for _, b := range []backend{standIn, realDisk} {
		t.Run(string(b), func(t *testing.T) {
			t.Parallel()
			test(t, newLake(t, b))
		})
	}
}

// hook sees each request of keeptil's. It passes the request on by calling next, or answers it itself.
type hook func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter))

// lake is a repository of one test's own. The test writes to the server directly, and keeptil goes through a front.
type lake struct {
	*seed.Repository
	*storetest.Bench
	t       *testing.T
	backend backend
	started time.Time

	direct, front string
	hook          atomic.Pointer[hook]
	// shift is added to the clock of keeptil, and to the one that it sees the server to have.
	shift atomic.Int64
	// page is the most that a listing gives keeptil, so that every test pages.
	page atomic.Int64

	// root is where namespaces start, as lakeFS and as the blob package spell it.
	root, storageKeys string
	place             blob.Place
	bucket            blob.Bucket
	s3                testserver.Bucket
}

func newLake(t *testing.T, b backend) *lake {
	t.Helper()
	l := &lake{t: t, backend: b, started: time.Now(), root: "local://"}
	l.page.Store(7)
	var options blob.Options
	switch b {
	case standIn:
		l.place.Key = t.TempDir()
		server := httptest.NewServer(standin.New(l.place.Key, testserver.AccessKeyID, testserver.Password, time.Now))
		t.Cleanup(server.Close)
		l.direct = server.URL
	case realDisk:
		server := testserver.LakeFS(t)
		l.direct, l.place.Key = server.Endpoint(), server.Root()
	case realS3:
		server, bucket := testserver.LakeFSOnS3(t)
		l.direct, l.root, l.place, l.s3 = server.Endpoint(), "s3://"+bucket.Name+"/", blob.Place{Scheme: "s3", Bucket: bucket.Name}, bucket
		options = s3Options(bucket)
	}
	l.storageKeys = fmt.Sprintf("local_root: %q", l.place.Key)
	if b == realS3 {
		l.storageKeys = s3Keys(l.s3.Endpoint())
	}
	l.place, l.bucket = l.place.AsFolder(), must(blob.Open(t.Context(), l.place, options))
	l.startFront()
	name := testserver.Name()
	l.Repository, l.Bench = l.create(name, name), l.newBench()
	return l
}

func s3Options(bucket testserver.Bucket) blob.Options {
	return blob.Options{S3Endpoint: must(config.ParseURL(bucket.Endpoint())), AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password}
}

func s3Keys(endpoint string) string {
	return fmt.Sprintf("s3_endpoint: %q, access_key_id: %s, secret_access_key: %s", endpoint, testserver.AccessKeyID, testserver.Password)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(func(a, b string) bool { return a < b }))
	if diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (l *lake) startFront() {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(l.direct)))
	proxy.ErrorLog, proxy.Transport = log.New(io.Discard, "", 0), &http.Transport{MaxIdleConnsPerHost: api.Parallel}
	proxy.ModifyResponse = func(reply *http.Response) error {
		reply.Header.Set("Date", l.now().UTC().Format(http.TimeFormat))
		return nil
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("amount") == "1000" && !strings.HasSuffix(r.URL.Path, "/commits") {
			query.Set("amount", fmt.Sprint(l.page.Load()))
			r.URL.RawQuery = query.Encode()
		}
		if l.backend != standIn && r.URL.Path == "/api/v1/repositories" { // other tests share the server, and break their repositories
			r.URL.RawQuery += "&prefix=" + l.Name
		}
		next := func(w http.ResponseWriter) { proxy.ServeHTTP(w, r) }
		h := l.hook.Load()
		if h != nil {
			(*h)(w, r, next)
		} else {
			next(w)
		}
	}))
	l.t.Cleanup(front.Close)
	l.front = front.URL
}

// create makes a repository whose namespace is a folder under the root.
func (l *lake) create(name, folder string) *seed.Repository {
	client := api.New(l.direct, testserver.AccessKeyID, testserver.Password)
	r := seed.Create(l.t.Context(), client, name, l.root+folder)
	check(l.t, r.Err)
	r.Write = seed.WriteIn(filepath.Join(l.place.Key, folder))
	if l.backend == realS3 {
		r.Write = func(key, content string, _ time.Time) error {
			return l.bucket.Create(l.t.Context(), folder+"/"+key, strings.NewReader(content))
		}
	}
	l.t.Cleanup(func() {
		if r.Err != nil {
			l.t.Errorf("writing to %s: %v", name, r.Err)
		}
		_ = client.Call(context.Background(), http.MethodDelete, "/repositories/"+name, nil, nil, nil) // only to keep a shared server's list short
		client.Close()
	})
	return r
}

// newBench returns an engine with a state of its own.
func (l *lake) newBench(kinds ...config.Kind) *storetest.Bench {
	b := storetest.NewBench(l.t, append(kinds, lakefs.Kind)[0])
	b.Clock = l.now
	return b
}

func (l *lake) now() time.Time { return time.Now().Add(time.Duration(l.shift.Load())) }

func (l *lake) skip(days float64) { l.shift.Add(int64(days * float64(retention.Day))) }

// ago is six hours more than a number of days before the test began, and so never on a cutoff.
func (l *lake) ago(days int) time.Time { return l.started.AddDate(0, 0, -days).Add(-6 * time.Hour) }

func (l *lake) policy(rules string) string { return policyText(l.front, l.Name, l.storageKeys, rules) }

func policyText(endpoint, repositories, storageKeys, rules string) string {
	return storetest.Policy("lakefs", fmt.Sprintf("endpoint: %s\naccess_key_id: %s\nsecret_access_key: %s\nrepositories: [%s]\nstorage: {%s}\n%s",
		endpoint, testserver.AccessKeyID, testserver.Password, repositories, storageKeys, strings.TrimSpace(rules)))
}

// use loads a policy with the given rules, once all that the test wrote is known to have worked.
func (l *lake) use(rules string) *lake {
	l.t.Helper()
	check(l.t, l.Err)
	l.Load(l.policy(rules))
	return l
}

// write commits one object, and returns its file's key and the commit.
func (l *lake) write(branch, path string, days int) (key, commit string) {
	key = l.Put(branch, path, testserver.Name(), l.ago(days))
	return key, l.CommitAt(branch, l.ago(days))
}

// stage gives a path a file that lakeFS did not issue for it, by its full address.
func (l *lake) stage(branch, path, key string, days int) {
	l.Call(http.MethodPut, "/branches/"+branch+"/objects", url.Values{"path": {path}}, struct {
		api.Object
		Checksum string `json:"checksum"`
	}{api.Object{Address: "local://" + l.file(key), Mtime: l.ago(days).Unix()}, "staged"}, nil)
}

// orphan writes a file that nothing names.
func (l *lake) orphan(days int) string {
	key := "data/orphans/" + testserver.Name()
	check(l.t, l.Write(key, "orphan", l.ago(days)))
	return key
}

// files lists the keys under data/, from the storage itself.
func (l *lake) files() map[string]blob.Object {
	found, namespace := map[string]blob.Object{}, l.place.Key+l.Name+"/"
	for object, err := range l.bucket.List(l.t.Context(), namespace+"data/") {
		check(l.t, err)
		found[strings.TrimPrefix(object.Key, namespace)] = object
	}
	return found
}

func (l *lake) requireFiles(want ...string) {
	l.t.Helper()
	equal(l.t, "the files in storage", slices.Collect(maps.Keys(l.files())), want)
}

// entries maps each path of a ref to its object, whose address is cut down to its key.
func (l *lake) entries(ref string) map[string]api.Object {
	all := map[string]api.Object{}
	for o, err := range l.Objects(l.t.Context(), ref, "") {
		check(l.t, err)
		o.Address = o.Address[strings.LastIndex(o.Address, "/data/")+1:]
		all[o.Path] = o
	}
	return all
}

func (l *lake) paths(ref string) []string { return slices.Collect(maps.Keys(l.entries(ref))) }

func (l *lake) heads() map[string]string {
	heads := map[string]string{}
	for _, branch := range must(l.Branches(l.t.Context())) {
		heads[branch.Name] = branch.Commit
	}
	return heads
}

func (l *lake) requireBranches(want ...string) {
	l.t.Helper()
	equal(l.t, "the branches", slices.Collect(maps.Keys(l.heads())), want)
}

// cleanups returns keeptil's commits on a branch.
func (l *lake) cleanups(branch string) []api.Commit {
	return slices.DeleteFunc(must(l.Log(l.t.Context(), branch, api.MaxPage)), func(c api.Commit) bool { return c.Metadata["keeptil.run"] == "" })
}

// on sets the hook for the nth request, from now, with the given method and end of path. The test fails if it never comes.
func (l *lake) on(n int64, method, pathEnd string, h hook) {
	var seen atomic.Int64
	l.hook.Store(new(hook(func(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter)) {
		if r.Method == method && strings.HasSuffix(r.URL.Path, pathEnd) && seen.Add(1) == n {
			h(w, r, next)
		} else {
			next(w)
		}
	})))
	l.t.Cleanup(func() {
		if seen.Load() < n {
			l.t.Errorf("request %d of %s ...%s never came", n, method, pathEnd)
		}
	})
}

// before runs something just before such a request reaches the server.
func (l *lake) before(n int64, method, pathEnd string, act func()) {
	l.on(n, method, pathEnd, func(w http.ResponseWriter, _ *http.Request, next func(http.ResponseWriter)) {
		act()
		next(w)
	})
}

// answer is a hook that replies in the server's place.
func answer(status int, body string) hook {
	return func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// at runs something when a stage first gets to a call. It replaces the bench, so it comes before use.
func (l *lake) at(stage string, call storetest.Call, act func()) {
	fired := false
	l.Bench = l.newBench(storetest.Intercept(lakefs.Kind, func(step storetest.Step) error {
		if !fired && step.Stage == stage && step.Call == call {
			fired = true
			act()
		}
		return nil
	}))
	l.t.Cleanup(func() {
		if !fired {
			l.t.Errorf("stage %s never got to %s", stage, call)
		}
	})
}

// decisions maps each planned item, without its repository, to "due" or the reason that keeps it.
func (l *lake) decisions() map[string]string {
	l.t.Helper()
	plan, decided := l.MakePlan(), map[string]string{}
	storetest.RequireOK(l.t, plan.Report())
	for _, e := range l.Entries(plan) {
		id := strings.TrimPrefix(string(e.ID), l.Name)
		decided[id] = e.Reason
		if e.Status == retention.Due {
			decided[id] = "due"
		}
	}
	return decided
}

// mustFail applies, and the store must fail with an error that has the given words.
func (l *lake) mustFail(words string) *engine.Report {
	l.t.Helper()
	report := l.Try(engine.ApplyRequest{})
	store := report.Stores[0]
	if store.Status != engine.Failed || !strings.Contains(store.Error, words) {
		l.t.Errorf("the store is %s with %q, and should have failed with %q", store.Status, store.Error, words)
	}
	return report
}

func (l *lake) outcomes(stage string) []audit.Record {
	return slices.DeleteFunc(l.Records(), func(r audit.Record) bool { return r.Type != audit.Outcome || r.Stage != stage })
}

// file is where a key of the namespace is on disk.
func (l *lake) file(key string) string { return filepath.Join(l.place.Key, l.Name, key) }

func note(t testing.TB, report *engine.Report, topic string) retention.Note {
	t.Helper()
	i := slices.IndexFunc(report.Stores[0].Notes, func(n retention.Note) bool { return n.Topic == topic })
	if i < 0 {
		t.Fatalf("no note on %s among %+v", topic, report.Stores[0].Notes)
	}
	return report.Stores[0].Notes[i]
}
