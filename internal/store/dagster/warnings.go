package dagster

import (
	"fmt"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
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
	key := warningKey{d.status, causeOf(d.reason)}
	if w[key] == nil {
		w[key] = &warning{ID: r.id, Run: r.run, File: file}
	}
	w[key].Rows++
}

func (w warnings) report(run retention.Run) {
	for _, warn := range []struct {
		warningKey
		topic, format string
	}{
		{warningKey{retention.Due, causeOf(forRetry.ofRun(""))}, "retries",
			"A retry from failure will not find the outputs that are due (%s). Set protect: {retries: true} to keep them."},
		{warningKey{retention.Due, causeOf(fannedOut.ofRun(""))}, "retries",
			"A re-execution will read the dynamic outputs that are due as empty (%s). Set protect: {retries: true} to keep them."},
		{warningKey{retention.Due, causeOf(lastAttempt.of(assetPartition{}.String()))}, "partition_status",
			"Failed partitions will show as missing or materialized once their planned materializations go (%s). Set protect: {partition_status: true} to keep them."},
		{warningKey{retention.Blocked, badLevel}, "unreadable_level",
			"Log entries whose level cannot be read will stay (%s). Correct or delete those rows of event_logs."},
		{warningKey{retention.Blocked, badTime}, "unreadable_time",
			"Events whose timestamp cannot be read will stay (%s). Correct or delete those rows of event_logs."},
		{warningKey{retention.Blocked, noType}, "untyped_event",
			"Framework events without a dagster_event_type will stay (%s). Correct or delete those rows of event_logs."},
	} {
		found := w[warn.warningKey]
		if found != nil {
			example := fmt.Sprintf("%d in all, such as row %d of %s%s", found.Rows, found.ID, runPrefix, found.Run)
			storekit.Notef(run, retention.Warning, warn.topic, *found, warn.format, example)
		}
	}
}
