package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

type applyFlags struct {
	plan           string
	overLimit, yes bool
}

func (a *app) applyCommand() *cobra.Command {
	var flags applyFlags
	cmd := &cobra.Command{
		Use: "apply [STORE...]", Short: "Carry out the policy",
		Example: "  keeptil apply\n  keeptil apply warehouse --yes\n  keeptil apply --plan tonight.plan",
		RunE:    func(cmd *cobra.Command, names []string) error { return a.apply(cmd.Context(), names, flags) },
	}
	cmdkit.TextFlag(cmd, &flags.plan, "plan", "do no more than the plan saved in `FILE`, or kept as state:ID")
	cmd.Flags().BoolVar(&flags.overLimit, "unsafe-over-limit", false, "let the saved plan past the policy's limits; this is audited")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *app) apply(ctx context.Context, names []string, flags applyFlags) error {
	if flags.overLimit && flags.plan == "" {
		return retention.Usagef("--unsafe-over-limit approves one saved plan, so it needs --plan")
	}
	p, err := a.Policy()
	if err != nil {
		return err
	}
	request := engine.ApplyRequest{Command: "apply", OverLimit: flags.overLimit}
	if flags.plan != "" {
		request.Saved, err = a.openPlan(ctx, p, flags.plan)
		if err != nil {
			return err
		}
		defer request.Saved.Close()
		if len(names) == 0 {
			names = request.Saved.StoreNames()
		}
	}
	request.Stores, err = p.Select(names...)
	if err != nil {
		return err
	}
	request.Confirm, err = a.Confirmation(ctx, flags.yes)
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		report, err := erasure.Apply(ctx, e, request)
		if report == nil {
			return err
		}
		if err := errors.Join(err, a.ShowReport(report)); err != nil {
			return err
		}
		a.offerApproval(report, flags)
		return cmdkit.Outcome(report)
	})
}

// openPlan opens a file, or a plan that the state keeps.
func (a *app) openPlan(ctx context.Context, p *policy.Policy, where string) (plan *engine.Plan, err error) {
	id, kept := strings.CutPrefix(where, state.PlanPrefix)
	if !kept {
		return engine.OpenPlan(where)
	}
	err = a.WithReadingEngine(ctx, p, func(e *engine.Engine) error {
		plan, err = e.PendingPlan(ctx, id)
		return err
	})
	return plan, err
}

func (a *app) offerApproval(report *engine.Report, flags applyFlags) {
	args := []string{"apply"}
	for _, store := range report.Stores {
		if len(store.OverLimit) > 0 && !flags.overLimit {
			args = append(args, store.Name)
		}
	}
	if len(args) == 1 {
		return
	}
	args = append(args, "--plan", cmp.Or(flags.plan, report.SavedPlan), "--unsafe-over-limit")
	if flags.yes {
		args = append(args, "--yes")
	}
	a.Log("Stopped by a limit. To approve this very plan:")
	a.Log("  %s", a.Again(args...))
}
