package dagster

import (
	"encoding/json"
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
)

// warnings count the rows that a plan should explain, by their decision's status and reason.
type warnings map[warningKey]*warning

type warningKey struct {
	status retention.Status
	reason string
}

type warning struct {
	Rows int64 `json:"rows"`
	// The first of them is the example.
	ID   int64  `json:"example_id"`
	Run  string `json:"example_run"`
	File string `json:"example_file,omitempty"`
}

func (w warnings) count(file string, r row, d decision) {
	if d.reason == "" {
		return
	}
	key := warningKey{d.status, d.reason}
	if w[key] == nil {
		w[key] = &warning{ID: r.id, Run: r.run, File: file}
	}
	w[key].Rows++
}

var warningTexts = []struct {
	warningKey
	topic, text string
}{
	{warningKey{retention.Due, forRetry}, "retries", "STEP_OUTPUT events of failed or cancelled runs, or of the ancestors of runs that have not succeeded, are due. " +
		"Without them a retry from failure cannot find those outputs, and skips dynamic steps. protect: {retries: true} keeps them"},
	{warningKey{retention.Due, fannedOut}, "retries", "STEP_OUTPUT events of dynamic outputs are due. " +
		"Without them a re-execution reads those outputs as empty. protect: {retries: true} keeps them"},
	{warningKey{retention.Due, lastAttempt}, "partition_status", "ASSET_MATERIALIZATION_PLANNED events with no later materialization are due. " +
		"Without them a failed partition can show as missing or as materialized. protect: {partition_status: true} keeps them"},
	{warningKey{retention.Blocked, badLevel}, "unreadable_level", "log entries are kept because their level cannot be read"},
	{warningKey{retention.Blocked, badTime}, "unreadable_time", "rows are kept because their timestamp cannot be read"},
	{warningKey{retention.Blocked, noType}, "untyped_event", "framework events are kept because they have no dagster_event_type"},
}

func (w warnings) report(run retention.Run) {
	for _, e := range warningTexts {
		found := w[e.warningKey]
		if found != nil {
			text := fmt.Sprintf("%s (%d in all, such as row %d of %s%s)", e.text, found.Rows, found.ID, runPrefix, found.Run)
			run.Note(retention.Note{Level: retention.Warning, Topic: e.topic, Text: text, Data: json.RawMessage(encode(*found))})
		}
	}
}
