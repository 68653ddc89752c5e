package mongodb

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/retention"
)

// fault is one reason for which documents cannot be read. It is a note's Data.
type fault struct {
	Rule      string `json:"rule"`
	Reason    string `json:"reason"`
	Documents int64  `json:"documents"`
	Example   string `json:"example"`

	last string
}

// faults counts the documents that a scan had to keep.
type faults []*fault

func (fs *faults) add(reason, name string) {
	i := slices.IndexFunc(*fs, func(f *fault) bool { return f.Reason == reason })
	if i < 0 {
		i = len(*fs)
		*fs = append(*fs, &fault{Reason: reason, Example: name})
	}
	// A child with several parents is reported once for each, in a row.
	f := (*fs)[i]
	if f.last != name {
		f.Documents++
		f.last = name
	}
}

func (fs faults) report(run retention.Run, r *rule) {
	kept := "kept"
	if len(r.Children) > 0 {
		kept = "kept with the whole conversation"
	}
	for _, f := range fs {
		f.Rule = r.Name
		note(run, retention.Warning, "unreadable", f, "rule %s: %s: %s %s, such as %s", r.Name, f.Reason, counted(f.Documents, "document"), kept, f.Example)
	}
}

// note adds a line to the report, with its figures for programs.
func note[T any](run retention.Run, level retention.Level, topic string, figures T, format string, args ...any) {
	data, _ := json.Marshal(figures) // they are plain numbers and text
	run.Note(retention.Note{Level: level, Topic: topic, Text: fmt.Sprintf(format, args...), Data: data})
}

func counted[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }
