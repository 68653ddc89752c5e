package dagster

import (
	"bytes"
	"iter"
	"strconv"
	"time"
)

// Levels below zero say why a row has none.
const (
	unreadableLevel = -1
	// frameworkLevel marks a framework event. Its level is 10 too, and must never select it.
	frameworkLevel = -2
)

// entry is what the JSON in event_logs.event says of itself.
type entry struct {
	level int
	// epoch is zero if it cannot be read.
	epoch time.Time
}

// readEntry takes what it can from any text. A JSON parser would refuse all of an entry for a NaN or a cut-off end.
func readEntry(text []byte) entry {
	e := entry{level: unreadableLevel}
	levels, framework := 0, false
	for key, value := range members(text) {
		switch string(key) {
		case "level":
			e.level = parseLevel(value)
			levels++
		case "dagster_event":
			framework = bytes.HasPrefix(value, []byte("{"))
		case "timestamp":
			e.epoch = epochTime(string(scalar(value)))
		}
	}
	if framework {
		e.level = frameworkLevel
	} else if levels > 1 {
		e.level = unreadableLevel
	}
	return e
}

const blanks = " \t\r\n"

// members yields each key of the outermost object, with all the text after its colon.
func members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for i, depth := 0, 0; i < len(text); i++ {
			switch text[i] {
			case '{', '[':
				depth++
			case '}', ']':
				depth--
			case '"':
				start := i + 1
				for i++; i < len(text) && text[i] != '"'; i++ {
					if text[i] == '\\' {
						i++
					}
				}
				if i >= len(text) || depth > 1 {
					continue
				}
				value, isKey := bytes.CutPrefix(bytes.TrimLeft(text[i+1:], blanks), []byte(":"))
				if isKey && !yield(text[start:i], bytes.TrimLeft(value, blanks)) {
					return
				}
			}
		}
	}
}

// scalar returns the value that text starts with, or nothing if its end is missing: a cut-off 10 may have been 100.
func scalar(text []byte) []byte {
	return text[:max(bytes.IndexAny(text, ",}"+blanks), 0)]
}

func parseLevel(text []byte) int {
	level, err := strconv.ParseUint(string(scalar(text)), 10, 16)
	if err != nil {
		return unreadableLevel
	}
	return int(level)
}

// maxZoneOffset is beyond the furthest that a local time is from UTC.
const maxZoneOffset = 15 * time.Hour

// trueTime returns the entry's own time where a time zone explains why the column differs from it.
// Old versions of Dagster wrote local time there, and MySQL shifts it by the zone of the writer's session.
func (e entry) trueTime(stamp time.Time) time.Time {
	offset := stamp.Sub(e.epoch).Abs()
	zone := offset.Round(15 * time.Minute)
	if e.epoch.IsZero() || stamp.IsZero() || zone == 0 || zone >= maxZoneOffset || (offset-zone).Abs() > time.Second {
		return stamp
	}
	return e.epoch
}
