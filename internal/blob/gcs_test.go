package blob_test

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// fake-gcs-server has no soft delete, locks or lifecycle rules, so these replies follow the JSON API's reference.

func TestGCSSoftDelete(t *testing.T) {
	direct := gcsSite(t, testserver.GCS(t, testserver.Plain))
	direct.put("b", "live")
	answering := func(status int, reply string) site {
		return direct.behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if !r.URL.Query().Has("softDeleted") {
				server.ServeHTTP(w, r)
				return
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, reply)
		})
	}
	const times = `"softDeleteTime": "2026-03-01T00:00:00Z", "hardDeleteTime": "2026-03-08T00:00:00Z"`
	s := answering(http.StatusOK, `{"items": [{"name": "lake/a", "size": "3", "generation": "1", `+times+`}, {"name": "lake/b", "size": "2", "generation": "2", `+times+`}]}`)
	histories := all(t, s.ListVersions(t.Context(), "lake/"))
	if len(histories) != 2 || !histories[0].Versions[0].PurgedAt.Equal(day(8)) || histories[1].Bytes() != 6 {
		t.Fatalf("got %+v", histories)
	}
	wantOutcomes(t, s.DeleteVersions(t.Context(), histories[0].Versions), blob.ErrLocked)

	off := answering(http.StatusBadRequest, `{"error": {"code": 400, "message": "Soft delete policy is required to list soft-deleted versions"}}`)
	history := off.history("b")
	if history.Bytes() != 4 {
		t.Errorf("with soft delete off: %+v", history)
	}
	if firstError(answering(http.StatusForbidden, "").ListVersions(t.Context(), "lake/")) == nil {
		t.Error("a refused listing counts as empty")
	}
}

func TestGCSProtections(t *testing.T) {
	s := gcsSite(t, testserver.GCS(t, testserver.Plain)).behind(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		_, _ = io.WriteString(w, `{"softDeletePolicy": {"retentionDurationSeconds": "604800"}, "retentionPolicy": {"retentionPeriod": "86400", "isLocked": true},
			"lifecycle": {"rule": [
				{"action": {"type": "Delete"}, "condition": {"daysSinceNoncurrentTime": 3, "matchesPrefix": ["a/", "b/"]}},
				{"action": {"type": "SetStorageClass"}, "condition": {"age": 1}},
				{"action": {"type": "Delete"}, "condition": {"age": 9, "isLive": true, "matchesSuffix": [".log"]}}]}}`)
	})
	if got, err := s.SoftDelete(t.Context()); got != 7*retention.Day {
		t.Errorf("soft delete is %v, %v", got, err)
	}
	if got, err := s.Locking(t.Context()); got != (blob.Locking{IsEnabled: true, Default: retention.Day, Mode: "locked"}) {
		t.Errorf("locking is %+v, %v", got, err)
	}
	want := []blob.LifecycleRule{
		{Name: "rule 1", Prefix: "a/", NoncurrentAfter: 3 * retention.Day},
		{Name: "rule 1", Prefix: "b/", NoncurrentAfter: 3 * retention.Day},
		{Name: "rule 3", IsNarrowed: true, ExpireAfter: 9 * retention.Day},
	}
	if got, err := s.Lifecycle(t.Context()); !slices.Equal(got, want) {
		t.Errorf("the rules are %+v, %v", got, err)
	}
}

func TestABusyCloudIsAskedAgain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, s site) {
		s.put("a", "x")
		var requests atomic.Int32
		busy := s.behind(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if requests.Add(1) == 1 {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			server.ServeHTTP(w, r)
		})
		listed := busy.names()
		if len(listed) != 1 {
			t.Errorf("listed %q", listed)
		}
	})
}
