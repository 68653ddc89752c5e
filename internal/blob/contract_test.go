package blob_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// site is an empty folder in some storage.
type site struct {
	blob.Bucket
	t     *testing.T
	place blob.Place
	// server is its host:port, and at opens the same folder at another.
	server string
	at     func(address string) site
}

func openSite(t *testing.T, place blob.Place, options blob.Options) site {
	t.Helper()
	bucket, err := blob.Open(t.Context(), place, options)
	must(t, err)
	t.Cleanup(func() { _ = bucket.Close() })
	return site{Bucket: bucket, t: t, place: place}
}

// cloudSite opens a folder on a server. pointAt says how a client is sent to an address.
func cloudSite(t *testing.T, place blob.Place, server string, pointAt func(address string) blob.Options) site {
	s := openSite(t, place, pointAt(server))
	s.server = server
	s.at = func(address string) site { return cloudSite(t, place, address, pointAt) }
	return s
}

func s3Site(t *testing.T, server testserver.Bucket) site {
	return cloudSite(t, server.Place("lake/"), server.Address, func(address string) blob.Options {
		return testserver.Bucket{Address: address}.Options()
	})
}

func gcsSite(t *testing.T, server testserver.GCSBucket) site {
	return cloudSite(t, server.Place("lake/"), server.Address, func(address string) blob.Options {
		testserver.UseGCSAt(t, address)
		return blob.Options{}
	})
}

func azureSite(t *testing.T, server testserver.Container) site {
	return cloudSite(t, server.Place("lake/"), server.Address, func(address string) blob.Options {
		testserver.UseAzureAt(t, address)
		return blob.Options{}
	})
}

// behind returns the same folder behind a proxy. The handler answers a request itself, or passes it to the server.
func (s site) behind(handle func(w http.ResponseWriter, r *http.Request, server http.Handler)) site {
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.server})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, server) }))
	s.t.Cleanup(proxy.Close)
	return s.at(proxy.Listener.Addr().String())
}

func onEveryCloud(t *testing.T, test func(*testing.T, site)) {
	t.Run("minio", func(t *testing.T) { test(t, s3Site(t, testserver.MinIO(t, testserver.Plain))) })
	t.Run("seaweedfs", func(t *testing.T) { test(t, s3Site(t, testserver.S3(t))) })
	t.Run("gcs", func(t *testing.T) { test(t, gcsSite(t, testserver.GCS(t, testserver.Plain))) })
	t.Run("azure", func(t *testing.T) { test(t, azureSite(t, testserver.Azurite(t))) })
}

func onEveryStorage(t *testing.T, test func(*testing.T, site)) {
	t.Run("directory", func(t *testing.T) { test(t, openSite(t, blob.Place{Key: t.TempDir()}.AsFolder(), blob.Options{})) })
	onEveryCloud(t, test)
}

// onVersionedStorage leaves out Azurite, which has snapshots but no versions.
func onVersionedStorage(t *testing.T, test func(*testing.T, site)) {
	t.Run("minio", func(t *testing.T) { test(t, s3Site(t, testserver.MinIO(t, testserver.Versioned))) })
	t.Run("gcs", func(t *testing.T) { test(t, gcsSite(t, testserver.GCS(t, testserver.Versioned))) })
}

func (s site) key(name string) string { return s.place.Key + name }

// put writes a file, in place of any that is there.
func (s site) put(name, content string) {
	s.t.Helper()
	if _, err := s.Stat(s.t.Context(), s.key(name)); err == nil {
		must(s.t, s.Delete(s.t.Context(), []string{s.key(name)}))
	}
	must(s.t, s.Create(s.t.Context(), s.key(name), strings.NewReader(content)))
}

func (s site) files() []blob.Object { return all(s.t, s.List(s.t.Context(), s.place.Key)) }

func (s site) names() (names []string) {
	for _, file := range s.files() {
		names = append(names, strings.TrimPrefix(file.Key, s.place.Key))
	}
	return names
}

func (s site) level() (names []string) {
	must(s.t, blob.Level(s.t.Context(), s.Bucket, s.place.Key, func(object blob.Object) error {
		names = append(names, strings.TrimPrefix(object.Key, s.place.Key))
		return nil
	}))
	slices.Sort(names)
	return names
}

func (s site) history(name string) blob.History {
	s.t.Helper()
	histories, err := s.VersionsOf(s.t.Context(), []string{s.key(name)})
	must(s.t, err)
	return histories[s.key(name)]
}

func all[T any](t *testing.T, listing iter.Seq2[T, error]) (list []T) {
	t.Helper()
	for entry, err := range listing {
		must(t, err)
		list = append(list, entry)
	}
	return list
}

func text(file io.ReadCloser, err error) string {
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil {
		return err.Error()
	}
	return string(content)
}

func wantOutcomes(t *testing.T, got []error, want ...error) {
	t.Helper()
	if !slices.EqualFunc(got, want, errors.Is) {
		t.Errorf("the outcomes are %v, want %v", got, want)
	}
}

func TestKeysStayAsTheyAre(t *testing.T) {
	names := []string{
		"a b/ü'.parquet", `b "quoted"`, "city=New%20York/x", "city=Z%C3%BCrich/x", "k=a%2Fb/x", "plain", "plain%", "tab\there", "x+y&z=<1>?#", "日本語",
	}
	onEveryStorage(t, func(t *testing.T, s site) {
		ctx := t.Context()
		var keys []string
		for _, name := range names {
			keys = append(keys, s.key(name))
			must(t, s.Create(ctx, s.key(name), strings.NewReader(name)))
			content := text(s.Read(ctx, s.key(name)))
			if content != name {
				t.Errorf("%q reads as %q", name, content)
			}
			size := s.history(name).Bytes()
			if size != int64(len(name)) {
				t.Errorf("the versions of %q have %d bytes", name, size)
			}
		}
		if err := s.Create(ctx, keys[0], strings.NewReader("other")); !errors.Is(err, fs.ErrExist) {
			t.Errorf("a second Create gave %v", err)
		}
		listed := s.names()
		if !slices.Equal(listed, names) {
			t.Errorf("listed %q", listed)
		}
		want := []string{"a b/", names[1], "city=New%20York/", "city=Z%C3%BCrich/", "k=a%2Fb/"}
		top := s.level()
		if !slices.Equal(top, append(want, names[5:]...)) {
			t.Errorf("directly under it are %q", top)
		}
		found, err := blob.StatAll(ctx, s, append(keys, s.key("never there")))
		if len(found) != len(keys) || found[keys[0]].Size != int64(len(names[0])) || found[keys[0]].Modified.IsZero() {
			t.Errorf("found %v, %v", found, err)
		}
		must(t, s.Delete(ctx, []string{keys[2], keys[8], s.key("never there")}))
		left := s.files()
		wantOutcomes(t, s.DeleteUnchanged(ctx, left), make([]error, len(names)-2)...)
		remaining := s.names()
		if len(remaining) > 0 {
			t.Errorf("left are %q", remaining)
		}
	})
}

func TestALargeFileIsWrittenWhole(t *testing.T) {
	content := strings.Repeat("0123456789abcdef", 17<<16)
	onEveryStorage(t, func(t *testing.T, s site) {
		broken := io.MultiReader(strings.NewReader(content), iotest.ErrReader(errors.New("broken")))
		if err := s.Create(t.Context(), s.key("a"), broken); err == nil || len(s.names()) > 0 {
			t.Errorf("a broken write gave %v, and left %q", err, s.names())
		}
		s.put("a", content)
		read := text(s.Read(t.Context(), s.key("a")))
		if read != content {
			t.Errorf("read %d bytes: %.80s", len(read), read)
		}
	})
}

// everyCall makes each kind of call about one file, and returns the errors.
func (s site) everyCall(file blob.Object) map[string]error {
	ctx, keys := s.t.Context(), []string{file.Key}
	errs := map[string]error{
		"Create":          s.Create(ctx, file.Key+"2", strings.NewReader("x")),
		"Delete":          s.Delete(ctx, keys),
		"DeleteUnchanged": s.DeleteUnchanged(ctx, []blob.Object{file})[0],
		"DeleteVersions":  s.DeleteVersions(ctx, []blob.Version{{Object: file, ID: "1"}})[0],
		"Level":           blob.Level(ctx, s.Bucket, s.place.Key, func(blob.Object) error { return nil }),
		"List":            firstError(s.List(ctx, s.place.Key)),
		"ListVersions":    firstError(s.ListVersions(ctx, s.place.Key)),
	}
	_, errs["Stat"] = s.Stat(ctx, file.Key)
	_, errs["Current"] = s.Current(ctx, keys)
	_, errs["Read"] = s.Read(ctx, file.Key)
	_, errs["VersionsOf"] = s.VersionsOf(ctx, keys)
	_, errs["Versioning"] = s.Versioning(ctx)
	_, errs["Locking"] = s.Locking(ctx)
	_, errs["Lifecycle"] = s.Lifecycle(ctx)
	return errs
}

func firstError[T any](listing iter.Seq2[T, error]) error {
	for _, err := range listing {
		if err != nil {
			return err
		}
	}
	return nil
}

func wantFailures(t *testing.T, errs map[string]error) {
	t.Helper()
	for call, err := range errs {
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s gave %v", call, err)
		}
	}
}

// A 404 to everything is what a wrong endpoint answers.
func TestARefusalIsNeitherGoneNorOff(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, s site) {
		s.put("a", "x")
		for _, status := range []int{http.StatusForbidden, http.StatusNotFound} {
			refused := s.behind(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) })
			wantFailures(t, refused.everyCall(s.files()[0]))
		}
	})
}

func TestARefusedDeleteIsReported(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, s site) {
		s.put("a", "x")
		readOnly := s.behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodGet || r.Method == http.MethodHead {
				server.ServeHTTP(w, r)
			} else {
				w.WriteHeader(http.StatusForbidden)
			}
		})
		errs := readOnly.everyCall(s.files()[0])
		wantFailures(t, map[string]error{"Delete": errs["Delete"], "DeleteUnchanged": errs["DeleteUnchanged"]})
		must(t, errs["Stat"])
	})
}

func TestTheFilesOfAMissingBucketAreNotGone(t *testing.T) {
	file := blob.Object{Key: "lake/a", Tag: "1"}
	t.Run("minio", func(t *testing.T) {
		server := testserver.MinIO(t, testserver.Plain)
		server.Name = "missing"
		errs := s3Site(t, server).everyCall(file)
		delete(errs, "Locking") // MinIO answers that there is no such configuration
		wantFailures(t, errs)
	})
	t.Run("gcs", func(t *testing.T) {
		server := testserver.GCS(t, testserver.Plain)
		server.Name = "missing"
		wantFailures(t, gcsSite(t, server).everyCall(file))
	})
	t.Run("azure", func(t *testing.T) {
		server := testserver.Azurite(t)
		server.Name = "missing"
		wantFailures(t, azureSite(t, server).everyCall(file))
	})
}

func TestADeleteTakesOnlyWhatWasListed(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, s site) {
		for _, name := range []string{"a", "b", "c", "d/e"} {
			s.put(name, "old")
		}
		listed := s.files()
		s.put("b", "newer")
		must(t, s.Delete(t.Context(), []string{s.key("c")}))
		wantOutcomes(t, s.DeleteUnchanged(t.Context(), listed), nil, blob.ErrChanged, fs.ErrNotExist, nil)
		wantOutcomes(t, s.DeleteUnchanged(t.Context(), []blob.Object{{Key: s.key("b")}}), blob.ErrChanged)
		remaining := s.names()
		if !slices.Equal(remaining, []string{"b"}) {
			t.Errorf("left are %q", remaining)
		}
		single, err := s.Stat(t.Context(), s.key("b"))
		must(t, err)
		wantOutcomes(t, s.DeleteUnchanged(t.Context(), []blob.Object{single}), nil)
	})
}

func TestReadRange(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, s site) {
		s.put("a", "0123456789")
		for want, at := range map[string][2]int64{"0": {0, 1}, "345": {3, 3}, "89": {8, 100}} {
			content := text(s.ReadRange(t.Context(), s.key("a"), at[0], at[1]))
			if content != want {
				t.Errorf("%v gives %q, want %q", at, content, want)
			}
		}
		if _, err := s.ReadRange(t.Context(), s.key("missing"), 0, 1); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a missing file gave %v", err)
		}
	})
}

func TestWithoutVersioningAFileHasOneVersion(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, s site) {
		s.put("a", "old")
		s.put("a", "newer")
		s.put("ab", "x")
		history := s.history("a")
		if _, exists := history.Current(); !exists || len(history.Versions) != 1 || history.Bytes() != 5 {
			t.Fatalf("got %+v", history)
		}
		wantOutcomes(t, s.DeleteVersions(t.Context(), history.Versions), blob.ErrChanged)
		must(t, s.Delete(t.Context(), []string{s.key("a")}))
		left := all(t, s.ListVersions(t.Context(), s.place.Key))
		if len(left) != 1 || s.history("a").HasContent() {
			t.Errorf("left are %+v", left)
		}
	})
}

func TestVersionsStayUntilTheyAreDeleted(t *testing.T) {
	onVersionedStorage(t, func(t *testing.T, s site) {
		const name = "city=New%20York/a b+c"
		for i := range 12 { // more than a short page
			s.put(name, fmt.Sprint(i%10))
		}
		s.put(name+"2", "neighbour")
		if got, err := s.Versioning(t.Context()); got != blob.VersioningOn || err != nil {
			t.Errorf("versioning is %q, %v", got, err)
		}
		must(t, s.Delete(t.Context(), []string{s.key(name)}))
		history := s.history(name)
		if _, exists := history.Current(); exists || history.Bytes() != 12 {
			t.Fatalf("after the delete: %+v", history)
		}
		for _, version := range history.Versions {
			if !version.IsCurrent && version.NoncurrentSince.Before(version.Modified) {
				t.Errorf("the times of %+v", version)
			}
		}
		must(t, blob.Failure(s.DeleteVersions(t.Context(), history.Versions)))
		left := all(t, s.ListVersions(t.Context(), s.place.Key))
		if len(left) != 1 || left[0].Key != s.key(name+"2") {
			t.Errorf("left are %+v", left)
		}
		wantOutcomes(t, s.DeleteVersions(t.Context(), history.Versions[:1]), fs.ErrNotExist)
	})
}
