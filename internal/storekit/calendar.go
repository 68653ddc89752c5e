package storekit

import (
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// These are for a server that expires data by itself, and so must be given a calendar duration in fixed terms.

// Longest is the most that a duration can last, whatever day it starts on. A limit of that length takes nothing young.
func Longest(d retention.Duration) time.Duration {
	var most time.Duration
	for month := range 48 { // the calendar repeats after four years
		start := time.Date(2000, time.Month(month+1), 1, 0, 0, 0, 0, time.UTC)
		most = max(most, d.After(start).Sub(start))
	}
	return most
}

// WindowEnd returns when a window that starts at t ends. It never falls as t rises: where a month is too short
// for the day, 31 January at 01:00 must not end before 30 January at 23:00.
func WindowEnd(window retention.Duration, t time.Time) time.Time {
	end := retention.Duration{Months: window.Months}.After(t)
	if end.Day() != t.UTC().Day() {
		end = end.Truncate(retention.Day).Add(retention.Day)
	}
	return end.Add(window.Fixed)
}
