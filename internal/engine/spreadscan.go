package engine

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// scanOnWorkers is the stages' part of scan, with the same plan as its result.
func (s *session) scanOnWorkers(ctx context.Context, leases *Leases, store *storePlan, to *spool, blockAll string) (err error) {
	var stages []string
	for _, stage := range s.stages() {
		if info := stage.Info(); len(info.Rules) > 0 {
			stages = append(stages, info.Name)
			store.addRules(info)
		}
	}
	var parts []retention.Part
	if spreader, ok := s.spreader(); ok {
		if parts, err = spreader.Split(ctx, s.run); err != nil {
			return err
		}
	}
	var chores []chore
	rest := slices.Clone(stages)
	for _, part := range parts {
		chores = append(chores, chore{Verb: scanPart, Part: part})
		rest = slices.DeleteFunc(rest, func(stage string) bool { return slices.Contains(part.Stages, stage) })
	}
	if len(rest) > 0 {
		chores = append(chores, chore{Verb: scanWhole, Part: retention.Part{Stages: rest}})
	}
	s.progress(Progress{Store: s.config.Name, Stage: "on workers"})
	return s.withJob(ctx, leases, func(j *job) error {
		j.order.Chores, j.order.BlockAll = chores, blockAll
		results, err := j.carryOut(ctx, "scan")
		if err != nil {
			return err
		}
		j.gather(store, results)
		for _, stage := range stages {
			start := to.size
			for _, r := range results {
				if ref := r.Scanned[stage]; ref != "" {
					if err := j.fetch(ctx, ref, to); err != nil {
						return err
					}
				}
			}
			store.Stages[stage] = extent{Start: start, End: to.size}
		}
		return nil
	})
}

// spreader is false for a store with a rate too, which only one worker at a time can keep to.
func (s *session) spreader() (retention.Spreader, bool) {
	spreader, ok := retention.As[retention.Spreader](s.store)
	return spreader, ok && s.config.Rate.IsZero()
}

// scan is a worker's side of it.
func (t *task) scan(ctx context.Context) error {
	t.result.Scanned = map[string]string{}
	for _, stage := range t.stages() {
		info := stage.Info()
		if len(info.Rules) == 0 || !slices.Contains(t.Part.Stages, info.Name) {
			continue
		}
		if spreader, ok := t.spreader(); ok && t.Verb == scanPart {
			stage = partOfStage{stage, t, spreader}
		}
		t.plan.addRules(info)
		if err := t.scanToShelf(ctx, stage); err != nil {
			return stageError(info, err)
		}
	}
	return nil
}

func (t *task) scanToShelf(ctx context.Context, stage retention.Stage) error {
	spool, err := newSpool(t.State.Dir())
	if err != nil {
		return err
	}
	defer spool.file.Close()
	if err = t.scanStage(ctx, stage, spool, t.plan, t.order.BlockAll); err == nil && spool.size > 0 {
		t.result.Scanned[stage.Info().Name], err = t.shelf.putSpool(ctx, spool)
	}
	return err
}
