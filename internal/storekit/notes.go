package storekit

import (
	"fmt"
	"strings"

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
