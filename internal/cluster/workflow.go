package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// Temporal knows the workflow and the activity by these names. A change that cannot replay old histories needs a new name.
const (
	workflowName = "keeptil.job"
	activityName = "keeptil.task"
)

const (
	// tasksAtOnce is how many of a workflow's tasks are on the queue or at work.
	tasksAtOnce = 64
	// longestTask is no limit in practice: the heartbeat shows whether a task is alive.
	longestTask = 30 * 24 * time.Hour
	triesOfTask = 8
)

// span is a workflow's input: some tasks that have one parent.
type span struct {
	Job    string `json:"job"`
	Parent []int  `json:"parent,omitempty"`
	From   int    `json:"from"`
	To     int    `json:"to"`
	// Silence is how long a worker may send no heartbeat before its task goes to another.
	Silence time.Duration `json:"silence"`
	// PerHistory is how many tasks one history may have. The workflow then continues as new.
	PerHistory int `json:"per_history"`
}

// runSpan runs each task as an activity, and those that it leads to as a child workflow.
// It reports whether one said to stop, after which it starts no more.
func runSpan(ctx workflow.Context, s span) (stop bool, failure error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: longestTask, HeartbeatTimeout: s.Silence, DisableEagerExecution: true,
		RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: triesOfTask, MaximumInterval: s.Silence},
	})
	working := 0
	for end := min(s.To, s.From+s.PerHistory); s.From < end; s.From++ {
		if err := workflow.Await(ctx, func() bool { return working < tasksAtOnce }); err != nil {
			return true, err
		}
		if stop {
			break
		}
		task := jobs.Task{Job: s.Job, Path: append(slices.Clip(s.Parent), s.From)}
		working++
		workflow.Go(ctx, func(ctx workflow.Context) {
			var next jobs.Next
			err := workflow.ExecuteActivity(ctx, activityName, task).Get(ctx, &next)
			if err == nil && !next.Stop && next.Tasks > 0 {
				children := span{Job: s.Job, Parent: task.Path, To: next.Tasks, Silence: s.Silence, PerHistory: s.PerHistory}
				err = workflow.ExecuteChildWorkflow(ctx, workflowName, children).Get(ctx, &next.Stop)
			}
			stop = stop || next.Stop || err != nil
			failure = cmp.Or(failure, err)
			working--
		})
	}
	if err := workflow.Await(ctx, func() bool { return working == 0 }); err != nil {
		return true, err
	}
	if stop || s.From == s.To {
		return stop, failure
	}
	return false, workflow.NewContinueAsNewError(ctx, workflowName, s)
}
