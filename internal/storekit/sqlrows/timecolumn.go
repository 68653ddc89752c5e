package sqlrows

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// TimeKeys is the policy's `time`.
type TimeKeys struct {
	Column string     `json:"column" policy:"required"`
	As     TimeFormat `json:"as"`
	// Zone is that of the times that have none of their own. Left out, it is UTC.
	Zone Zone `json:"zone"`
}

// TimeFormat says how a number or a text holds a time.
type TimeFormat string

// ISO is a text in ISO 8601.
const ISO TimeFormat = "iso"

// timeUnits are the other formats, which count from 1970.
var timeUnits = map[TimeFormat]time.Duration{"seconds": time.Second, "millis": time.Millisecond, "micros": time.Microsecond, "nanos": time.Nanosecond}

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *TimeFormat) UnmarshalText(text []byte) error {
	return retention.OneOf(f, text, "seconds", "millis", "micros", "nanos", ISO)
}

// Zone is a time zone by its name, such as Europe/Berlin.
type Zone string

// UnmarshalText implements encoding.TextUnmarshaler.
func (z *Zone) UnmarshalText(text []byte) error {
	*z = Zone(text)
	if _, err := time.LoadLocation(string(text)); err != nil || *z == "Local" {
		return fmt.Errorf("%q is not a time zone such as Europe/Berlin", text)
	}
	return nil
}

// Times outside these are placeholders, or numbers in another unit than the policy says.
var (
	firstTime = time.Date(1971, time.January, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
)

// IsTime reports whether the column's type is a date or a timestamp.
func (f *Field) IsTime() bool {
	return slices.Contains([]string{"date", "datetime", "timestamp", "timestamptz"}, f.Type)
}

// TimeColumn reads the time of a table's rows.
type TimeColumn struct {
	Field *Field
	table *Relation
	// unit is zero unless the column has numbers.
	unit time.Duration
	zone *time.Location
}

// TimeColumn checks the keys against the column's type.
func (t *Relation) TimeColumn(keys TimeKeys) (TimeColumn, error) {
	f, err := t.Field(keys.Column)
	if err != nil {
		return TimeColumn{}, err
	}
	c := TimeColumn{Field: f, table: t, unit: timeUnits[keys.As]}
	isInstant := f.Type == "timestamptz" || t.Dialect == sqldb.MySQL && f.Type == "timestamp"
	switch {
	case keys.As == "" && !f.IsTime():
		return c, fmt.Errorf("column %q of %s is no date or timestamp, so its time needs `as`: seconds, millis, micros, nanos or iso", f.Name, t)
	case c.unit != 0 && f.IsTime() && t.Dialect != sqldb.SQLite:
		return c, fmt.Errorf("column %q of %s is a %s, so its time takes no `as`", f.Name, t, f.Type)
	case keys.Zone != "" && (isInstant || c.unit != 0):
		return c, fmt.Errorf("column %q of %s holds instants, so its time takes no `zone`", f.Name, t)
	}
	c.zone, err = time.LoadLocation(string(keys.Zone))
	return c, err
}

// Read returns zero for NULL, and for a value that is no time or cannot be right.
func (c TimeColumn) Read(v Value) time.Time {
	var t time.Time
	switch {
	case v.IsNull() || v.class == binary:
	case c.unit != 0:
		t = fromEpoch(v.text, c.unit)
	default:
		t = c.fromText(v.text)
	}
	if t.Before(firstTime) || !t.Before(lastTime) {
		return time.Time{}
	}
	return t.UTC()
}

func fromEpoch(text string, unit time.Duration) time.Time {
	perSecond := int64(time.Second / unit)
	whole, err := strconv.ParseInt(text, 10, 64)
	if err == nil && whole/perSecond < lastTime.Unix() {
		return time.Unix(whole/perSecond, whole%perSecond*int64(unit))
	}
	number, err := strconv.ParseFloat(text, 64)
	seconds := number / float64(perSecond)
	if err == nil && seconds > 0 && seconds < float64(lastTime.Unix()) {
		return time.UnixMicro(int64(seconds * 1e6))
	}
	return time.Time{}
}

func (c TimeColumn) fromText(text string) time.Time {
	// Most are in one of the first two forms.
	t, err := time.Parse("2006-01-02 15:04:05Z07", text)
	if err == nil {
		return t
	}
	local := strings.Replace(strings.TrimSpace(text), "T", " ", 1)
	for _, layout := range []string{time.DateTime, time.DateOnly, "2006-01-02 15:04", "20060102 150405"} {
		t, err = time.ParseInLocation(layout, local, c.zone)
		if err == nil {
			return t
		}
	}
	t, _ = retention.ParseTime(text) // it is zero for what is no time
	return t
}

// Comparable reports whether the server orders the column's values as their times are ordered.
// Text is not: it can be in any zone. Nor is any column of SQLite, which can hold anything.
func (c TimeColumn) Comparable() bool {
	return c.table.Dialect != sqldb.SQLite && c.zone == time.UTC && (c.Field.IsTime() || c.unit != 0 && c.Field.class == integer)
}

// Before is the condition that a row has a readable time before the cutoff. The column must be Comparable.
func (c TimeColumn) Before(cutoff time.Time) string {
	return fmt.Sprintf("%s >= %s AND %[1]s < %[3]s", c.table.Column(c.Field), c.literal(firstTime), c.literal(retention.Latest(cutoff, firstTime)))
}

// literal rounds up to what the column can hold, so that "less than" means the same on the server as here.
func (c TimeColumn) literal(t time.Time) string {
	if c.unit != 0 {
		t = t.Add(c.unit - 1)
		return strconv.FormatInt(t.Unix()*int64(time.Second/c.unit)+int64(t.Nanosecond())/int64(c.unit), 10)
	}
	text := t.Add(time.Microsecond - 1).UTC().Format("2006-01-02 15:04:05.000000")
	if c.Field.Type == "timestamptz" {
		return "TIMESTAMPTZ '" + text + "+00'"
	}
	return "TIMESTAMP '" + text + "'"
}

// GuessFormat returns the format in which a value is a time of recent decades, or nothing.
func GuessFormat(v Value, now time.Time) TimeFormat {
	for _, format := range []TimeFormat{"seconds", "millis", "micros", "nanos", ISO} {
		t := TimeColumn{unit: timeUnits[format], zone: time.UTC}.Read(v)
		if t.After(now.AddDate(-30, 0, 0)) && t.Before(now.AddDate(10, 0, 0)) {
			return format
		}
	}
	return ""
}
