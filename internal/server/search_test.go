package server

import (
	"net/http"
	"testing"

	"github.com/keeptil/keeptil/internal/audit"
)

func TestAHoldsRecordIsFoundByItsPattern(t *testing.T) {
	s := newFixture(t, storeA+withToken).start("one").settle()
	s.change(http.StatusCreated, "/holds", `{"name": "case", "store": "a", "reason": "why", "match": "run_Someone*"}`)
	found := decoded[auditList](s.fixture, s.settle().get("/api/v1/audit?type=hold&q=someone")).Records
	if len(found) != 1 || !audit.IsDigest(found[0].Hold.Match.String()) {
		t.Errorf("the search finds %+v", found)
	}
	s.wantIn(s.get("/api/v1/audit?q=nobody"), `{"records":[]}`)
}
