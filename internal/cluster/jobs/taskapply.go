package jobs

import (
	"context"
	"encoding/json"
	"math"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (t *task) apply(ctx context.Context) error {
	stage, err := t.Stage(t.spec.Stage)
	if err != nil {
		return err
	}
	if t.Verb == prepare {
		prepared, err := t.Features.Spread.Prepare(ctx, t.Run, t.spec.Stage, t.Scope, t.scratch)
		for _, next := range t.Then {
			next.Prepared = prepared
			t.result.Next = append(t.result.Next, next)
		}
		return err
	}
	if t.Verb == finish {
		return t.Features.Spread.Finish(ctx, t.Run, t.spec.Stage, t.Done)
	}
	if t.Verb == applyShare {
		stage = partOfStage{stage, t}
	}
	t.plan.AddRules(stage.Info())
	for _, rule := range t.plan.Rules {
		rule.Outcome = &retention.Outcome{}
	}
	batches, err := engine.NewSpool(t.State.Dir())
	if err != nil {
		return err
	}
	defer batches.Close()
	if err := t.scratch.fetch(ctx, t.Batches, batches); err != nil {
		return err
	}
	var earlier map[string]retention.Tally
	if t.again {
		earlier, err = t.takeOver(ctx)
		if err != nil {
			return err
		}
	}
	work := engine.StageWork{Plan: t.plan, Info: stage.Info(), Batches: batches.Batches(engine.Extent{End: batches.Size()})}
	t.result.Behind, err = t.ApplyStage(ctx, stage, work)
	// This try has counted as skipped what an earlier one did, since it found that gone.
	for _, rule := range t.plan.Rules {
		done := earlier[rule.Rule]
		rule.Done.Add(done)
		if done.Items > rule.Skipped.Items {
			done = rule.Skipped
		}
		rule.Skipped = rule.Skipped.Without(done)
	}
	return err
}

// takeOver settles what earlier tries at the task left open, and returns all that they did, by rule.
func (t *task) takeOver(ctx context.Context) (map[string]retention.Tally, error) {
	ours := func(r audit.Record) bool { return r.Facts[taskFact] == t.Facts[taskFact] }
	var err error
	if t.Verb == applyWhole {
		err = t.Settle(ctx)
	} else { // other tasks' open intents are in flight
		err = t.SettleThose(ctx, ours)
	}
	if err != nil {
		return nil, err
	}
	done := map[string]retention.Tally{}
	intents := map[int64]bool{}
	return done, t.State.Read(ctx, func(tx state.Tx) error {
		return tx.EachRecordIn(ctx, t.spec.Since, math.MaxInt64, func(body []byte) error {
			var r audit.Record
			if err := json.Unmarshal(body, &r); err != nil {
				return err
			}
			switch {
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
