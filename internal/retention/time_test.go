package retention

import (
	"testing"
	"time"
)

var times = map[string]string{
	"2026-01-31": "2026-01-31T00:00:00Z", " 2026-01-31t12:30 ": "2026-01-31T12:30:00Z", "2026-01-31 12:30:05": "2026-01-31T12:30:05Z",
	"2026-01-31T12:30:05.25z": "2026-01-31T12:30:05.25Z", "2026-01-31 12:30:05+02": "2026-01-31T10:30:05Z",
	"2026-01-31T23:30:00-0530": "2026-02-01T05:00:00Z", "2026-01-31 12:30:05 +01:00": "2026-01-31T11:30:05Z",
	"2026-01-31 12:30:05 UTC": "2026-01-31T12:30:05Z", "20260131T123005Z": "2026-01-31T12:30:05Z",
}

func TestParseTime(t *testing.T) {
	for text, want := range times {
		if got, err := ParseTime(text); got.Format(time.RFC3339Nano) != want || err != nil {
			t.Errorf("%q is %v (%v), not %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "01/02/2026", "2026-02-30", "2026-01-31 12:30 CET", "1767225600", "2026", "2026-01-31T"} {
		if got, err := ParseTime(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for text := range times {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := ParseTime(text)
		if err != nil || at.Year() < 0 || at.Year() > 9999 {
			return
		}
		if again, err := ParseTime(at.Format(time.RFC3339Nano)); !again.Equal(at) || at.Location() != time.UTC || err != nil {
			t.Errorf("%q is %v, which reads back as %v (%v)", text, at, again, err)
		}
	})
}
