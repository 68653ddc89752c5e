package engine_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/retention"
)

func TestExplainSaysThatALimitStopsEveryRun(t *testing.T) {
	for keys, stopped := range map[string]bool{"limits: {max_items: 2}": true, "rule_limits: {max_percent: 10}": true, "limits: {max_items: 6}": false} {
		story := newRig(t).stores("subject a "+keys).WantStanding("1", retention.Expired)
		named := len(story.KeptBy) == 1 && story.KeptBy[0].Kind == "limit"
		if story.Earliest.IsZero() != stopped || named != stopped {
			t.Errorf("under %s it can go at %v, and is kept by %+v", keys, story.Earliest, story.KeptBy)
		}
	}
}
