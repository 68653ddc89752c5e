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
	if !strings.ContainsAny(s.text, "*@") && len(strings.Fields(s.text)) < 5 {
		if s.every, err = retention.ParseDuration(s.text); err == nil && s.every.IsZero() {
			return fmt.Errorf("%q is no time at all", text)
		}
		return err
	}
	if s.cron, err = cron.ParseStandard(s.text); err != nil {
		return fmt.Errorf("%q is not a cron line: %w", text, err)
	}
	if s.cron.Next(calendarStart).IsZero() {
		return fmt.Errorf("%q never comes round", text)
	}
	return nil
}

func (s Schedule) String() string { return s.text }

// LongestGap is the most time that can pass between two runs; zero when there is no schedule.
func (s Schedule) LongestGap() time.Duration {
	if s.cron == nil {
		return time.Duration(s.every.Months/12*366+s.every.Months%12*31)*retention.Day + s.every.Fixed
	}
	var longest time.Duration
	at := s.cron.Next(calendarStart)
	for end := at.AddDate(4, 0, 1); at.Before(end); {
		next := s.cron.Next(at)
		if next.IsZero() {
			break
		}
		longest, at = max(longest, next.Sub(at)), next
	}
	return longest
}
