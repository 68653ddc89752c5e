package storetest

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/cluster/jobs"
)

// inTurn does a job's tasks one after another in this process, so that a test can come between them.
type inTurn struct {
	bench  *Bench
	before func(job jobs.Job, path []int)
}

// OnWorkers has the loaded policy applied by way of tasks, and calls before ahead of each. It returns the folder of their files.
func (b *Bench) OnWorkers(before func(job jobs.Job, path []int)) string {
	b.Policy.Engine.PlansAt = blob.Place{Key: filepath.Join(b.Dir, "scratch")}.AsFolder()
	b.Workers = jobs.Workers{Queue: inTurn{b, before}}
	return filepath.Join(b.Dir, "scratch", "keeptil-jobs")
}

func (w inTurn) Run(ctx context.Context, job jobs.Job) error {
	_, err := w.run(ctx, job, nil, job.Tasks)
	return err
}

func (w inTurn) run(ctx context.Context, job jobs.Job, parent []int, tasks int) (stop bool, err error) {
	for i := 0; i < tasks && !stop && err == nil; i++ {
		path := append(slices.Clip(parent), i)
		w.before(job, path)
		var next jobs.Next
		next, err = jobs.Work(ctx, w.bench.Engine, jobs.Task{Job: job.ID, Path: path})
		stop = next.Stop
		if err == nil && !stop {
			stop, err = w.run(ctx, job, path, next.Tasks)
		}
	}
	return stop, err
}
