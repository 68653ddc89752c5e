package demo

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	dagster "github.com/keeptil/keeptil/internal/store/dagster/sample"
)

// dagsterSample is a SQLite instance with a job that has run every ten days. One run failed, and one never finished.
func dagsterSample(ctx context.Context, at workspace) (sample, error) {
	instance := dagster.Instance{Home: filepath.Join(at.dir, "dagster_home")}
	if err := instance.Create(ctx); err != nil {
		return sample{}, err
	}
	for days := 95; days > 0; days -= 10 {
		status := map[int]string{45: "FAILURE", 75: "STARTED"}[days]
		if status == "" {
			status = "SUCCESS"
		}
		if err := instance.Add(ctx, ordersRun(at.now.AddDate(0, 0, -days), status)); err != nil {
			return sample{}, err
		}
	}
	return sample{store: `
pipelines:
  kind: dagster
  home: dagster_home        # the default windows: 7 days for DEBUG, 60 for INFO and WARNING, 30 for events
  reclaim: vacuum
`}, nil
}

func ordersRun(start time.Time, status string) dagster.Run {
	day := start.UTC().Format(time.DateOnly)
	run := dagster.Run{ID: "orders-" + day, Status: status}
	add := func(e dagster.Event) {
		e.Time = start.Add(time.Duration(len(run.Events)) * time.Second)
		run.Events = append(run.Events, e)
	}
	emit := func(types ...string) {
		for _, kind := range types {
			add(dagster.Event{Level: 10, Type: kind})
		}
	}
	add(dagster.Event{Level: 10, Type: "ASSET_MATERIALIZATION_PLANNED", Asset: "orders", Partition: day})
	emit("PIPELINE_START", "ENGINE_EVENT", "STEP_START")
	for page := range 40 {
		add(dagster.Event{Level: 10, Message: fmt.Sprintf("fetched page %d of the orders of %s", page+1, day)})
	}
	add(dagster.Event{Level: 20, Message: "read 4,000 orders"})
	add(dagster.Event{Level: 30, Message: "12 orders have no customer"})
	emit("STEP_OUTPUT", "HANDLED_OUTPUT", "STEP_SUCCESS", "STEP_START", "LOADED_INPUT")
	switch status {
	case "FAILURE":
		add(dagster.Event{Level: 40, Message: "the warehouse refused the connection"})
		emit("STEP_FAILURE", "PIPELINE_FAILURE")
	case "SUCCESS":
		add(dagster.Event{Level: 10, Type: "ASSET_MATERIALIZATION", Asset: "orders", Partition: day})
		emit("STEP_SUCCESS", "PIPELINE_SUCCESS")
	}
	return run
}
