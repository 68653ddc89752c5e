package blob_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// site is an empty folder in some storage.
type site struct {
	blob.Bucket
	t       *testing.T
	place   blob.Place
	options blob.Options
}

func openSite(t *testing.T, place blob.Place, options blob.Options) site {
	t.Helper()
	bucket, err := blob.Open(t.Context(), place, options)
	must(t, err)
	t.Cleanup(func() { _ = bucket.Close() })
	return site{Bucket: bucket, t: t, place: place, options: options}
}

func onMinIO(t *testing.T, protection testserver.Protection) site {
	server := testserver.MinIO(t, protection)
	return openSite(t, server.Place("lake/"), server.Options())
}

func onEveryStorage(t *testing.T, test func(*testing.T, site)) {
	t.Run("directory", func(t *testing.T) { test(t, openSite(t, blob.Place{Key: t.TempDir()}.AsFolder(), blob.Options{})) })
	t.Run("minio", func(t *testing.T) { test(t, onMinIO(t, testserver.Plain)) })
	t.Run("seaweedfs", func(t *testing.T) {
		server := testserver.S3(t)
		test(t, openSite(t, server.Place("lake/"), server.Options()))
	})
}

func onVersionedStorage(t *testing.T, test func(*testing.T, site)) {
	t.Run("minio", func(t *testing.T) { test(t, onMinIO(t, testserver.Versioned)) })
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
		if got := s.names(); !slices.Equal(got, []string{"b"}) {
			t.Errorf("left are %q", got)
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
			if got := text(s.ReadRange(t.Context(), s.key("a"), at[0], at[1])); got != want {
				t.Errorf("%v gives %q, want %q", at, got, want)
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
		if left := all(t, s.ListVersions(t.Context(), s.place.Key)); len(left) != 1 || s.history("a").HasContent() {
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
