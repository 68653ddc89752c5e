package sweep_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/google/go-cmp/cmp"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func days(count int) *retention.Duration {
	return new(retention.Span(time.Duration(count) * retention.Day))
}

func storageOf(t *testing.T, bucket testserver.Bucket, olderThan *retention.Duration) *sweep.Storage {
	storage := &sweep.Storage{Options: bucket.Options()}
	storage.Options.Versions.OlderThan = olderThan
	t.Cleanup(func() { must(t, storage.Close()) })
	return storage
}

func write(t *testing.T, storage *sweep.Storage, place blob.Place) {
	t.Helper()
	bucket, err := storage.Bucket(t.Context(), place)
	must(t, err)
	must(t, bucket.Create(t.Context(), place.Key, strings.NewReader("bytes")))
}

func lengths(terms []retention.Term) (all []string) {
	for _, term := range terms {
		if term.Open != "" {
			all = append(all, string(term.Open))
		} else {
			all = append(all, term.Length.String())
		}
	}
	return all
}

func TestTheWaitsAfterADelete(t *testing.T) {
	q := retention.Question{Store: "lake", Interval: time.Hour}
	waits := func(bucket testserver.Bucket, folder string, olderThan *retention.Duration, age int) []string {
		return lengths(storageOf(t, bucket, olderThan).Versioning(t.Context(), bucket.Place(folder)).TermsAtAge(q, *days(age)))
	}
	equal(t, "a plain bucket", waits(testserver.MinIO(t, testserver.Plain), "a/", days(7), 0), nil)

	versioned := testserver.MinIO(t, testserver.Versioned)
	equal(t, "versions that stay", waits(versioned, "a/", nil, 0), []string{"endless"})
	equal(t, "versions that keeptil deletes", waits(versioned, "a/", days(7), 0), []string{"7d", "1h"})
	_, err := versioned.Client.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
		Bucket: &versioned.Name,
		LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{{
			ID: new("tidy"), Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{Prefix: new("a/")},
			NoncurrentVersionExpiration: &types.NoncurrentVersionExpiration{NoncurrentDays: new(int32(10))},
		}}},
	})
	must(t, err)
	equal(t, "a lifecycle rule", waits(versioned, "a/b/", nil, 0), []string{"11d"})
	equal(t, "a rule that is sooner than keeptil", waits(versioned, "a/", days(30), 0), []string{"11d"})
	equal(t, "a rule that is later than keeptil", waits(versioned, "a/", days(7), 0), []string{"7d", "1h"})
	equal(t, "a rule for a part of the folder", waits(versioned, "", nil, 0), []string{"unknown"})

	locked := testserver.MinIO(t, testserver.ObjectLock)
	locked.LockByDefault(t, 30)
	equal(t, "a lock", waits(locked, "a/", days(7), 20), []string{"7d", "1h", "3d"})
	equal(t, "a lock that is over by then", waits(locked, "a/", days(7), 25), []string{"7d", "1h"})
}

func TestABucketThatRefusesToAnswerMayBeVersioned(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer server.Close()
	endpoint, err := config.ParseURL(server.URL)
	must(t, err)
	storage := sweep.Storage{Options: blob.Options{S3Endpoint: endpoint, AccessKeyID: testserver.AccessKeyID, SecretAccessKey: testserver.Password}}
	defer storage.Close()
	folder := blob.Place{Scheme: "s3", Bucket: "lake"}
	refused := storage.Versioning(t.Context(), folder)
	equal(t, "the terms", lengths(refused.Terms(retention.Question{})), []string{"unknown", "unknown"})
	equal(t, "the keepers", refused.Keepers(), []retention.Keeper{retention.Doubt("bucket lake, which may be versioned")})
	equal(t, "whether a delete frees bytes", refused.Frees(), false)
	if storage.ListOld(t.Context(), folder, func(blob.History) error { return nil }) == nil {
		t.Error("a refused listing passed for an empty one")
	}

	local := storage.Versioning(t.Context(), blob.Place{Key: t.TempDir()})
	if !local.Frees() || len(local.Keepers())+len(local.Terms(retention.Question{})) > 0 {
		t.Errorf("a directory gave %+v", local)
	}
}

func TestDiscardLeavesNoVersion(t *testing.T) {
	bucket := testserver.MinIO(t, testserver.Versioned)
	storage := storageOf(t, bucket, nil)
	write(t, storage, bucket.Place("scratch"))
	must(t, storage.Discard(t.Context(), bucket.Place("scratch")))
	listed, err := bucket.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &bucket.Name})
	must(t, err)
	equal(t, "the versions and markers", len(listed.Versions)+len(listed.DeleteMarkers), 0)
}

func TestEraseTakesEveryVersionThatIsNotLocked(t *testing.T) {
	bucket := testserver.MinIO(t, testserver.ObjectLock)
	storage := storageOf(t, bucket, nil)
	twice, other, locked := bucket.Place("twice"), bucket.Place("twice2"), bucket.Place("locked")
	write(t, storage, twice)
	must(t, storage.Delete(t.Context(), []blob.Place{twice}))
	write(t, storage, twice)
	write(t, storage, other)
	bucket.LockByDefault(t, 1)
	write(t, storage, locked)

	must(t, storage.Erase(t.Context(), []blob.Place{twice, locked, bucket.Place("never")}))
	listed, err := bucket.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &bucket.Name})
	must(t, err)
	var left []string
	for _, version := range listed.Versions {
		left = append(left, *version.Key)
	}
	equal(t, "the versions", left, []string{"locked", "twice2"})
	equal(t, "the delete markers", len(listed.DeleteMarkers), 1)

	histories, err := storage.Histories(t.Context(), []blob.Place{twice, locked})
	must(t, err)
	obstacles := storage.Obstacles(t.Context(), locked, histories[locked].Versions...)
	if len(histories) != 1 || len(obstacles) != 1 || time.Until(obstacles[0].Until) < 23*time.Hour {
		t.Errorf("%v are left, kept by %v", histories, obstacles)
	}
}
