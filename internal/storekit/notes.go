package storekit

import (
	"encoding/json"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/retention"
)

// Notef adds a line to the report, with its figures for programs. They must be plain numbers and text.
func Notef[T any](run retention.Run, level retention.Level, topic string, figures T, format string, args ...any) {
	data, _ := json.Marshal(figures) // plain numbers and text cannot fail
	run.Note(retention.Note{Level: level, Topic: topic, Text: fmt.Sprintf(format, args...), Data: data})
}

// Counted gives "1 document" or "2 documents".
func Counted[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }
