package obligation_test

import (
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestNoFixBreaksAnotherObligation(t *testing.T) {
	s := newSite(t, "", "")
	offline := func(minimum string) obligation.Result {
		s.Load(storetest.Policy("folder", "path: .\nolder_than: 90d") + "schedule: 1d\nobligations:\n" +
			"  - {name: erasure, covers: subject, gone_within: 30d}\n  - {name: history, covers: subject, keep_at_least: " + minimum + "}\n")
		return obligation.Offline(s.Policy, day0).Obligations[0]
	}
	unrelated := offline("20d")
	if !strings.Contains(unrelated.Reason, "set stores.subject.older_than to at most 29d") {
		t.Errorf("beside a short minimum the reason is %q", unrelated.Reason)
	}
	got := offline("60d")
	if len(got.Findings[0].Fixes) > 0 || !strings.Contains(got.Reason, "would break obligation history") {
		t.Errorf("beside a long minimum the fixes are %v, and the reason is %q", got.Findings[0].Fixes, got.Reason)
	}
}
