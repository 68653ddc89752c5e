package storekit

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/retention"
)

// Notef adds a line to the report, with its figures for programs. They must be plain numbers and text.
func Notef[T any](run retention.Run, level retention.Level, topic string, figures T, format string, args ...any) {
	run.Note(retention.Note{Level: level, Topic: topic, Text: fmt.Sprintf(format, args...), Data: Encode(figures)})
}

// Counted gives "1 document" or "2 documents".
func Counted[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }

// Patterns spells a rule's selector for its summary.
func Patterns(globs retention.Globs) string {
	return strings.Join(Map(globs, retention.Glob.String), ", ")
}

// FirstFew names the first few of a list, and counts the rest.
func FirstFew(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

// PolicyNumber writes a number as the policy takes it, such as 10_000.
func PolicyNumber(n int64) string { return strings.ReplaceAll(humanize.Comma(n), ",", "_") }

// RoughRate writes a measured rate with three significant digits, and no exponent.
func RoughRate(rate float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(rate, 'g', 3, 64), 64) // it was a number before
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// RoughSpan writes a measured length of time in its two largest units.
func RoughSpan(span time.Duration) string {
	unit := time.Millisecond
	switch {
	case span >= retention.Day:
		unit = time.Hour
	case span >= time.Hour:
		unit = time.Minute
	case span >= 10*time.Second:
		unit = time.Second
	}
	return retention.Span(span.Round(unit)).String()
}
