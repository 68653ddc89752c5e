package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cluster"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

func (a *app) workerCommand() *cobra.Command {
	var tasks int
	cmd := &cobra.Command{
		Use: "worker", Short: "Do the scans and deletes that apply and serve give to Temporal",
		Example: "  keeptil worker\n  keeptil worker -f prod.yaml --tasks 4", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.work(cmd.Context(), tasks) },
	}
	cmd.Flags().IntVar(&tasks, "tasks", 2, "how many tasks to do at once")
	return cmd
}

func (a *app) work(ctx context.Context, tasks int) error {
	if tasks < 1 {
		return retention.Usagef("--tasks must be at least 1")
	}
	p, err := a.Policy()
	if err != nil {
		return err
	}
	if p.Engine.Temporal == "" {
		return retention.Usagef("%s has no engine.temporal, so apply and serve do their own work", p.File)
	}
	unset := p.Unset()
	if len(unset) > 0 { // a task of any store may come here
		return unset
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		if os.Getenv("KEEPTIL_ACTOR") == "" { // a machine may run several workers
			e.Actor += fmt.Sprint(":", os.Getpid())
		}
		temporal := cluster.New(p.Engine)
		defer temporal.Close()
		temporal.Log = slog.New(slog.NewTextHandler(a.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
		err := cluster.Worker{
			Cluster: temporal, Engine: e, Tasks: tasks,
			Reload: func() (*policy.Policy, error) { return policy.Load(a.File, kinds, os.LookupEnv) },
			OnReady: func() {
				a.Log("Worker %s is polling task queue %s at %s.", e.Actor, p.Engine.TaskQueue, p.Engine.Temporal)
			},
		}.Serve(ctx)
		if err != nil || !a.JSON {
			return err
		}
		return a.Emit(map[string]bool{"stopped": true})
	})
}
