package blob_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestDeletingVersionsNeverChangesWhatAReadGives(t *testing.T) {
	server := testserver.MinIO(t, testserver.Versioned)
	s := openSite(t, server.Place(""), server.Options())
	s.put("a", "content")
	must(t, s.Delete(t.Context(), []string{"a"}))
	versions := s.history("a").Versions
	wantOutcomes(t, s.DeleteVersions(t.Context(), versions[:1]), blob.ErrChanged)
	if _, err := s.Stat(t.Context(), "a"); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the file came back: %v", err)
	}
	// Somebody undoes the delete.
	_, err := server.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &server.Name, Key: new("a"), VersionId: &versions[0].ID})
	must(t, err)
	wantOutcomes(t, s.DeleteVersions(t.Context(), versions), fs.ErrNotExist, blob.ErrChanged)
	read := text(s.Read(t.Context(), "a"))
	if read != "content" {
		t.Errorf("read %q", read)
	}
}

func TestObjectLock(t *testing.T) {
	server := testserver.MinIO(t, testserver.ObjectLock)
	s := openSite(t, server.Place(""), server.Options())
	s.put("free", "x")
	server.LockByDefault(t, 2)
	s.put("small", "x")
	must(t, s.Create(t.Context(), "in parts", bytes.NewReader(make([]byte, 17<<20))))
	if got, err := s.Locking(t.Context()); got != (blob.Locking{IsEnabled: true, Default: 2 * retention.Day, Mode: "compliance"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	must(t, s.Delete(t.Context(), []string{"free", "small"}))
	locked, free := s.history("small").Versions, s.history("free").Versions
	if lock, err := s.LockOf(t.Context(), locked[1]); time.Until(lock.Until).Round(time.Hour) != 2*retention.Day || lock.IsHeld {
		t.Errorf("the lock is %+v, %v", lock, err)
	}
	if lock, err := s.LockOf(t.Context(), free[1]); lock != (blob.Lock{}) || err != nil {
		t.Errorf("the lock of the earlier file is %+v, %v", lock, err)
	}
	wantOutcomes(t, s.DeleteVersions(t.Context(), slices.Concat(locked, free)), blob.ErrChanged, blob.ErrLocked, nil, nil)
}

func TestS3Protections(t *testing.T) {
	server := testserver.MinIO(t, testserver.Versioned)
	s := openSite(t, server.Place(""), server.Options())
	locking, err := s.Locking(t.Context())
	must(t, err)
	rules, err := s.Lifecycle(t.Context())
	if locking.IsEnabled || len(rules) > 0 || err != nil {
		t.Errorf("a new bucket has %+v and %+v, %v", locking, rules, err)
	}
	week := &types.NoncurrentVersionExpiration{NoncurrentDays: new(int32(7))}
	_, err = server.Client.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
		Bucket: &server.Name, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{
			{ID: new("lake"), Status: "Enabled", Filter: &types.LifecycleRuleFilter{Prefix: new("lake/")}, NoncurrentVersionExpiration: week},
			{ID: new("off"), Status: "Disabled", Filter: &types.LifecycleRuleFilter{Prefix: new("")}, NoncurrentVersionExpiration: week},
			{ID: new("tagged"), Status: "Enabled", Filter: &types.LifecycleRuleFilter{Tag: &types.Tag{Key: new("k"), Value: new("v")}}, NoncurrentVersionExpiration: week},
		}},
	})
	must(t, err)
	want := []blob.LifecycleRule{
		{Name: "lake", Prefix: "lake/", NoncurrentAfter: 7 * retention.Day},
		{Name: "tagged", IsNarrowed: true, NoncurrentAfter: 7 * retention.Day},
	}
	if got, err := s.Lifecycle(t.Context()); !slices.Equal(got, want) {
		t.Errorf("the rules are %+v, %v", got, err)
	}
	_, err = server.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &server.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusSuspended},
	})
	must(t, err)
	if got, err := s.Versioning(t.Context()); got != blob.VersioningSuspended {
		t.Errorf("versioning is %q, %v", got, err)
	}
}

func TestUnfinishedUploads(t *testing.T) {
	other := testserver.MinIO(t, testserver.Plain)
	_, otherErr := other.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &other.Name, Key: new("lake/in another bucket")})
	must(t, otherErr)
	server := testserver.MinIO(t, testserver.Plain)
	s := openSite(t, server.Place(""), server.Options())
	for _, key := range []string{"lake/a b+c%20", "other/a"} {
		_, err := server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &server.Name, Key: &key})
		must(t, err)
	}
	uploads := all(t, s.ListUploads(t.Context(), "lake/"))
	if len(uploads) != 1 || uploads[0].Key != "lake/a b+c%20" || time.Since(uploads[0].Started).Abs() > time.Hour {
		t.Fatalf("got %+v", uploads)
	}
	wantOutcomes(t, s.AbortUploads(t.Context(), uploads), nil)
	left := all(t, s.ListUploads(t.Context(), ""))
	if len(left) != 1 || left[0].Key != "other/a" {
		t.Errorf("left are %+v", left)
	}
}

// Amazon takes no write into a bucket with default retention without a checksum. MinIO does not insist.
func TestEveryWriteHasAChecksum(t *testing.T) {
	var writes atomic.Int32
	s := s3Site(t, testserver.MinIO(t, testserver.Plain)).behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "" {
			t.Errorf("%s has no Content-MD5", r.URL)
		} else if r.Method == http.MethodPut {
			writes.Add(1)
		}
		server.ServeHTTP(w, r)
	})
	s.put("small", "x")
	s.put("empty", "")
	s.put("in parts", strings.Repeat("x", 17<<20))
	if writes.Load() < 4 {
		t.Errorf("saw %d writes", writes.Load())
	}
}

func TestTheRegionIsDiscovered(t *testing.T) {
	var redirects atomic.Int32
	s := s3Site(t, testserver.MinIO(t, testserver.Plain)).behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
			server.ServeHTTP(w, r)
			return
		}
		redirects.Add(1)
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		w.WriteHeader(http.StatusMovedPermanently)
	})
	s.put("a", "x")
	listed := s.names()
	if len(listed) != 1 || redirects.Load() != 1 {
		t.Errorf("listed %q after %d redirects", listed, redirects.Load())
	}
	access, err := blob.ResolveS3(t.Context(), s.place, testserver.Bucket{Address: s.server}.Options())
	if access.Region != "eu-north-1" {
		t.Errorf("another program is given the region %q, %v", access.Region, err)
	}
}

func TestAnUnorderedListingIsSorted(t *testing.T) {
	entry := regexp.MustCompile(`(?s)<Contents>.*?</Contents>`)
	s := s3Site(t, testserver.MinIO(t, testserver.Plain)).behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !r.URL.Query().Has("list-type") {
			server.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		server.ServeHTTP(reply, r)
		entries := entry.FindAll(reply.Body.Bytes(), -1)
		left := len(entries)
		_, _ = w.Write(entry.ReplaceAllFunc(reply.Body.Bytes(), func([]byte) []byte {
			left--
			return entries[left]
		}))
	})
	names := []string{"a", "a.b", "ab", "b/c", "d"}
	for _, name := range names {
		s.put(name, "x")
	}
	listed := s.names()
	if !slices.Equal(listed, names) {
		t.Errorf("listed %q", listed)
	}
	wantOutcomes(t, s.DeleteUnchanged(t.Context(), s.files()), make([]error, len(names))...)
}

func TestAMissingCredentialsFileIsNoMissingKey(t *testing.T) {
	server := testserver.MinIO(t, testserver.Plain)
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "", "AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL": server.Endpoint(),
		"AWS_WEB_IDENTITY_TOKEN_FILE": t.TempDir() + "/missing", "AWS_ROLE_ARN": "arn:aws:iam::1:role/keeptil",
	} {
		t.Setenv(name, value)
	}
	wantFailures(t, openSite(t, server.Place(""), blob.Options{}).everyCall(blob.Object{Key: "a"}))
}
