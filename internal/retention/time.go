package retention

import (
	"fmt"
	"strings"
	"time"
)

// Clock tells the time. It is injected everywhere, so that tests can run years in seconds.
type Clock func() time.Time

var timeLayouts = func() []string {
	layouts := []string{time.DateOnly, "20060102T150405Z0700", "20060102T150405"}
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z07", "Z0700", "Z07:00:00", " Z07:00", " Z0700", " UTC", ""} {
			layouts = append(layouts, time.DateOnly+" "+clock+zone)
		}
	}
	return layouts
}()

// ParseTime reads an ISO 8601 date or time. One with no zone is in UTC.
func ParseTime(text string) (time.Time, error) {
	s := strings.ToUpper(strings.TrimSpace(text))
	day := len(time.DateOnly)
	if len(s) > day && s[day] == 'T' {
		s = s[:day] + " " + s[day+1:]
	}
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, s); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not an ISO 8601 time such as 2026-01-31 or 2026-01-31T12:00:00Z", text)
}

// FormatTime is how times appear in messages.
func FormatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earliest returns the earlier of two times.
func Earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
