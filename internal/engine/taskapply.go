package engine

import (
	"context"
	"encoding/json"
	"math"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (t *task) apply(ctx context.Context) error {
	stage, err := t.stage(t.order.Stage)
	if err != nil {
		return err
	}
	if preparer, ok := retention.As[retention.Preparer](t.store); ok && t.Verb == prepare {
		prepared, err := preparer.Prepare(ctx, t.run, t.order.Stage, t.Scope, t.shelf)
		for _, next := range t.Then {
			next.Prepared = prepared
			t.result.Next = append(t.result.Next, next)
		}
		return err
	}
	if finisher, ok := retention.As[retention.Finisher](t.store); ok && t.Verb == finish {
		return finisher.Finish(ctx, t.run, t.order.Stage, t.Done)
	}
	if spreader, ok := t.spreader(); ok && t.Verb == applyShare {
		stage = partOfStage{stage, t, spreader}
	}
	run := &stageRun{session: t.session, stage: stage, info: stage.Info(), plan: t.plan}
	t.plan.addRules(run.info)
	for _, rule := range t.plan.Rules {
		rule.Outcome = &Outcome{}
	}
	batches, err := newSpool(t.State.Dir())
	if err != nil {
		return err
	}
	defer batches.file.Close()
	if err := t.shelf.fetch(ctx, t.Batches, batches); err != nil {
		return err
	}
	var earlier map[string]retention.Tally
	if t.again {
		if earlier, err = t.takeOver(ctx); err != nil {
			return err
		}
	}
	err = run.apply(ctx, batches.batches(extent{End: batches.size}))
	run.reportFailure()
	t.result.Behind = run.behind
	for _, rule := range t.plan.Rules { // what an earlier try did, this one found gone
		done := earlier[rule.Rule]
		if rule.Done.Add(done); done.Items > rule.Skipped.Items {
			done = rule.Skipped
		}
		rule.Skipped = rule.Skipped.Without(done)
	}
	return err
}

// takeOver settles what earlier tries at the task left open, and returns all that they did, by rule.
func (t *task) takeOver(ctx context.Context) (map[string]retention.Tally, error) {
	ours := func(r audit.Record) bool { return r.Facts[taskFact] == t.tags[taskFact] }
	var err error
	if t.Verb == applyWhole {
		err = t.settle(ctx)
	} else { // other tasks' open intents are in flight
		err = t.settleThose(ctx, ours)
	}
	if err != nil {
		return nil, err
	}
	done, intents := map[string]retention.Tally{}, map[int64]bool{}
	return done, t.State.Read(ctx, func(tx state.Tx) error {
		return tx.EachRecordIn(ctx, t.order.Since, math.MaxInt64, func(body []byte) error {
			var r audit.Record
			switch err := json.Unmarshal(body, &r); {
			case err != nil:
				return err
			case r.Type == audit.Intent && ours(r):
				intents[r.Seq] = true
			case r.Type == audit.Outcome && (r.Intent == nil && ours(r) || r.Intent != nil && intents[*r.Intent]):
				if r.Intent != nil { // a try that was only paused gives a second outcome
					delete(intents, *r.Intent)
				}
				tally := done[r.Rule]
				tally.Add(*r.Done)
				done[r.Rule] = tally
			}
			return nil
		})
	})
}
