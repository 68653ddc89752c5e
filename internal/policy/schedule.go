package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/keeptil/keeptil/internal/retention"
)

// Schedule is how often apply runs: a duration or a cron line in UTC.
type Schedule struct {
	text  string
	every retention.Duration
	cron  cron.Schedule
}

// calendarStart begins a leap year, so that four years from it hold every length of month and year.
var calendarStart = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Schedule) UnmarshalText(text []byte) (err error) {
	s.text = strings.TrimSpace(string(text))
	s.every, err = retention.ParseDuration(s.text)
	switch {
	case err == nil && s.every.IsZero():
		return fmt.Errorf("%q is no time at all", text)
	case err == nil || !strings.ContainsAny(s.text, "*@") && len(strings.Fields(s.text)) < 5:
		return err
	case strings.Contains(s.text, "TZ="):
		return fmt.Errorf("%q names a time zone, and a cron line is in UTC", text)
	case strings.HasPrefix(s.text, "@every"):
		return fmt.Errorf("%q is not a cron line; leave out @every", text)
	}
	s.cron, err = cron.ParseStandard(s.text)
	if err != nil {
		return fmt.Errorf("%q is not a cron line: %w", text, err)
	}
	if s.cron.Next(calendarStart).IsZero() {
		return fmt.Errorf("%q never comes round", text)
	}
	return nil
}

func (s Schedule) String() string { return s.text }

// LongestInterval is the most time that can pass between two runs; zero when there is no schedule.
func (s Schedule) LongestInterval() time.Duration {
	if s.cron == nil {
		return s.every.AtMost()
	}
	// Every day that has runs has the same ones, so only the first is walked run by run.
	var longest time.Duration
	first := s.cron.Next(calendarStart.Add(-time.Second))
	last := first
	for next := s.cron.Next(last); next.YearDay() == first.YearDay() && next.Year() == first.Year(); next = s.cron.Next(last) {
		longest = max(longest, next.Sub(last))
		last = next
	}
	busy := last.Sub(first)
	end := first.AddDate(4, 0, 1)
	for last.Before(end) {
		next := s.cron.Next(last)
		if next.IsZero() {
			break
		}
		longest = max(longest, next.Sub(last))
		last = next.Add(busy)
	}
	return longest
}

// IsZero reports whether there is no schedule.
func (s Schedule) IsZero() bool { return s.text == "" }

// IsCron reports whether the runs are at set times of day.
func (s Schedule) IsCron() bool { return s.cron != nil }

// Next is when the run after one at t is due.
func (s Schedule) Next(t time.Time) time.Time {
	if s.cron != nil {
		return s.cron.Next(t.UTC())
	}
	return s.every.After(t)
}
