package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/engine"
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
	textFlag(cmd, &flags.plan, "plan", "do no more than the plan saved in `FILE`, or kept as state:ID")
	cmd.Flags().BoolVar(&flags.overLimit, "unsafe-over-limit", false, "let the saved plan past the policy's limits; this is audited")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *app) apply(ctx context.Context, names []string, flags applyFlags) error {
	if flags.overLimit && flags.plan == "" {
		return retention.Usagef("--unsafe-over-limit approves one saved plan, so it needs --plan")
	}
	p, err := a.policy()
	if err != nil {
		return err
	}
	request := engine.ApplyRequest{Command: "apply", OverLimit: flags.overLimit}
	if flags.plan != "" {
		if request.Saved, err = a.openPlan(ctx, p, flags.plan); err != nil {
			return err
		}
		defer request.Saved.Close()
		if len(names) == 0 {
			names = request.Saved.StoreNames()
		}
	}
	if request.Stores, err = p.Select(names...); err != nil {
		return err
	}
	if request.Confirm, err = a.confirmation(ctx, flags.yes); err != nil {
		return err
	}
	return a.withEngine(ctx, p, func(e *engine.Engine) error {
		report, err := e.Apply(ctx, request)
		if report == nil {
			return err
		}
		if err := errors.Join(err, a.showReport(report)); err != nil {
			return err
		}
		a.offerApproval(report, flags)
		return outcome(report)
	})
}

// openPlan opens a file, or a plan that the state keeps.
func (a *app) openPlan(ctx context.Context, p *policy.Policy, where string) (plan *engine.Plan, err error) {
	id, kept := strings.CutPrefix(where, state.PlanPrefix)
	if !kept {
		return engine.OpenPlan(where)
	}
	err = a.withReadingEngine(ctx, p, func(e *engine.Engine) error {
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
	if args = append(args, "--plan", cmp.Or(flags.plan, report.SavedPlan), "--unsafe-over-limit"); flags.yes {
		args = append(args, "--yes")
	}
	a.log("Stopped by a limit. To approve this very plan:")
	a.log("  %s", a.again(args...))
}

var errDeclined = errors.New("not confirmed, so nothing was changed")

// confirmation returns an ApplyRequest's Confirm, or refuses a run that could not ask.
func (a *app) confirmation(ctx context.Context, yes bool) (func(*engine.Plan) error, error) {
	if yes {
		return func(*engine.Plan) error { return nil }, nil
	}
	if !isTerminal(a.Stdin) {
		return nil, retention.Usagef("there is no terminal to ask on; add --yes to go ahead")
	}
	return func(plan *engine.Plan) error {
		report := plan.Report()
		if !slices.ContainsFunc(report.Rules, func(r *engine.RuleReport) bool { return r.Due.Items > 0 }) {
			return nil
		}
		a.printReport(a.Stderr, report)
		return a.ask(ctx, "Go ahead? This cannot be undone.")
	}, nil
}

// ask puts a question to the terminal.
func (a *app) ask(ctx context.Context, question string) error {
	a.bar.clear()
	fmt.Fprint(a.Stderr, retention.Printable(question)+" [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.Stdin).ReadString('\n') // the end of input is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errDeclined
}
