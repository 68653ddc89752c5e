package audit_test

import (
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
)

func TestASummaryHasAHoldsPeriod(t *testing.T) {
	hold := &retention.Hold{Name: "case", From: time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)}
	summary := audit.Record{Type: audit.Hold, Hold: hold}.Summary()
	if !strings.Contains(summary, "from 2026-03-01") || strings.Contains(summary, ", to ") {
		t.Errorf("the summary is %q", summary)
	}
}
