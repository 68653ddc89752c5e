package dagster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// eventType is a value of event_logs.dagster_event_type.
type eventType string

const (
	stepOutput          eventType = "STEP_OUTPUT"
	planned             eventType = "ASSET_MATERIALIZATION_PLANNED"
	materialized        eventType = "ASSET_MATERIALIZATION"
	oldMaterialized     eventType = "STEP_MATERIALIZATION"
	failedToMaterialize eventType = "ASSET_FAILED_TO_MATERIALIZE"
	observed            eventType = "ASSET_OBSERVATION"
)

var defaultTypes = []eventType{"HANDLED_OUTPUT", "LOADED_INPUT", "ENGINE_EVENT", planned, stepOutput}

// prunable is an allow-list, so that a type from a newer Dagster is kept until someone has read what uses it.
var prunable = slices.Concat(defaultTypes, []eventType{
	"STEP_INPUT", "STEP_WORKER_STARTING", "STEP_WORKER_STARTED", "RESOURCE_INIT_STARTED", "RESOURCE_INIT_SUCCESS",
	"PIPELINE_ENQUEUED", "PIPELINE_DEQUEUED", "PIPELINE_STARTING", "PIPELINE_CANCELING",
	"OBJECT_STORE_OPERATION", "ASSET_STORE_OPERATION",
	"HOOK_COMPLETED", "HOOK_ERRORED", "HOOK_SKIPPED", "ALERT_START", "ALERT_SUCCESS", "ALERT_FAILURE",
})

// needed lists the types that go only with their run, by what Dagster builds from them.
var needed = map[string][]eventType{
	"the asset catalog and partition status": {materialized, oldMaterialized, failedToMaterialize},
	"the history of asset checks":            {"ASSET_CHECK_EVALUATION", "ASSET_CHECK_EVALUATION_PLANNED"},
	"retries and step statistics":            {"STEP_START", "STEP_SUCCESS", "STEP_FAILURE", "STEP_SKIPPED", "RESOURCE_INIT_FAILURE"},
	"step statistics":                        {"STEP_UP_FOR_RETRY", "STEP_RESTARTED", "STEP_EXPECTATION_RESULT"},
	"the record of a run":                    {"PIPELINE_START", "PIPELINE_SUCCESS", "PIPELINE_FAILURE", "PIPELINE_CANCELED"},
	"the links to stdout and stderr":         {"LOGS_CAPTURED"},
}

// UnmarshalText accepts only a type that can be pruned.
func (t *eventType) UnmarshalText(text []byte) error {
	given := strings.ToUpper(strings.TrimSpace(string(text)))
	// Dagster shows RUN_* and stores PIPELINE_*.
	*t = eventType(given)
	if strings.HasPrefix(given, "RUN_") {
		*t = eventType("PIPELINE_" + strings.TrimPrefix(given, "RUN_"))
	}
	if *t == observed {
		return fmt.Errorf("%s is never pruned by its type alone; the rule observations takes those that Dagster can do without", given)
	}
	for use, types := range needed {
		if slices.Contains(types, *t) {
			return fmt.Errorf("%s is never pruned from a run: Dagster needs it for %s", given, use)
		}
	}
	if !slices.Contains(prunable, *t) {
		return fmt.Errorf("%q is not an event type that keeptil can prune%s", text, retention.Suggest(string(*t), typeNames(prunable)))
	}
	return nil
}

func typeNames(types []eventType) []string {
	all := make([]string, len(types))
	for i, t := range types {
		all[i] = string(t)
	}
	return all
}
