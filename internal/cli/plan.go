package cli

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
)

func (a *app) planCommand() *cobra.Command {
	var request engine.PlanRequest
	var list bool
	var out string
	cmd := &cobra.Command{
		Use: "plan [STORE...]", Short: "Show what apply would do, and change nothing",
		Example: "  keeptil plan\n  keeptil plan warehouse --list\n  keeptil plan --as-of 2030-01-01\n  keeptil plan --out tonight.plan",
		RunE: func(cmd *cobra.Command, names []string) error {
			p, err := a.Policy()
			if err != nil {
				return err
			}
			request.Stores, err = p.Select(names...)
			if err != nil {
				return err
			}
			if err := cmdkit.CheckReplaceable(out, "a plan", func() bool { return isPlan(out) }); err != nil {
				return err
			}
			a.warnOfBreaches(p)
			open := a.WithEngine
			if !request.AsOf.IsZero() {
				open = a.WithReadingEngine
			}
			return open(cmd.Context(), p, func(e *engine.Engine) error {
				plan, err := e.Plan(cmd.Context(), request)
				if err != nil {
					return err
				}
				defer plan.Close()
				return a.DeliverPlan(plan, list, out)
			})
		},
	}
	a.TimeFlag(cmd, &request.AsOf, "as-of", "plan for another `TIME`, such as 2030-01-01 or +30d; such a plan cannot be applied")
	cmd.Flags().BoolVar(&list, "list", false, "list every item")
	cmdkit.TextFlag(cmd, &out, "out", "save the plan in `FILE`, for apply --plan")
	return cmd
}

func isPlan(path string) bool {
	plan, err := engine.OpenPlan(path)
	return err == nil && plan.Close() == nil
}
