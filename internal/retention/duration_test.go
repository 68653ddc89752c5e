package retention

import (
	"strings"
	"testing"
	"time"
)

var durations = map[string]Duration{
	"30d": Span(30 * Day), "30D": Span(30 * Day), "90 days": Span(90 * Day), "1 Week": Span(7 * Day), " 2\u00a0WEEKS ": Span(14 * Day),
	"6mo": {Months: 6}, "3y 1mo": {Months: 37}, "1.5y": {Months: 18}, "1 year, 2 months and 3 days": {Months: 14, Fixed: 3 * Day},
	"1h30m": Span(90 * time.Minute), "5m30s": Span(330 * time.Second), "6min": Span(6 * time.Minute), "1.5h": Span(90 * time.Minute),
	"P30D": Span(30 * Day), "p6m": {Months: 6}, "PT6M": Span(6 * time.Minute), "P1Y2M1WT1.5S": {Months: 14, Fixed: 7*Day + 1500*time.Millisecond},
	"1_000d": Span(1000 * Day), "0s": {}, "250y": {Months: 3000}, "90000d 1ms": Span(90000*Day + time.Millisecond),
}

var badDurations = map[string]string{
	"30": "has no unit", "0": "has no unit", "-1d": "is negative", "-P1D": "is negative",
	"6m": "6min for minutes or 6mo for months", "6M": "ambiguous", "1y 6m": "ambiguous", "1.000d": "fraction or thousands",
	"": "not a duration", "P": "not a duration", "d": "not a duration", "1,5d": "not a duration", "3 fortnights": "not a duration",
	"1d -1h": "not a duration", "1e3d": "not a duration", "1d 2d": "one unit twice", "0.5mo": "whole number of months",
	"251y": "longer than 250 years", "99999999999999999999d": "longer than 250 years",
}

func TestParseDuration(t *testing.T) {
	for text, want := range durations {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v (%v), not %v", text, got, err, want)
		}
	}
	for text, want := range badDurations {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), spellings) {
			t.Errorf("%q gives %v, not %q and the spellings that work", text, err, want)
		}
	}
}

func mustTime(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestMonthsAreCalendarMonthsInUTC(t *testing.T) {
	for _, c := range []struct {
		from          string
		months        int
		before, after string
	}{
		{"2025-03-31T10:00:00Z", 1, "2025-02-28T10:00:00Z", "2025-04-30T10:00:00Z"},
		{"2024-01-31T00:00:00Z", 1, "2023-12-31T00:00:00Z", "2024-02-29T00:00:00Z"},
		{"2024-02-29T00:00:00Z", 12, "2023-02-28T00:00:00Z", "2025-02-28T00:00:00Z"},
		{"2025-04-01T01:00:00+02:00", 1, "2025-02-28T23:00:00Z", "2025-04-30T23:00:00Z"},
	} {
		d, from := Duration{Months: c.months}, mustTime(t, c.from)
		before, after := FormatTime(d.Before(from)), FormatTime(d.After(from))
		if before != c.before || after != c.after {
			t.Errorf("%v around %s is %s to %s", d, c.from, before, after)
		}
	}
}

func FuzzParseDuration(f *testing.F) {
	for text := range durations {
		f.Add(text)
	}
	for text := range badDurations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); d.Months < 0 || d.Fixed < 0 || again != d || err != nil {
			t.Errorf("%q is %#v, and its spelling %q is %#v (%v)", text, d, d, again, err)
		}
	})
}
