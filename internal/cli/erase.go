package cli

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/people"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

func (a *app) eraseCommand() *cobra.Command {
	return cmdkit.Group("erase", "Erase a person from every store, history and archives included",
		a.eraseAddCommand(), a.eraseListCommand(), a.eraseShowCommand(), a.eraseApproveCommand(), a.eraseCancelCommand())
}

// whoFlag takes the texts as they are, since a flag's own error would quote them.
func whoFlag(cmd *cobra.Command, into *[]string, usage string) {
	cmd.Flags().StringArrayVar(into, "who", nil, usage+"; can be repeated")
}

func (a *app) policyAndWho(texts []string) (p *policy.Policy, values []retention.Who, err error) {
	p, err = a.Policy()
	if err != nil {
		return nil, nil, err
	}
	for _, text := range texts {
		who, err := people.ParseWho(p, text)
		if err != nil {
			return nil, nil, err
		}
		values = append(values, who)
	}
	return p, values, nil
}

func (a *app) withRequests(ctx context.Context, work func(*engine.Engine) error) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	return a.WithReadingEngine(ctx, p, work)
}

func (a *app) eraseListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the requests, the nearest deadline first", Args: cobra.NoArgs,
		Example: "  keeptil erase list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withRequests(cmd.Context(), func(e *engine.Engine) error {
				reports, err := erasure.List(cmd.Context(), &e.Env, true)
				if err != nil {
					return err
				}
				if len(reports) == 0 {
					a.Log("There are no requests.")
				}
				return a.emitRequests(reports)
			})
		},
	}
}

func (a *app) eraseShowCommand() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use: "show NAME", Short: "Show what a request has erased and what is left, or write its receipt", Args: cobra.ExactArgs(1),
		Example: "  keeptil erase show ticket-4711\n  keeptil erase show ticket-4711 --out receipt.html",
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmdkit.CheckReplaceable(out, "a receipt", func() bool { return isEvidence(out) }); err != nil {
				return err
			}
			return a.withRequests(cmd.Context(), func(e *engine.Engine) error {
				report, err := erasure.Show(cmd.Context(), &e.Env, args[0])
				if err != nil {
					return err
				}
				if out == "" {
					return a.showRequest(*report)
				}
				receipt, err := erasure.Receipt(cmd.Context(), &e.Env, *report, isPage(out))
				if err != nil {
					return err
				}
				if err := os.WriteFile(out, receipt, 0o600); err != nil {
					return err
				}
				defer a.sayHowToVerify(out)
				return a.showRequest(*report)
			})
		},
	}
	cmdkit.TextFlag(cmd, &out, "out", "write the signed receipt to `FILE`: a page if it ends in .html, else JSON")
	return cmd
}

func (a *app) eraseApproveCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "approve NAME", Short: "Let a request past erasure.limits; this is audited", Args: cobra.ExactArgs(1),
		Example: "  keeptil erase approve ticket-4711",
		RunE: func(cmd *cobra.Command, args []string) error {
			var confirm func(erasure.Report) error
			if !yes {
				if err := a.CheckCanAsk(); err != nil {
					return err
				}
				confirm = func(report erasure.Report) error {
					a.printRequest(a.Stderr, report)
					return a.Ask(cmd.Context(), "Is all of this one person's? The next apply erases it, which cannot be undone.")
				}
			}
			return a.withRequests(cmd.Context(), func(e *engine.Engine) error {
				report, err := erasure.Approve(cmd.Context(), &e.Env, args[0], confirm)
				if err != nil {
					return err
				}
				if yes || a.JSON {
					return a.showRequest(*report)
				}
				a.Sentence("Request %s is approved. `%s` carries it out.", report.Name, a.Again("apply"))
				return nil
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *app) eraseCancelCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "cancel NAME --reason TEXT", Short: "Stop what a request has not done yet", Args: cobra.ExactArgs(1),
		Example: `  keeptil erase cancel ticket-4711 --reason "The customer withdrew it"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withRequests(cmd.Context(), func(e *engine.Engine) error {
				report, err := erasure.Cancel(cmd.Context(), &e.Env, args[0], strings.TrimSpace(reason))
				if report == nil {
					return err
				}
				return errors.Join(err, a.showRequest(*report))
			})
		},
	}
	cmdkit.TextFlag(cmd, &reason, "reason", "why, as `TEXT` that stays in the audit log")
	cmdkit.Require(cmd, "reason")
	return cmd
}
