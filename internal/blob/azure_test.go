package blob_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

func TestAzureReachesWhatOthersWrote(t *testing.T) {
	server := testserver.Azurite(t)
	s := azureSite(t, server)
	for name, metadata := range map[string]map[string]*string{"city=New%20York": {"hdi_isfolder": new("true")}, "city=New%20York/x": nil} {
		_, err := server.Client.NewBlockBlobClient(s.key(name)).UploadBuffer(t.Context(), nil, &blockblob.UploadBufferOptions{Metadata: metadata})
		must(t, err)
	}
	if !slices.Equal(s.names(), []string{"city=New%20York/x"}) || !slices.Equal(s.level(), []string{"city=New%20York/"}) {
		t.Errorf("listed %q, and at the top %q", s.names(), s.level())
	}
	if _, err := s.Stat(t.Context(), s.key("city=New%20York")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder gave %v", err)
	}
	must(t, s.Delete(t.Context(), []string{s.key("city=New%20York/x")}))
	left := all(t, s.ListVersions(t.Context(), ""))
	if len(left) > 0 {
		t.Errorf("left are %+v", left)
	}
}

func TestAzureSnapshots(t *testing.T) {
	server := testserver.Azurite(t)
	s := azureSite(t, server)
	const name = "a%20b c"
	s.put(name, "abc")
	_, err := server.Client.NewBlobClient(s.key(name)).CreateSnapshot(t.Context(), nil)
	must(t, err)
	wantOutcomes(t, s.DeleteUnchanged(t.Context(), s.files()), blob.ErrLocked)
	history := s.history(name)
	if history.Bytes() != 6 || !history.Versions[1].IsSnapshot || history.Versions[1].NoncurrentSince.IsZero() {
		t.Fatalf("got %+v", history)
	}
	wantOutcomes(t, s.DeleteVersions(t.Context(), history.Versions), blob.ErrChanged, nil)
	wantOutcomes(t, s.DeleteUnchanged(t.Context(), s.files()), nil)
}

func TestAzureSaysWhatItCannotTell(t *testing.T) {
	s := azureSite(t, testserver.Azurite(t))
	if got, err := s.Versioning(t.Context()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("versioning is %q, %v", got, err)
	}
	if got, err := s.SoftDelete(t.Context()); got != 0 || err != nil {
		t.Errorf("soft delete is %v, %v", got, err)
	}
	if got, err := s.Locking(t.Context()); got.IsEnabled || err != nil {
		t.Errorf("locking is %+v, %v", got, err)
	}
}

func day(n int) time.Time { return time.Date(2026, time.March, n, 0, 0, 0, 0, time.UTC) }

// Azurite has neither versions nor soft delete, so these replies follow the List Blobs reference.
func TestAzureVersionsAndSoftDelete(t *testing.T) {
	id := func(n int) string { return day(n).Format("2006-01-02T15:04:05.0000000Z") }
	item := func(name string, n int, own, properties string) string {
		return fmt.Sprintf(`<Blob><Name>lake/%s</Name><VersionId>%s</VersionId>%s<Properties><Last-Modified>%s</Last-Modified>`+
			`<Etag>0x1</Etag><Content-Length>1</Content-Length>%s</Properties></Blob>`, name, id(n), own, day(1).Format(http.TimeFormat), properties)
	}
	deleted := make(chan string, 9)
	s := azureSite(t, testserver.Azurite(t)).behind(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Date", day(10).Format(http.TimeFormat))
		switch {
		case r.Method == http.MethodDelete:
			deleted <- r.URL.Query().Get("versionid")
			w.WriteHeader(http.StatusAccepted)
		case r.URL.Query().Get("restype") == "service":
			_, _ = io.WriteString(w, `<StorageServiceProperties><DeleteRetentionPolicy><Enabled>true</Enabled><Days>7</Days></DeleteRetentionPolicy></StorageServiceProperties>`)
		default:
			_, _ = io.WriteString(w, "<EnumerationResults><Blobs>"+
				item("deleted", 1, "<Deleted>true</Deleted>", "<RemainingRetentionDays>2</RemainingRetentionDays>")+item("deleted", 2, "", "")+item("deleted", 3, "", "")+
				item("live", 4, "", "")+item("live", 5, "<IsCurrentVersion>true</IsCurrentVersion>", "")+"</Blobs></EnumerationResults>")
		}
	})
	gone, live := s.history("deleted").Versions, s.history("live").Versions
	if !gone[0].NoncurrentSince.IsZero() || !gone[1].NoncurrentSince.Equal(day(3)) || !gone[2].PurgedAt.Equal(day(13)) || !live[1].NoncurrentSince.Equal(day(5)) {
		t.Errorf("got %+v and %+v", gone, live)
	}
	wantOutcomes(t, s.DeleteVersions(t.Context(), slices.Concat(gone[1:], live[:1])), nil, blob.ErrLocked, blob.ErrChanged)
	if len(deleted) != 1 || <-deleted != id(2) {
		t.Error("it did not delete just the second version")
	}
	if got, err := s.Versioning(t.Context()); got != blob.VersioningOn {
		t.Errorf("versioning is %q, %v", got, err)
	}
	if got, err := s.SoftDelete(t.Context()); got != 7*24*time.Hour {
		t.Errorf("soft delete is %v, %v", got, err)
	}
}

func TestAzureCredentials(t *testing.T) {
	server := testserver.Azurite(t)
	t.Setenv("AZURE_STORAGE_DOMAIN", server.Address)
	t.Setenv("AZURE_STORAGE_IS_LOCAL_EMULATOR", "true")
	place := server.Place("")
	t.Run("a connection string is not used for another account", func(t *testing.T) {
		place.Account = "other"
		bucket, err := blob.Open(t.Context(), place, blob.Options{})
		if err == nil && firstError(bucket.List(t.Context(), "")) == nil {
			t.Error("it listed the container of the wrong account")
		}
	})
	place.Account = testserver.AzureAccount
	t.Run("a key needs no account beside the address", func(t *testing.T) {
		_, key, _ := strings.Cut(strings.Split(testserver.UseAzureAt(t, server.Address), ";")[1], "=")
		t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "")
		t.Setenv("AZURE_STORAGE_KEY", key)
		openSite(t, place, blob.Options{}).put("a", "x")
	})
	t.Run("no error has the SAS token", func(t *testing.T) {
		t.Setenv("AZURE_STORAGE_DOMAIN", azureSite(t, server).behind(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			w.Header().Set("Location", r.URL.String()) // the client gives up on the loop, and names the address
			w.WriteHeader(http.StatusTemporaryRedirect)
		}).server)
		t.Setenv("AZURE_STORAGE_SAS_TOKEN", "sv=2024-11-04&sig="+testserver.Password)
		_, err := openSite(t, place, blob.Options{}).Stat(t.Context(), "a")
		if err == nil || strings.Contains(err.Error(), testserver.Password) {
			t.Errorf("got %v", err)
		}
	})
}
