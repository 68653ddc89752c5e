package server

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/testing/folder"
)

func TestHoldReachesItsStoreOnceThatIsBack(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one").settle()
	s.must(os.Rename(s.path("a"), s.path("away")))
	s.wantIn(s.change(http.StatusConflict, "/holds", `{"name": "case", "store": "a", "reason": "a dispute"}`), "is recorded and binds keeptil")
	s.wantIn(s.after(time.Minute).get("/api/v1/holds"), `"unresolved"`)

	s.must(os.Rename(s.path("away"), s.path("a")))
	s.after(time.Minute).wantRuns("")
	markers, err := folder.Read(s.path("a"), "holds")
	if len(markers) != 1 {
		t.Errorf("the store has the markers %v (%v)", markers, err)
	}
}
