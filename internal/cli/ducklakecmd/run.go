package ducklakecmd

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

// run takes a step through the engine; see verb.Lake.Run.
func (v *commands) run(ctx context.Context, p *policy.Policy, store policy.Store, step verb.Step) (items []retention.Item, err error) {
	stores := []policy.Store{store}
	var due []retention.Item
	see := func(plan *engine.Plan) error {
		err := plan.Each(func(e engine.Entry) error {
			if e.Rule.Stage == step.Stage && e.Status == retention.Due {
				due = append(due, e.Item)
			}
			return nil
		})
		if err == nil && step.Planned != nil && len(due) > 0 {
			err = step.Planned(due)
		}
		return err
	}
	var report *engine.Report
	if v.dryRun {
		err = v.WithReadingEngine(ctx, p, func(e *engine.Engine) error {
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
		request := engine.ApplyRequest{Command: "ducklake " + step.Verb, Stores: stores, AdHoc: true, OnDone: func(stage string, done retention.Batch) {
			if stage == step.Stage {
				items = append(items, done.Items...)
			}
		}}
		if step.Planned != nil {
			request.Confirm = see
		}
		err = v.WithEngine(ctx, p, func(e *engine.Engine) (err error) {
			report, err = e.Apply(ctx, request)
			return err
		})
	}
	return items, errors.Join(err, v.troubles(report, step.Stage))
}

// troubles says what a job had to leave, and returns its failure.
func (v *commands) troubles(report *engine.Report, stage string) error {
	if report == nil {
		return nil
	}
	store := report.Stores[0]
	v.StoreNotes(v.Stderr, "", store.Notes)
	for _, rule := range report.Rules {
		for _, reason := range slices.Sorted(maps.Keys(rule.Reasons)) {
			if rule.Stage == stage {
				v.Log("note: left %s as is: %s", cmdkit.Plural(rule.Reasons[reason], "item"), reason)
			}
		}
	}
	if store.Error != "" {
		return errors.New(store.Error)
	}
	return nil
}

// conclude shows the rows of a job, even of one that failed part-way, and sums them up on stderr.
func conclude[Row any](v *commands, rows []Row, failure error, show func([]Row) error, did, would, noun string) error {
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
