package policy_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/policy"
)

// A gap of zero would read as no schedule at all.
func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"1h", "1mo", "@daily", "*/5 2-4 * * MON", "0 0 29 2 *", "0 0 30 2 *", "TZ=UTC"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var schedule policy.Schedule
		if schedule.UnmarshalText([]byte(text)) == nil && schedule.LongestGap() <= 0 {
			t.Errorf("%q leaves at most %v between runs", text, schedule.LongestGap())
		}
	})
}
