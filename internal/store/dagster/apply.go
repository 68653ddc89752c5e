package dagster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

type applier struct {
	*judge
	lag *lagGuard
	// freed is the payload that was deleted, by file.
	freed map[string]int64
	// interrupted is closed when the run is asked to stop, which Close's own context does not show.
	interrupted <-chan struct{}
}

func (s stage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a, err := s.newApplier(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	return retention.Applier{Check: a.Check, Export: a.Export, Act: a.Act, Close: a.Close}, nil
}

func (s *store) newApplier(ctx context.Context, run retention.Run) (*applier, error) {
	lag, err := s.newLagGuard(ctx, run)
	if err != nil {
		return nil, err
	}
	return &applier{judge: s.newJudge(run, s.Protect), lag: lag, freed: map[string]int64{}, interrupted: ctx.Done()}, nil
}

// Check also waits for the replicas: here no intent is open yet, so Ctrl-C and `hold add` need not wait too.
func (a *applier) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := a.lag.wait(ctx); err != nil {
		return batch, err
	}
	return a.eachLog(ctx, batch, inHalves(func(log *database, ps parts) (items []retention.Item, err error) {
		ids := ps.ids()
		rows, err := log.rows(ctx, log.Dialect.Among("id", ids), len(ids))
		if err != nil {
			return nil, err
		}
		verdicts, err := a.weigh(ctx, log, rows)
		if err != nil {
			return nil, err
		}
		due := 0
		for _, p := range ps {
			if item, ok := p.recheck(batch.Rule, rows, verdicts); ok {
				if items = append(items, item); item.Status == retention.Due {
					due += int(item.Count)
				}
			}
		}
		if due < len(rows) {
			return items, startOver(ctx, a.run)
		}
		return items, nil
	}))
}

// recheck returns the item's rows that are still due under its rule, or else those that are now kept.
func (p part) recheck(rule string, rows []row, verdicts []verdict) (retention.Item, bool) {
	var outcome verdict
	taken := make([]row, 0, len(p.IDs))
	for i := range p.among(rows) {
		v := verdicts[i].outcome()
		if !p.owns(rows[i]) || !v.selected() || v.rule.name != rule {
			continue
		}
		if len(taken) == 0 || v.due() && !outcome.due() {
			outcome, taken = v, taken[:0]
		}
		if v == outcome {
			taken = append(taken, rows[i])
		}
	}
	if len(taken) == 0 {
		return retention.Item{}, false
	}
	item := itemOf(p.File, taken)
	item.Status, item.Reason = outcome.status, outcome.reason
	return item, true
}

// startOver voids the summaries, those still in the plan too. They take all that was planned to be gone.
func startOver(ctx context.Context, run retention.Run) error {
	return run.Memos.Save(ctx, map[string]string{epochMemo: rand.Text()})
}

func (a *applier) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	rule := a.rules.named(batch.Rule)
	if rule == nil {
		return batch, fmt.Errorf("the policy has no rule %s", batch.Rule)
	}
	return a.eachLog(ctx, batch, func(log *database, ps parts) ([]retention.Item, error) {
		ps, left, err := a.removeUnprotected(ctx, log, rule, ps)
		if err != nil {
			return nil, err
		}
		// A row that changed was spared. One that is left unchanged stays in the batch, for Look to report.
		var items []retention.Item
		for _, p := range ps {
			items = append(items, p.without(filter(p.pick(left), func(r row) bool {
				return !p.owns(r) || r.stamp.IsZero() || r.typed != (rule.types != nil) || r.typed && !slices.Contains(rule.types, r.kind)
			}))...)
		}
		a.freed[log.file] += batch.With(items).Tally().Bytes
		if len(left) > 0 {
			return items, startOver(ctx, a.run)
		}
		return items, nil
	})
}

// removeUnprotected returns the parts that it deleted from, and their rows that stayed.
// It leaves out whole a run that has become protected, for the next plan to judge.
func (a *applier) removeUnprotected(ctx context.Context, log *database, rule *rule, ps parts) (parts, []row, error) {
	for len(ps) > 0 {
		guard, err := a.guard(ctx, log, ps)
		if err != nil {
			return nil, nil, err
		}
		left, err := log.remove(ctx, rule, ps, guard)
		protected, rolledBack := errors.AsType[protectedRunsError](err)
		if !rolledBack {
			return ps, left, err
		}
		if err := startOver(ctx, a.run); err != nil {
			return nil, nil, err
		}
		ps = slices.DeleteFunc(ps, func(p part) bool { return slices.Contains(protected, p.run) })
	}
	return nil, nil, nil
}

func (a *applier) Close(ctx context.Context) error {
	return errors.Join(a.reclaim(ctx), a.lag.close())
}

func (s stage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.eachLog(ctx, batch, inHalves(func(log *database, ps parts) (items []retention.Item, err error) {
		rows, err := log.rows(ctx, log.Dialect.Among("id", ps.ids()), 0)
		for _, p := range ps {
			if left := filter(p.pick(rows), p.owns); len(left) > 0 {
				items = append(items, itemOf(p.File, left))
			}
		}
		return items, err
	}))
}
