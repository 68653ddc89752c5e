package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (a *app) holdCommand() *cobra.Command {
	return cmdkit.Group("hold", "Keep data under a legal hold", a.holdAddCommand(), a.holdListCommand(), a.holdReleaseCommand())
}

func (a *app) holdAddCommand() *cobra.Command {
	hold := retention.Hold{Match: retention.WholeStore()}
	var store string
	cmd := &cobra.Command{
		Use: "add NAME --store STORE --reason TEXT", Short: "Place a hold, or extend one to another store or pattern",
		Example: `  keeptil hold add case-17 --store warehouse --match "table/main.orders" --reason "Dispute with a supplier"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			hold.Name, hold.Owner = args[0], cmp.Or(hold.Owner, cmdkit.Actor())
			if err := legalhold.CheckName(hold.Name); err != nil {
				return err
			}
			if !hold.To.IsZero() && hold.To.Before(hold.From) {
				return retention.Usagef("--to is before --from, so the hold would cover nothing")
			}
			return a.withStore(cmd.Context(), store, func(e *engine.Engine, store policy.Store) error {
				report, err := legalhold.Add(cmd.Context(), &e.Env, store, hold)
				if report == nil {
					return err
				}
				return errors.Join(err, a.showHolds(report, func(h state.Hold) {
					if report.Matched == nil {
						a.Say("Hold %s is in force on %s. What %s matches has not been counted.", h.Name, h.Store, h.Match)
						return
					}
					a.Say("Hold %s is in force on %s. %s matches %s now.", h.Name, h.Store, h.Match, cmdkit.Plural(report.Matched.Items, "item"))
				}))
			})
		},
	}
	cmdkit.TextFlag(cmd, &store, "store", "the `STORE` in the policy")
	cmdkit.SingleFlag(cmd, "match", "hold only what this `GLOB` names (default: everything)", func(text string) error { return hold.Match.UnmarshalText([]byte(text)) })
	a.TimeFlag(cmd, &hold.From, "from", "hold only items from this `TIME` on")
	a.UntilFlag(cmd, &hold.To, "to", "hold only items up to this `TIME`")
	cmdkit.TextFlag(cmd, &hold.Reason, "reason", "why, as `TEXT` that stays in the audit log")
	cmdkit.TextFlag(cmd, &hold.Owner, "owner", "`WHO` answers for the hold (default: you)")
	cmdkit.Require(cmd, "store", "reason")
	return cmd
}

func (a *app) withStore(ctx context.Context, name string, work func(*engine.Engine, policy.Store) error) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	// Select would refuse a store with a variable that is not set. A hold must be recorded all the same,
	// so that is left until the store is opened.
	store, found := p.Store(name)
	if !found {
		_, err := p.Select(name)
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error { return work(e, store) })
}

func (a *app) showHolds(report *legalhold.Report, say func(state.Hold)) error {
	defer a.Notes(a.Stderr, "", report.Notes)
	if a.JSON {
		return a.Emit(report)
	}
	for _, hold := range report.Holds {
		say(hold)
	}
	return nil
}

func (a *app) holdListCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "list", Short: "List the holds in force", Example: "  keeptil hold list --all", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := a.PolicyWithState()
			if err != nil {
				return err
			}
			return a.WithReadingEngine(cmd.Context(), p, func(e *engine.Engine) error {
				holds, err := e.Holds(cmd.Context())
				if err != nil {
					return err
				}
				holds = slices.DeleteFunc(holds, func(h state.Hold) bool { return !all && !h.Active() })
				if len(holds) == 0 {
					a.Log("There are no holds.")
				}
				return cmdkit.EmitRows(a.App, holds, []string{"NAME", "STORE", "MATCH", "FROM", "TO", "OWNER", "PLACED", "RELEASED", "REASON"}, func(h state.Hold) []string {
					if h.Active() && h.Unresolved != nil {
						h.Store += " (not reached yet)"
					}
					return []string{h.Name, h.Store, h.Match.String(), cmdkit.When(h.From), cmdkit.When(h.To), h.Owner, cmdkit.When(h.PlacedAt), cmdkit.When(h.ReleasedAt), h.Reason}
				})
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "released holds too")
	return cmd
}

func (a *app) holdReleaseCommand() *cobra.Command {
	var reason, markerIn string
	cmd := &cobra.Command{
		Use: "release NAME --reason TEXT", Short: "End a hold, on all its stores",
		Example: `  keeptil hold release case-17 --reason "Settled"`, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			show := func(report *legalhold.Report, err error) error {
				if err != nil {
					return err
				}
				return a.showHolds(report, func(h state.Hold) { a.Say("Hold %s on %s (%s) is released.", h.Name, h.Store, h.Match) })
			}
			if markerIn != "" {
				return a.withStore(ctx, markerIn, func(e *engine.Engine, store policy.Store) error {
					return show(legalhold.RemoveMarker(ctx, &e.Env, store, args[0], reason))
				})
			}
			p, err := a.Policy()
			if err != nil {
				return err
			}
			return a.WithEngine(ctx, p, func(e *engine.Engine) error { return show(legalhold.Release(ctx, &e.Env, args[0], reason)) })
		},
	}
	cmdkit.TextFlag(cmd, &reason, "reason", "why, as `TEXT` that stays in the audit log")
	cmdkit.TextFlag(cmd, &markerIn, "unsafe-marker-in", "take the marker of a hold whose state is lost out of this `STORE`")
	cmdkit.Require(cmd, "reason")
	return cmd
}
