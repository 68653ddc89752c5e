package duckcli

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

var intervalUnits = []struct {
	length retention.Duration
	names  string
}{
	{retention.Duration{Months: 1200}, "c cent century centuries"},
	{retention.Duration{Months: 120}, "dec decs decade decades"},
	{retention.Duration{Months: 12}, "y yr yrs year years"},
	{retention.Duration{Months: 3}, "quarter quarters"},
	{retention.Duration{Months: 1}, "mon mons month months"},
	{retention.Span(7 * retention.Day), "w week weeks"},
	{retention.Span(retention.Day), "d day days"},
	{retention.Span(time.Hour), "h hr hrs hour hours"},
	{retention.Span(time.Minute), "m min mins minute minutes"},
	{retention.Span(time.Second), "s sec secs second seconds"},
	{retention.Span(time.Millisecond), "ms msec msecs msecond mseconds millisecond milliseconds"},
	{retention.Span(time.Microsecond), "us usec usecs usecond useconds microsecond microseconds"},
}

var (
	intervalTerm  = regexp.MustCompile(`^\s*(\d+(?:\.\d*)?)\s*([a-z]+)`)
	intervalClock = regexp.MustCompile(`^\s*(\d+):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$`)
)

// ParseInterval reads an interval as DuckDB does, where 1m is a minute. DuckDB also takes
// -1 day and 1 day ago, which put the cutoff in the future; they are refused here.
func ParseInterval(text string) (retention.Duration, error) {
	rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "@")
	if strings.Contains(rest, "-") || strings.HasSuffix(rest, "ago") {
		return retention.Duration{}, fmt.Errorf("%q is negative, which would put the cutoff in the future", text)
	}
	invalid := fmt.Errorf("%q is not a DuckDB interval such as 90 days, 1 week or 1 year 2 months", text)
	var months, nanos float64
	for first := true; first || rest != ""; first = false {
		clock := intervalClock.FindStringSubmatch(rest)
		if clock != nil {
			rest = fmt.Sprintf("%sh %sm 0%ss", clock[1], clock[2], clock[3])
		}
		term := intervalTerm.FindStringSubmatch(rest)
		if term == nil {
			return retention.Duration{}, invalid
		}
		rest = rest[len(term[0]):]
		n, _ := strconv.ParseFloat(term[1], 64)
		unit, known := intervalUnit(term[2])
		if !known {
			return retention.Duration{}, invalid
		}
		whole, part := math.Modf(n * float64(unit.Months))
		months, nanos = months+whole, nanos+n*float64(unit.Fixed)
		if unit.Months <= 3 { // a part of a year is cut to whole months, and a part of a month to whole days
			nanos += math.Floor(part*30+1e-9) * float64(retention.Day)
		}
	}
	if months > 12*250 || nanos > float64(250*365*retention.Day) {
		return retention.Duration{}, fmt.Errorf("%q is longer than 250 years", text)
	}
	return retention.Duration{Months: int(months), Fixed: time.Duration(math.Round(nanos))}, nil
}

func intervalUnit(name string) (retention.Duration, bool) {
	for _, unit := range intervalUnits {
		if slices.Contains(strings.Fields(unit.names), name) {
			return unit.length, true
		}
	}
	return retention.Duration{}, false
}
