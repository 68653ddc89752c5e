package engine_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestWorkersKeepToLimitsHoldsAndSavedPlans(t *testing.T) {
	r := newRig(t).stores("subject a limits: {max_items: 1}")
	r.OnWorkers(func(jobs.Job, []int) {})
	r.Hold("before", "1")
	stopped := r.apply()
	r.wantFiles("a", everyFile)
	plan, err := r.PendingPlan(t.Context(), stopped.Plan)
	r.must(err)
	defer plan.Close()
	r.Hold("since", "2")
	r.wantCounts(r.Try(engine.ApplyRequest{Saved: plan, OverLimit: true}).Rules[0], "due 4 held 2 done 4 failed 0 skipped 0")
	r.wantFiles("a", "1 2 young")
}

func TestAnInterruptedRunsWorkersFinishTheBatchInHand(t *testing.T) {
	r := newRig(t)
	r.OnWorkers(func(jobs.Job, []int) {})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r.Workers = jobs.Workers{Queue: detached{r.Workers.(jobs.Workers).Queue}}
	r.once(storetest.Act, func() error {
		interrupt()
		time.Sleep(time.Second) // the run revokes the job, and must then wait
		return nil
	})
	report, err := r.Apply(ctx, engine.ApplyRequest{Stores: r.Policy.Stores})
	r.must(err)
	r.wantFailure(report.Stores[0], "interrupted")
	r.wantCounts(report.Rules[0], "due 6 held 0 done 3 failed 0 skipped 0")
	r.wantFiles("a", "4 5 6 young")
	r.wantLog("run intent outcome result")
}

// detached are workers that know nothing of the run's context, as on another machine.
type detached struct{ jobs.Queue }

func (d detached) Run(ctx context.Context, job jobs.Job) error {
	done := make(chan error, 1)
	go func() { done <- d.Queue.Run(context.WithoutCancel(ctx), job) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestATaskInFlightKeepsItsStoreAndStopsWithItsRun(t *testing.T) {
	r := newRig(t)
	r.OnWorkers(func(jobs.Job, []int) {})
	r.once(storetest.Act, func() error {
		r.expireLeases("name NOT LIKE '%' || char(10) || '%'") // the run's own, and not the task's
		err := r.Alone(t.Context(), "folder:a", func() error { return nil })
		if _, taken := errors.AsType[state.LeaseError](err); !taken {
			t.Errorf("a rival got %v", err)
		}
		return nil
	})
	store := r.apply().Stores[0]
	if store.Status != engine.Failed {
		t.Errorf("the store is %+v", store)
	}
	r.wantFiles("a", "4 5 6 young")
}

func TestWorkersWithAnotherViewDoNothing(t *testing.T) {
	for want, change := range map[string]func(*rig){
		"another policy file": func(r *rig) { r.Policy.Hash += "changed" },
		"identity of store":   func(r *rig) { r.must(os.WriteFile(r.path("a/identity"), []byte("a copy"), 0o600)) },
		"is not in":           func(r *rig) { r.must(os.RemoveAll(filepath.Join(r.Dir, "scratch"))) },
	} {
		r := newRig(t)
		r.OnWorkers(func(job jobs.Job, _ []int) {
			if !strings.HasSuffix(job.Title, "scan") {
				change(r)
			}
		})
		r.wantFailure(r.apply().Stores[0], want)
		r.wantFiles("a", everyFile)
	}
}
