package bucket_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/bucket"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// otherCloud is a bucket on fake-gcs-server or Azurite, neither of which can date an object back.
type otherCloud struct {
	url   string
	write func(name string)
	// listing is the server's own answer, with all versions.
	listing func() string
}

func onGCS(t *testing.T) otherCloud {
	b := testserver.GCS(t, testserver.Versioned)
	files := must(blob.Open(t.Context(), b.Place(""), blob.Options{}))
	write := func(name string) { check(t, files.Create(t.Context(), name, strings.NewReader("x"))) }
	listing := func() string {
		address := "http://" + b.Address + "/storage/v1/b/" + b.Name + "/o?versions=true"
		reply, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)))
		check(t, err)
		defer reply.Body.Close()
		return string(must(io.ReadAll(reply.Body)))
	}
	return otherCloud{"gs://" + b.Name, write, listing}
}

func onAzure(t *testing.T) otherCloud {
	c := testserver.Azurite(t)
	write := func(name string) { must(c.Client.NewBlockBlobClient(name).UploadBuffer(t.Context(), []byte("x"), nil)) }
	listing := func() (names string) {
		for _, item := range must(c.Client.NewListBlobsFlatPager(nil).NextPage(t.Context())).Segment.BlobItems {
			names += *item.Name + "\n"
		}
		return names
	}
	return otherCloud{"azblob://" + c.Name, write, listing}
}

func TestExpiryHoldsAndErasureOnTheOtherClouds(t *testing.T) {
	for name, open := range map[string]func(*testing.T) otherCloud{"GCS": onGCS, "Azure": onAzure} {
		t.Run(name, func(t *testing.T) {
			c := open(t)
			stays := map[string]bool{
				"logs/city=New%20York/due": false, "logs/held": true, "logs/table/_delta_log/0.json": true, "logs/table/part": true,
				"users/u7/photo": false, "users/u70/photo": true,
			}
			for name := range stays {
				c.write(name)
			}
			policy := storetest.Policy("bucket", "url: "+c.url+`
objects: [{match: "logs/*", older_than: 1h}]
versions: {older_than: 1h}
personal: [{match: "users/{user}/*"}]`)
			ahead := storetest.NewBench(t, bucket.Kind).Load(policy)
			ahead.SetNow(time.Now().Add(retention.Day))
			failure := ahead.Try(engine.ApplyRequest{}).Stores[0].Error
			if !strings.Contains(failure, "skew") {
				t.Errorf("with a clock that is a day ahead, the store says %q", failure)
			}

			b := storetest.NewBench(t, onOurClock()).Load(policy)
			b.Hold("case", "logs/held")
			b.Erase("ticket", "user=u7")
			b.MustApply()
			b.RequireStatus("ticket", erasure.Done)
			b.SetNow(time.Now().Add(retention.Day))
			b.MustApply()
			b.MustApply() // for the versions that the first left
			listing := c.listing()
			for name, want := range stays {
				equal(t, name+" is stored", strings.Contains(listing, name), want)
			}
		})
	}
}
