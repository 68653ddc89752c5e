package policy_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/policy"
)

// An interval of zero would read as no schedule at all.
func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"1h", "1mo", "@daily", "*/5 2-4 * * MON", "0 0 29 2 *", "0 0 30 2 *", "TZ=UTC"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var schedule policy.Schedule
		if schedule.UnmarshalText([]byte(text)) == nil && schedule.LongestInterval() <= 0 {
			t.Errorf("%q leaves at most %v between runs", text, schedule.LongestInterval())
		}
	})
}

// A rate that gave a batch no time, or a second no item, would cap nothing or never end.
func FuzzRate(f *testing.F) {
	for _, seed := range []string{"500", "30_000/min", "1 per hour", "999999999/s", "0/s", "5/day"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var rate policy.Rate
		if rate.UnmarshalText([]byte(text)) == nil && (rate.InOneSecond() < 1 || rate.TimeFor(1000) <= 0) {
			t.Errorf("%q allows %d in a second, and takes %v for a thousand", text, rate.InOneSecond(), rate.TimeFor(1000))
		}
	})
}
