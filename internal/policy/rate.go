package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Rate is how many items a store may be asked about in a length of time. The zero Rate is no cap.
type Rate struct {
	Items int64
	Per   time.Duration
}

var ratePattern = regexp.MustCompile(`^(\d{1,9})\s*(?:(?:/|per\s)\s*([a-z]+))?$`)

var rateUnits = map[string]time.Duration{
	"": time.Second, "s": time.Second, "sec": time.Second, "second": time.Second,
	"min": time.Minute, "minute": time.Minute, "h": time.Hour, "hr": time.Hour, "hour": time.Hour,
}

// UnmarshalText reads 500/s, 30_000/min or 1000000/h. A bare number is by the second.
func (r *Rate) UnmarshalText(text []byte) error {
	match := ratePattern.FindStringSubmatch(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(string(text))), "_", ""))
	if match != nil {
		r.Items, _ = strconv.ParseInt(match[1], 10, 64) // the pattern allows only digits
		r.Per = rateUnits[match[2]]
	}
	if r.Items == 0 || r.Per == 0 {
		return fmt.Errorf("%q is not a number of items from 1 up, such as 500/s, 30_000/min or 1_000_000/h", text)
	}
	return nil
}

// IsZero reports whether there is no cap.
func (r Rate) IsZero() bool { return r.Items == 0 }

// InOneSecond is how many items the rate allows in a second, and at least one.
func (r Rate) InOneSecond() int64 { return max(r.Items/int64(r.Per/time.Second), 1) }

// TimeFor is how long some items must take.
func (r Rate) TimeFor(items int64) time.Duration {
	return time.Duration(float64(r.Per) * float64(items) / float64(r.Items))
}
