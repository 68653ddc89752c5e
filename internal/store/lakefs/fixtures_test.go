package lakefs_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/lakefs"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

const backDatedChild = "its commit is 2 days old, inside the retention; lakeFS looks only at the date of the child, which is back-dated to 50"

// keptBeyondExpected are the files that lakeFS's own rules would collect and ours keep, and why.
var keptBeyondExpected = map[string]map[string]string{
	"basic-local": {}, "forkbug-local": {}, "norules-local": {},
	"edge-local": {"data/fsg699hksdubjo2oh6cg/dcn9sthksdubjo2ohbg0,yHHVOI01kPSw5eUoQQO94rsG6APEi2oegMYv1giTlJc": backDatedChild},
	"edge-s3":    {"data/fsg699hksdubjojiorg0/dcn9su9ksdubjojioseg,DqSG-9JVm2MEIPEkLsrzV-um89hlSnZrIGwTTvwdibQ": backDatedChild},
}

// fixture is a repository that was recorded from a real server.
type fixture struct {
	dir          string
	Now          int64    `json:"now"`
	Namespace    string   `json:"storage_namespace"`
	KeepingTags  []string `json:"collectable_keeping_tags"`
	IgnoringTags []string `json:"collectable_ignoring_tags"`
	// reads counts the GETs of each key on S3.
	lock  sync.Mutex
	reads map[string]int
}

func (f *fixture) read(name string) []byte { return must(os.ReadFile(filepath.Join(f.dir, name))) }
func (f *fixture) now() time.Time          { return time.Unix(f.Now, 0).UTC() }

// written is within the default grace, and past the time in which an upload can be linked.
func (f *fixture) written() time.Time { return f.now().Add(-24 * time.Hour) }

func decode[T any](text []byte) T {
	value := new(T)
	return *must(value, json.Unmarshal(text, value))
}

func TestFixtures(t *testing.T) {
	t.Parallel()
	for name, extra := range keptBeyondExpected {
		t.Run(name, func(t *testing.T) {
			f := &fixture{dir: testserver.Fixture(t, "fixtures/lakefs/"+name), reads: map[string]int{}}
			check(t, json.Unmarshal(f.read("expected.json"), f))
			storage, list := f.restoreStorage(t)
			all, endpoint := list(), f.serve(t)
			bench := storetest.NewBench(t, lakefs.Kind)
			bench.Clock = f.now
			for key, why := range extra {
				t.Logf("%s stays: %s", key, why)
				if !slices.Contains(f.KeepingTags, key) {
					t.Errorf("%s is not extra", key)
				}
			}
			for _, step := range []struct {
				gc   string
				gone []string
			}{{"{}", nil}, {"{grace: 0d}", f.KeepingTags}, {"{grace: 0d, tags: ignore}", f.IgnoringTags}} {
				bench.Load(policyText(endpoint, `"*"`, storage, "gc: "+step.gc)).MustApply()
				want := slices.DeleteFunc(slices.Clone(all), func(key string) bool { return slices.Contains(step.gone, key) && extra[key] == "" })
				equal(t, "the whole namespace after gc: "+step.gc, list(), want)
			}
			if strings.HasPrefix(f.Namespace, "s3:") {
				f.takeReads()
				storetest.RequireOK(t, bench.MakePlan().Report())
				equal(t, "how often a plan reads each range file", slices.Compact(f.takeReads()), []int{1})
			}
		})
	}
}

func (f *fixture) takeReads() []int {
	f.lock.Lock()
	defer f.lock.Unlock()
	defer clear(f.reads)
	return slices.Sorted(maps.Values(f.reads))
}

// restoreStorage puts a copy of the namespace, dated a day before it was recorded, on disk or on SeaweedFS.
func (f *fixture) restoreStorage(t *testing.T) (storageKeys string, list func() []string) {
	var options blob.Options
	root := t.TempDir()
	place, storageKeys := blob.Place{Key: filepath.Join(root, strings.TrimPrefix(f.Namespace, "local://"))}, fmt.Sprintf("local_root: %q", root)
	if strings.HasPrefix(f.Namespace, "s3:") {
		server := testserver.S3(t)
		place, options, storageKeys = must(blob.Locate(f.Namespace, "")), s3Options(server), s3Keys(f.backDate(t, server.Endpoint()))
		_, _ = server.Client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &place.Bucket}) // a repeated test finds it there
	}
	place = place.AsFolder()
	bucket := must(blob.Open(t.Context(), place, options))
	for _, file := range decode[[]struct{ Key string }](f.read("storage_listing.json")) {
		check(t, bucket.Delete(t.Context(), []string{place.Key + file.Key}))
		check(t, bucket.Create(t.Context(), place.Key+file.Key, bytes.NewReader(f.read("namespace/"+file.Key))))
		if place.IsLocal() {
			check(t, os.Chtimes(place.Key+file.Key, f.written(), f.written()))
		}
	}
	return storageKeys, func() (keys []string) {
		for object, err := range bucket.List(t.Context(), place.Key) {
			check(t, err)
			keys = append(keys, strings.TrimPrefix(object.Key, place.Key))
		}
		return keys
	}
}

var lastModified = regexp.MustCompile(`<LastModified>[^<]*`)

// backDate returns a way to an S3 server on which every file has the fixture's time.
func (f *fixture) backDate(t *testing.T, endpoint string) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(endpoint)))
	proxy.ModifyResponse = func(reply *http.Response) error {
		reply.Header.Set("Last-Modified", f.written().Format(http.TimeFormat))
		if reply.Request.URL.Query().Has("list-type") {
			listing := lastModified.ReplaceAll(must(io.ReadAll(reply.Body)), []byte("<LastModified>"+f.written().Format(time.RFC3339)))
			reply.Body = io.NopCloser(bytes.NewReader(listing))
			reply.Header.Del("Content-Length")
		} else if reply.Request.Method == http.MethodGet && strings.Contains(reply.Request.URL.Path, "/_lakefs/") {
			f.lock.Lock()
			defer f.lock.Unlock()
			f.reads[reply.Request.URL.Path]++
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL
}

// serve answers with what the real server said of the repository.
func (f *fixture) serve(t *testing.T) string {
	page := func(results []byte) string {
		return fmt.Sprintf(`{"pagination": {"has_more": false}, "results": %s}`, results)
	}
	at := "/api/v1/repositories/" + decode[struct{ ID string }](f.read("api/repository.json")).ID
	replies := map[string]string{
		"/api/v1/repositories": page(fmt.Appendf(nil, "[%s]", f.read("api/repository.json"))),
		at + "/branches":       page(f.read("api/branches.json")),
		at + "/tags":           page(f.read("api/tags.json")),
		at + "/metadata":       "{}",
		at + "/dump":           fmt.Sprintf(`{"id": "task", "done": true, "refs": %s}`, f.read("api/refs_dump.json")),
	}
	rules := decode[map[string]json.RawMessage](f.read("api/gc_rules.json"))
	if string(rules["status"]) == "200" {
		replies[at+"/settings/gc_rules"] = string(rules["body"])
	}
	for line := range bytes.Lines(f.read("api/objects_by_branch.jsonl")) {
		listing := decode[map[string]json.RawMessage](line)
		replies[at+"/refs/"+decode[string](listing["ref"])+"/objects/ls"] = page(listing["results"])
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", f.now().Format(http.TimeFormat))
		if reply, recorded := replies[r.URL.Path]; recorded {
			fmt.Fprint(w, reply)
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}
