package jobs

import (
	"context"
	"slices"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Scan implements engine.Workers.
func (w Workers) Scan(ctx context.Context, s *engine.StoreRun, leases *session.Leases, store *engine.StorePlan, to *engine.Spool, blockAll string) (err error) {
	var stages []string
	for _, stage := range s.Stages() {
		info := stage.Info()
		if s.Plans(info) {
			stages = append(stages, info.Name)
			store.AddRules(info)
		}
	}
	var parts []retention.Part
	spread := spreadOf(s)
	if spread != nil {
		parts, err = spread.Split(ctx, s.Run)
		if err != nil {
			return err
		}
	}
	var assignments []assignment
	rest := slices.Clone(stages)
	for _, part := range parts {
		part.Stages = storekit.Filter(part.Stages, func(stage string) bool { return slices.Contains(stages, stage) })
		if len(part.Stages) > 0 {
			assignments = append(assignments, assignment{Verb: scanPart, Part: part})
		}
		rest = slices.DeleteFunc(rest, func(stage string) bool { return slices.Contains(part.Stages, stage) })
	}
	if len(rest) > 0 {
		assignments = append(assignments, assignment{Verb: scanWhole, Part: retention.Part{Stages: rest}})
	}
	s.ShowProgress(session.Progress{Store: s.Config.Name, Stage: "on workers"})
	return w.withJob(ctx, s, leases, func(j *job) error {
		j.spec.Assignments = assignments
		j.spec.BlockAll = blockAll
		results, err := j.carryOut(ctx, "scan")
		if err != nil {
			return err
		}
		j.gather(store, results)
		for _, stage := range stages {
			start := to.Size()
			for _, r := range results {
				ref := r.Scanned[stage]
				if ref != "" {
					if err := j.fetch(ctx, ref, to); err != nil {
						return err
					}
				}
			}
			store.Stages[stage] = engine.Extent{Start: start, End: to.Size()}
		}
		return nil
	})
}

// spreadOf is nil for a store whose work cannot be shared. That includes one with a rate, since workers could not keep to it together.
func spreadOf(s *engine.StoreRun) *retention.Spread {
	if !s.Config.Rate.IsZero() {
		return nil
	}
	return s.Features.Spread
}

// spreadOfStage is the session's own for a stage that works on the store's archives, and else the store's.
func spreadOfStage(s *engine.StoreRun, stage string) *retention.Spread {
	if session.IsArchiveStage(stage) && s.Config.Rate.IsZero() {
		return s.ArchiveSpread()
	}
	return spreadOf(s)
}

// scan is what a worker does for Workers.Scan.
func (t *task) scan(ctx context.Context) error {
	t.result.Scanned = map[string]string{}
	for _, stage := range t.Stages() {
		info := stage.Info()
		if !t.Plans(info) || !slices.Contains(t.Part.Stages, info.Name) {
			continue
		}
		if t.Verb == scanPart {
			stage = partOfStage{stage, t}
		}
		t.plan.AddRules(info)
		if err := t.scanToScratch(ctx, stage); err != nil {
			return engine.StageError(info, err)
		}
	}
	return nil
}

func (t *task) scanToScratch(ctx context.Context, stage retention.Stage) error {
	spool, err := engine.NewSpool(t.State.Dir())
	if err != nil {
		return err
	}
	defer spool.Close()
	err = t.ScanStage(ctx, stage, spool, t.plan, t.spec.BlockAll)
	if err == nil && spool.Size() > 0 {
		t.result.Scanned[stage.Info().Name], err = t.scratch.putSpool(ctx, spool)
	}
	return err
}
