package server

import (
	"net/http"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/state"
)

func (i instance) getAsWriter(path string) string {
	i.Helper()
	return i.call(http.StatusOK, "GET "+path, "", "Authorization", "Bearer "+writeToken)
}

func TestExplain(t *testing.T) {
	s := newFixture(t, hourly+storeA+withToken).start("one").settle()
	gone := decoded[inspect.Story](s.fixture, s.get("/api/v1/explain?store=a&item=1"))
	if gone.Standing != "gone" || len(gone.History) != 1 {
		t.Errorf("the story is %+v", gone)
	}
	s.wantIn(s.get("/api/v1/explain?store=a&item=young"), `"earliest":"2030-01-21T00:00:00`)
	s.call(http.StatusForbidden, "GET /api/v1/explain?store=a&item="+gone.Digest, "")
	s.wantIn(s.getAsWriter("/api/v1/explain?store=a&item="+gone.Digest), `"item":"1"`)
	s.call(http.StatusBadRequest, "GET /api/v1/explain?store=none&item=1", "")
	s.call(http.StatusForbidden, "GET /api/v1/explain?store=a&item=1", "", "Sec-Fetch-Site", "cross-site")
	s.stopStore("a")
	s.wantIn(s.call(http.StatusBadGateway, "GET /api/v1/explain?store=a&item=1", ""), "store a could not be read")
}

func TestEvidenceIsMadeAfreshAndNamesItemsOnlyToAWriter(t *testing.T) {
	s := newFixture(t, hourly+storeA+promised+withToken).start("one").settle()
	s.putOld("a", "of-someone")
	bundle := s.get("/api/v1/evidence?format=json")
	evidence, err := obligation.Verify([]byte(bundle), s.s.Engine.Log().PublicKey())
	if err != nil || evidence.Obligations[0].Verdict != obligation.Breached {
		t.Errorf("the evidence is %+v (%v)", evidence, err)
	}
	s.wantNobodyIn("the evidence", bundle)
	s.call(http.StatusForbidden, "GET /api/v1/evidence?names=true", "")
	s.wantIn(s.getAsWriter("/api/v1/evidence?names=true"), "of-someone")
	s.call(http.StatusBadRequest, "GET /api/v1/evidence?from=2030-01-02&to=2030-01-01", "")
}

func TestRunKeepsItsAddressAfterAThousandMore(t *testing.T) {
	s := newFixture(t, hourly+storeA).start("one").settle()
	first := s.records(audit.Run)[0].Run
	want := s.get("/api/v1/runs/" + first)
	e := s.s.engine()
	s.must(e.State.Write(t.Context(), func(tx state.Tx) (err error) {
		for n := 0; n <= keptRuns && err == nil; n++ {
			s.pass(time.Second)
			_, err = e.Append(t.Context(), tx, audit.Record{Type: audit.Run, Run: e.NewID()}, nil)
		}
		return err
	}))
	s.get("/api/v1/runs")
	s.must(e.Record(t.Context(), audit.Record{Type: audit.Run, Run: e.NewID()}))
	v, err := s.s.readView(t.Context())
	s.must(err)
	got := s.get("/api/v1/runs/" + first)
	if v.findRun(first) != nil || got != want {
		t.Errorf("the run is %s, and was %s", got, want)
	}
}
