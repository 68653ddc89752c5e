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

func TestBatchIsFoundByItsItem(t *testing.T) {
	s := newFixture(t, hourly+storeA).start("one")
	s.putOld("a", "Two words", "zebra-3", "zebra-30")
	s.settle()
	for query, want := range map[string]int{"zebra-3": 2, "two+words": 2, "outcome+zebra-30": 1, "zebra": 0, "zebra-3+zebra-30": 0} {
		found := decoded[auditList](s.fixture, s.get("/api/v1/audit?q="+query)).Records
		if len(found) != want {
			t.Errorf("%s finds %+v", query, found)
		}
	}
}
