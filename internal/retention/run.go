package retention

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Run is what a stage needs to know of the run that it is part of.
type Run struct {
	ID string
	// Store is the store's name in the policy.
	Store string
	// Now is the plan's one instant, from which every age counts, also in a later apply.
	Now time.Time
	// AsOf is set when Now is a time that the user asked about, and nothing will be applied.
	AsOf bool
	// Clock is for stamping what happens, never for deciding what is due.
	Clock Clock
	// Interval is the longest time between two scheduled runs; zero when the policy has no schedule.
	Interval time.Duration
	Holds    Holds
	// HeldPeople are those that Holds name. A kind that finds people by their fields gives each of their items its PersonNames.
	HeldPeople People
	// Erasing are the people of the open requests that need no approval.
	Erasing People
	// HoldArchive names the archive that takes the copies of held items. It is empty where the policy has none.
	HoldArchive string
	Minimums    Minimums
	Restored    RestoredUntil
	// FirstDeleted has, for each record in Restored, when it was archived and so first left the store.
	// That is its Times.Deleted. It is zero where the restore did not note it.
	FirstDeleted map[ID]time.Time
	// ArchivedBy has the rule that archived each of them. Its obligations bind the record, whatever it selects today.
	ArchivedBy map[ID]string
	Memos      Memos
	// KindMemos are shared by all the stores of this kind that use the state, in the policy or not.
	KindMemos Memos
	// Places has a memo for each place that has had data and that the server may stop listing, such as a deleted
	// repository's files. Inspect looks at each. One is forgotten when it is seen empty, or retired by its key.
	Places Memos
	// Note adds a line to the report.
	Note func(Note)
	// Copy and Intact are nil unless the store was opened to write.
	Copy   Copy
	Intact Intact
	// HasCopy works in a plan too.
	HasCopy HasCopy
}

// Infof adds a plain note to the report.
func (r Run) Infof(topic, format string, args ...any) {
	r.Note(Note{Level: Info, Topic: topic, Text: fmt.Sprintf(format, args...)})
}

// Warnf adds a warning to the report. It is two short sentences: what will happen, and what to do.
func (r Run) Warnf(topic, format string, args ...any) {
	r.Note(Note{Level: Warning, Topic: topic, Text: fmt.Sprintf(format, args...)})
}

// Failf says that a part of the store was left out. The rest goes on, and the store ends as failed.
func (r Run) Failf(topic, format string, args ...any) {
	r.Note(Note{Level: Failure, Topic: topic, Text: fmt.Sprintf(format, args...)})
}

// Memos are what a store must remember between runs. They follow its identity, not its name.
// Writes are durable on return, and are dropped under --as-of.
type Memos interface {
	// Load returns the memos whose keys start with prefix.
	Load(ctx context.Context, prefix string) (map[string]string, error)
	// Save writes all the memos or none. An empty value removes its memo.
	Save(ctx context.Context, memos map[string]string) error
}

// Level is how much a note matters.
type Level string

// The levels of a note.
const (
	Info    Level = "info"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Note is something a reader of the report should know.
type Note struct {
	Level Level `json:"level"`
	// Topic is a stable word for programs; Text may be reworded.
	Topic string `json:"topic"`
	Text  string `json:"text"`
	// Data holds the figures in Text, for programs.
	Data json.RawMessage `json:"data,omitempty"`
}

// Notes are all the notes of one store's part in a command.
type Notes []Note

// Add leaves out a note that has been made already.
func (ns *Notes) Add(note Note) {
	if !slices.ContainsFunc(*ns, func(earlier Note) bool { return earlier.Text == note.Text }) {
		*ns = append(*ns, note)
	}
}

// Err has the texts of the failures, and is nil when there are none.
func (ns Notes) Err() error {
	var texts []string
	for _, note := range ns {
		if note.Level == Failure {
			texts = append(texts, note.Text)
		}
	}
	if len(texts) == 0 {
		return nil
	}
	return errors.New(strings.Join(texts, "; "))
}

type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// Transient marks an error after which nothing has changed and the same call may succeed.
// The engine retries Check, Act and Look on it.
func Transient(err error) error {
	if err == nil {
		return nil
	}
	return transientError{err}
}

// IsTransient reports whether err was marked by Transient.
func IsTransient(err error) bool { return errors.As(err, &transientError{}) }
