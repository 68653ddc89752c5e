package server

import (
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// parseTime refuses the year 0026, which is what a browser's date field makes of 26.
func parseTime(text string) (time.Time, error) {
	t, err := retention.ParseTime(text)
	if err == nil && t.Year() < 1000 {
		return t, fmt.Errorf("%s is in the year %d; write the year with four digits", text, t.Year())
	}
	return t, err
}

// parsePeriod leaves an end that is not given as zero. A date alone as the last end includes that whole day.
func parsePeriod(first, last string) (from, to time.Time, err error) {
	if first != "" {
		from, err = parseTime(first)
	}
	if last == "" || err != nil {
		return from, to, err
	}
	to, err = parseTime(last)
	if _, notDate := time.Parse(time.DateOnly, strings.TrimSpace(last)); notDate == nil {
		to = to.Add(retention.Day - time.Nanosecond)
	}
	return from, to, err
}
