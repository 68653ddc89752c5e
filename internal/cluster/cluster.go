// Package cluster runs the engine's jobs as Temporal workflows, and their tasks as activities.
// Temporal sees only a job's id and its tasks' numbers.
package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"

	"github.com/keeptil/keeptil/internal/cluster/jobs"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/stall"
	"github.com/keeptil/keeptil/internal/tlsfiles"
)

// Cluster implements jobs.Queue. It connects on first use, so that a command with no job needs no Temporal.
type Cluster struct {
	Config policy.Engine
	// Silence is how long a worker may be silent before its task goes to another.
	Silence time.Duration
	// Patience is how long a job waits while Temporal knows of no worker.
	Patience time.Duration
	// TasksPerHistory bounds a workflow's history.
	TasksPerHistory int
	// Log gets what the SDK has to say.
	Log *slog.Logger

	lock   sync.Mutex
	client client.Client
}

// New returns a cluster with the usual waits.
func New(config policy.Engine) *Cluster {
	return &Cluster{Config: config, Silence: 20 * time.Second, Patience: stall.AtMost(time.Minute), TasksPerHistory: 500, Log: slog.New(slog.DiscardHandler)}
}

func (c *Cluster) connect(ctx context.Context) (client.Client, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	options := client.Options{HostPort: c.Config.Temporal, Namespace: c.Config.Namespace, Logger: log.NewStructuredLogger(c.Log)}
	if c.Config.APIKey != "" { // which also turns TLS on
		options.Credentials = client.NewAPIKeyStaticCredentials(c.Config.APIKey.Reveal())
	}
	var err error
	options.ConnectionOptions.TLS, err = tlsConfig(c.Config.TLS)
	if err != nil {
		return nil, fmt.Errorf("engine.tls: %w", err)
	}
	connected, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, c.describe(err)
	}
	c.client = connected
	return connected, nil
}

func tlsConfig(files *tlsfiles.Files) (*tls.Config, error) {
	if files == nil {
		return nil, nil
	}
	config := &tls.Config{}
	return config, files.Load(config)
}

// describe leaves out the layers of workflow and activity around a task's own error.
func (c *Cluster) describe(err error) error {
	if own, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return fmt.Errorf("a task failed %d times: %s", triesOfTask, own.Message())
	}
	return fmt.Errorf("the Temporal server at %s: %w", c.Config.Temporal, err)
}

// Close ends the connection, if there is one.
func (c *Cluster) Close() {
	if c.client != nil {
		c.client.Close()
	}
}

// Run implements jobs.Queue.
func (c *Cluster) Run(ctx context.Context, job jobs.Job) error {
	server, err := c.connect(ctx)
	if err != nil {
		return err
	}
	options := client.StartWorkflowOptions{ID: "keeptil " + job.Title + " " + job.ID, TaskQueue: c.Config.TaskQueue}
	run, err := server.ExecuteWorkflow(ctx, options, workflowName, span{Job: job.ID, To: job.Tasks, Silence: c.Silence, PerHistory: c.TasksPerHistory})
	if err != nil {
		return c.describe(err)
	}
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go c.watch(waiting, server, giveUp)
	err = run.Get(waiting, nil)
	if err == nil {
		return nil
	}
	// Cancelling would need a worker. If this fails too, the engine has revoked the job, and its tasks do nothing.
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.TerminateWorkflow(ending, options.ID, "", "the run has stopped waiting")
	if waiting.Err() != nil {
		return context.Cause(waiting)
	}
	return c.describe(err)
}

// watch ends the wait for a job once Temporal has known of no worker for all of Patience.
func (c *Cluster) watch(ctx context.Context, server client.Client, giveUp context.CancelCauseFunc) {
	const looks = 4
	missed := 0
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(c.Patience / looks):
		}
		queue, err := server.DescribeTaskQueue(ctx, c.Config.TaskQueue, enums.TASK_QUEUE_TYPE_WORKFLOW)
		missed++
		switch {
		case len(queue.GetPollers()) > 0:
			missed = 0
		case missed < looks:
		case err != nil:
			giveUp(c.describe(err))
		default:
			giveUp(fmt.Errorf("no worker has polled task queue %s for %s; start one with `keeptil worker`", c.Config.TaskQueue, c.Patience))
		}
	}
}
