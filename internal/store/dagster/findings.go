package dagster

import (
	"encoding/json"
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
)

// findings count the rows that a plan should explain, by their verdict's status and reason.
type findings map[findingKey]*finding

type findingKey struct {
	status retention.Status
	reason string
}

type finding struct {
	Rows int64 `json:"rows"`
	// The first of them is the example.
	ID   int64  `json:"example_id"`
	Run  string `json:"example_run"`
	File string `json:"example_file,omitempty"`
}

func (f findings) count(file string, r row, v verdict) {
	if v.reason == "" {
		return
	}
	key := findingKey{v.status, v.reason}
	if f[key] == nil {
		f[key] = &finding{ID: r.id, Run: r.run, File: file}
	}
	f[key].Rows++
}

var explanations = []struct {
	findingKey
	topic, text string
}{
	{findingKey{retention.Due, forRetry}, "retries", "STEP_OUTPUT events of failed or cancelled runs, or of the ancestors of runs that have not succeeded, are due. " +
		"Without them a retry from failure cannot find those outputs, and skips dynamic steps. protect: {retries: true} keeps them"},
	{findingKey{retention.Due, fannedOut}, "retries", "STEP_OUTPUT events of dynamic outputs are due. " +
		"Without them a re-execution reads those outputs as empty. protect: {retries: true} keeps them"},
	{findingKey{retention.Due, lastAttempt}, "partition_status", "ASSET_MATERIALIZATION_PLANNED events with no later materialization are due. " +
		"Without them a failed partition can show as missing or as materialized. protect: {partition_status: true} keeps them"},
	{findingKey{retention.Blocked, badLevel}, "unreadable_level", "log entries are kept because their level cannot be read"},
	{findingKey{retention.Blocked, badTime}, "unreadable_time", "rows are kept because their timestamp cannot be read"},
	{findingKey{retention.Blocked, noType}, "untyped_event", "framework events are kept because they have no dagster_event_type"},
}

func (f findings) report(run retention.Run) {
	for _, e := range explanations {
		if found := f[e.findingKey]; found != nil {
			text := fmt.Sprintf("%s (%d in all, such as row %d of %s%s)", e.text, found.Rows, found.ID, runPrefix, found.Run)
			note(run, retention.Warning, e.topic, text, *found)
		}
	}
}

func note[T finding | space](run retention.Run, level retention.Level, topic, text string, figures T) {
	run.Note(retention.Note{Level: level, Topic: topic, Text: text, Data: json.RawMessage(encode(figures))})
}
