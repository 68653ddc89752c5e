package cli

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

// lakeJob is one verb's work. It takes the engine's path, and so has holds, the lease and the audit log.
type lakeJob struct {
	verb, stage string
	job         ducklake.Job
	// planned, if set, sees the stage's due items before any is acted on.
	planned func([]retention.Item) error
}

// run returns the stage's items that were done, or under --dry-run would be. With an error, some may have been.
func (v *lakeVerbs) run(ctx context.Context, t lakeTarget, j lakeJob) (items []retention.Item, err error) {
	config := t.config
	j.job.MinAge, j.job.Direct = config.Job.MinAge, true
	config.Job = j.job
	stores := []policy.Store{{Name: t.name, Kind: ducklake.Kind.Name, Config: &config}}
	var due []retention.Item
	see := func(plan *engine.Plan) error {
		err := plan.Each(func(e engine.Entry) error {
			if e.Rule.Stage == j.stage && e.Status == retention.Due {
				due = append(due, e.Item)
			}
			return nil
		})
		if err == nil && j.planned != nil && len(due) > 0 {
			err = j.planned(due)
		}
		return err
	}
	var report *engine.Report
	if v.dryRun {
		err = v.WithReadingEngine(ctx, t.policy, func(e *engine.Engine) error {
			plan, err := e.Plan(ctx, engine.PlanRequest{Stores: stores, AdHoc: true})
			if err != nil {
				return err
			}
			defer plan.Close()
			err = see(plan)
			items, report = due, plan.Report()
			return err
		})
	} else {
		request := engine.ApplyRequest{Command: "ducklake " + j.verb, Stores: stores, AdHoc: true, OnDone: func(stage string, done retention.Batch) {
			if stage == j.stage {
				items = append(items, done.Items...)
			}
		}}
		if j.planned != nil {
			request.Confirm = see
		}
		err = v.WithEngine(ctx, t.policy, func(e *engine.Engine) (err error) {
			report, err = e.Apply(ctx, request)
			return err
		})
	}
	return items, errors.Join(err, v.troubles(report, j.stage))
}

// troubles says what a job had to leave, and returns its failure.
func (v *lakeVerbs) troubles(report *engine.Report, stage string) error {
	if report == nil {
		return nil
	}
	store := report.Stores[0]
	v.Notes(v.Stderr, "", store.Notes)
	for _, rule := range report.Rules {
		for _, reason := range slices.Sorted(maps.Keys(rule.Reasons)) {
			if rule.Stage == stage {
				v.Warn("left %s as is: %s", cmdkit.Plural(rule.Reasons[reason], "item"), reason)
			}
		}
	}
	if store.Error != "" {
		return errors.New(store.Error)
	}
	return nil
}

// conclude shows the rows of a job, even of one that failed part-way, and sums them up on stderr.
func conclude[Row any](v *lakeVerbs, rows []Row, failure error, show func([]Row) error, did, would, noun string) error {
	if failure != nil && len(rows) == 0 {
		return failure
	}
	if err := show(rows); err != nil {
		return errors.Join(failure, err)
	}
	if v.dryRun {
		did = "Dry run: would " + would
	}
	v.Log("%s %s.", did, cmdkit.Plural(int64(len(rows)), noun))
	return failure
}
