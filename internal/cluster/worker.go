package cluster

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
)

// Worker does the tasks of any run on its task queue.
type Worker struct {
	*Cluster
	Engine *engine.Engine
	// Reload is called for each task, so that a worker follows the policy file as `serve` does.
	Reload func() (*policy.Policy, error)
	// Tasks is how many it does at once.
	Tasks int
	// OnReady is called once it polls.
	OnReady func()
}

// Serve works until ctx ends. It then finishes the batches in hand, and leaves the rest of its tasks to other workers.
func (w Worker) Serve(ctx context.Context) error {
	if err := w.Engine.OpenLog(ctx); err != nil {
		return err
	}
	server, err := w.connect(ctx)
	if err != nil {
		return err
	}
	fatal := make(chan error, 1)
	poller := worker.New(server, w.Config.TaskQueue, worker.Options{
		Identity: w.Engine.Actor, MaxConcurrentActivityExecutionSize: w.Tasks, WorkerStopTimeout: longestTask,
		MaxHeartbeatThrottleInterval: w.Silence / 4,
		OnFatalError: func(err error) {
			select {
			case fatal <- err:
			default:
			}
		},
	})
	poller.RegisterWorkflowWithOptions(runSpan, workflow.RegisterOptions{Name: workflowName})
	poller.RegisterActivityWithOptions(w.work, activity.RegisterOptions{Name: activityName})
	if err := poller.Start(); err != nil {
		return w.describe(err)
	}
	defer poller.Stop()
	w.OnReady()
	select {
	case <-ctx.Done():
		return nil
	case err := <-fatal:
		return w.describe(err)
	}
}

func (w Worker) work(ctx context.Context, task jobs.Task) (next jobs.Next, err error) {
	// Temporal would keep what a panic says, and that can name an item.
	defer func() {
		cause := recover()
		if cause != nil {
			w.Log.Error("a task panicked", "cause", w.Engine.Policy.Secrets.Scrub(fmt.Sprint(cause)), "stack", string(debug.Stack()))
			err = errors.New("worker " + w.Engine.Actor + " met a fault in keeptil, which its log describes")
		}
	}()
	// The task's deadline is weeks away. It is not passed on, since MongoDB's driver would wait for it in place of its own timeout.
	working, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	defer context.AfterFunc(ctx, interrupt)()
	done := make(chan struct{})
	defer close(done)
	go func() {
		stopping := activity.GetWorkerStopChannel(ctx)
		for {
			select {
			case <-done:
				return
			case <-stopping:
				interrupt()
				stopping = nil
			case <-time.After(w.Silence / 8):
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	e := *w.Engine
	e.Policy, err = w.Reload()
	if err != nil {
		w.Log.Error("the policy cannot be read", "error", w.Engine.Policy.Secrets.Scrub(err.Error()))
		return next, errors.New("worker " + e.Actor + " cannot read its policy") // its problems can quote it
	}
	task.Again = activity.GetInfo(ctx).Attempt > 1
	next, err = jobs.Work(working, &e, task)
	if err != nil {
		return next, errors.New(e.Policy.Secrets.Scrub(err.Error())) // Temporal would keep the whole chain of causes
	}
	return next, nil
}
