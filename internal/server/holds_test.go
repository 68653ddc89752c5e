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

func TestOnePartIsReleasedByItsID(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one")
	for _, period := range []string{`"from": "2020-01-01"`, `"to": "2019-01-01"`} {
		s.change(http.StatusCreated, "/holds", `{"name": "case", "store": "a", "reason": "why", `+period+`}`)
	}
	parts := decoded[holdList](s.fixture, s.get("/api/v1/holds")).Holds
	release := func(status int, ids string) string {
		return s.change(status, "/holds/release", `{"name": "case", "reason": "settled", "ids": [`+ids+`]}`)
	}
	s.wantIn(release(http.StatusBadRequest, ""), "ids is empty")
	s.wantIn(release(http.StatusBadRequest, `"`+parts[0].ID+`", "none"`), "nothing was released")
	release(http.StatusOK, `"`+parts[0].ID+`"`)
	left := decoded[holdList](s.fixture, s.get("/api/v1/holds")).Holds
	if len(left) != 1 || left[0].ID != parts[1].ID {
		t.Errorf("in force are %+v", left)
	}
}

func TestYearOfTwoDigitsIsRefused(t *testing.T) {
	s := newFixture(t, peopleIn+withToken).start("one")
	for _, key := range []string{"from", "to"} {
		s.wantIn(s.change(http.StatusBadRequest, "/holds", `{"name": "case", "store": "a", "reason": "why", "`+key+`": "0026-01-31"}`), "four digits")
	}
	s.wantIn(s.change(http.StatusBadRequest, "/erasures", `{"name": "ticket", "who": {"user": "u7"}, "received": "0026-01-31"}`), "four digits")
}
