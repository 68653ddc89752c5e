package retention

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Day is the length of a day in UTC.
const Day = 24 * time.Hour

// maxYears keeps the fixed part of a Duration inside time.Duration's range.
const maxYears = 250

// Duration is a length of time whose months are calendar months in UTC.
type Duration struct {
	Months int
	Fixed  time.Duration
}

// Span returns a Duration with no calendar part.
func Span(d time.Duration) Duration { return Duration{Fixed: d} }

// IsZero reports whether d is no time at all.
func (d Duration) IsZero() bool { return d == Duration{} }

// Before returns the instant d before t.
func (d Duration) Before(t time.Time) time.Time { return addMonths(t, -d.Months).Add(-d.Fixed) }

// After returns the instant d after t.
func (d Duration) After(t time.Time) time.Time { return addMonths(t, d.Months).Add(d.Fixed) }

// AtMost is a time that d never exceeds: each year counts as 366 days, and each further month as 31.
func (d Duration) AtMost() time.Duration {
	return time.Duration(d.Months/12*366+d.Months%12*31)*Day + d.Fixed
}

// AtLeast is a time that d never falls short of: each year counts as 365 days, and each further month as 28.
func (d Duration) AtLeast() time.Duration {
	return time.Duration(d.Months/12*365+d.Months%12*28)*Day + d.Fixed
}

// Covers reports whether d is at least as long as other, whatever day they start on.
func (d Duration) Covers(other Duration) bool {
	common := min(d.Months, other.Months)
	d.Months -= common
	other.Months -= common
	return d.AtLeast() >= other.AtMost()
}

// addMonths clamps to the month's end, where time.AddDate would spill into the next month.
func addMonths(t time.Time, months int) time.Time {
	t = t.UTC()
	if months == 0 { // the usual case, which a scan meets once for each item
		return t
	}
	first := t.AddDate(0, 0, 1-t.Day()).AddDate(0, months, 0)
	last := first.AddDate(0, 1, -1).Day()
	return first.AddDate(0, 0, min(t.Day(), last)-1)
}

// String gives the one spelling that ParseDuration reads back as d.
func (d Duration) String() string {
	var parts []string
	add := func(n int64, unit string) {
		if n != 0 {
			parts = append(parts, strconv.FormatInt(n, 10)+unit)
		}
	}
	add(int64(d.Months/12), "y")
	add(int64(d.Months%12), "mo")
	add(int64(d.Fixed/Day), "d")
	add(int64(d.Fixed%Day/time.Hour), "h")
	add(int64(d.Fixed%time.Hour/time.Minute), "min")
	rest := d.Fixed % time.Minute
	if rest != 0 || len(parts) == 0 {
		parts = append(parts, strconv.FormatFloat(float64(rest)/float64(time.Second), 'f', -1, 64)+"s")
	}
	return strings.Join(parts, " ")
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

const spellings = "write it like 30d, 90 days, 1 week, 6mo, 3y 1mo, 1h30m or P30D"

var (
	durationTerm = regexp.MustCompile(`^ ?(\d[\d_]*(?:\.\d+)?) ?([a-z]+)(?:, | and )?`)
	isoDuration  = regexp.MustCompile(`^p(?:(\d+)y)?(?:(\d+)m)?(?:(\d+)w)?(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?$`)
	bareNumber   = regexp.MustCompile(`^[\d_.]+$`)
	thousands    = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
	isoUnits     = []string{"y", "mo", "w", "d", "h", "min", "s"}
)

func durationUnit(name string) (Duration, bool) {
	switch name {
	case "y", "yr", "yrs", "year", "years":
		return Duration{Months: 12}, true
	case "mo", "mos", "mon", "mons", "month", "months":
		return Duration{Months: 1}, true
	case "w", "wk", "wks", "week", "weeks":
		return Span(7 * Day), true
	case "d", "day", "days":
		return Span(Day), true
	case "h", "hr", "hrs", "hour", "hours":
		return Span(time.Hour), true
	case "m", "min", "mins", "minute", "minutes":
		return Span(time.Minute), true
	case "s", "sec", "secs", "second", "seconds":
		return Span(time.Second), true
	case "ms":
		return Span(time.Millisecond), true
	}
	return Duration{}, false
}

// ParseDuration reads 30d, "90 days", "3y 1mo", 1h30m or P30D, in any letter case.
func ParseDuration(text string) (Duration, error) {
	d, err := parseDuration(strings.Join(strings.Fields(strings.ToLower(text)), " "))
	if err != nil {
		return Duration{}, fmt.Errorf("%q %w; %s", text, err, spellings)
	}
	return d, nil
}

var errNotDuration = errors.New("is not a duration")

func parseDuration(s string) (Duration, error) {
	switch {
	case strings.HasPrefix(s, "-"):
		return Duration{}, errors.New("is negative")
	case bareNumber.MatchString(s):
		return Duration{}, errors.New("has no unit")
	}
	iso := isoDuration.FindStringSubmatch(s)
	if iso != nil {
		s = ""
		for i, n := range iso[1:] {
			if n != "" {
				s += n + isoUnits[i]
			}
		}
	}
	if s == "" {
		return Duration{}, errNotDuration
	}
	var months, nanos float64
	var fixed time.Duration // nanos is only for the range: it is too coarse for years and milliseconds at once
	var loneM string
	seen := map[Duration]bool{}
	for s != "" {
		term := durationTerm.FindStringSubmatch(s)
		if term == nil {
			return Duration{}, errNotDuration
		}
		s = s[len(term[0]):]
		unit, known := durationUnit(term[2])
		n, err := strconv.ParseFloat(strings.ReplaceAll(term[1], "_", ""), 64)
		switch {
		case !known || err != nil:
			return Duration{}, errNotDuration
		case seen[unit]:
			return Duration{}, errors.New("gives one unit twice")
		case thousands.MatchString(term[1]) && unit.Fixed != time.Second:
			return Duration{}, errors.New("is ambiguous: the point could mark a fraction or thousands")
		case term[2] == "m":
			loneM = term[1]
		}
		seen[unit] = true
		months += n * float64(unit.Months)
		nanos += n * float64(unit.Fixed)
		whole, fraction := math.Modf(n)
		fixed += time.Duration(whole)*unit.Fixed + time.Duration(math.Round(fraction*float64(unit.Fixed)))
	}
	switch {
	case loneM != "" && !seen[Span(time.Hour)] && !seen[Span(time.Second)]:
		return Duration{}, fmt.Errorf("is ambiguous: say %smin for minutes or %smo for months", loneM, loneM)
	case months != math.Trunc(months):
		return Duration{}, errors.New("is not a whole number of months")
	case months/12+nanos/float64(365*Day) > maxYears:
		return Duration{}, fmt.Errorf("is longer than %d years", maxYears)
	}
	return Duration{Months: int(months), Fixed: fixed}, nil
}
