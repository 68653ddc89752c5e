package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (a *app) holdCommand() *cobra.Command {
	return cmdkit.Group("hold", "Keep data under a legal hold", a.holdAddCommand(), a.holdListCommand(), a.holdReleaseCommand())
}

func (a *app) holdAddCommand() *cobra.Command {
	var hold retention.Hold
	var store string
	var patterns []retention.Pattern
	var who []string
	cmd := &cobra.Command{
		Use: "add NAME (--store STORE | --who ID=VALUE...) --reason TEXT", Short: "Place a hold, or extend one to another store or pattern",
		Example: `  keeptil hold add case-17 --store warehouse --match "table/main.orders" --reason "Dispute with a supplier"` + "\n" +
			`  keeptil hold add case-18 --who email=someone@example.com --reason "Claim by a customer"`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			hold.Name = args[0]
			hold.Owner = cmp.Or(strings.TrimSpace(hold.Owner), cmdkit.Actor())
			if err := legalhold.CheckName(hold.Name); err != nil {
				return err
			}
			if !hold.To.IsZero() && hold.To.Before(hold.From) {
				return retention.Usagef("--to is before --from, so the hold would cover nothing")
			}
			if len(who) > 0 {
				return a.holdPerson(cmd.Context(), hold, who)
			}
			if len(patterns) == 0 {
				patterns = []retention.Pattern{retention.WholeStore()}
			}
			var parts []retention.Hold
			for _, pattern := range patterns {
				hold.Match = pattern
				parts = append(parts, hold)
			}
			return a.withStore(cmd.Context(), store, func(e *engine.Engine, store policy.Store) error {
				report, err := legalhold.Add(cmd.Context(), &e.Env, store, parts...)
				if report == nil {
					return err
				}
				return errors.Join(err, a.showHolds(report, a.sayPlaced))
			})
		},
	}
	cmdkit.TextFlag(cmd, &store, "store", "the `STORE` in the policy")
	cmd.Flags().Func("match", "hold only what this `GLOB` or name matches; can be repeated (default: everything)", func(text string) error {
		pattern, err := legalhold.ParseMatch(text)
		patterns = append(patterns, pattern)
		return err
	})
	a.TimeFlag(cmd, &hold.From, "from", "hold only the data as it stood from this `TIME` on")
	a.UntilFlag(cmd, &hold.To, "to", "hold only the data as it stood up to this `TIME`")
	cmdkit.TextFlag(cmd, &hold.Reason, "reason", "why, as `TEXT` that stays in the audit log")
	cmdkit.TextFlag(cmd, &hold.Owner, "owner", "`WHO` answers for the hold (default: you)")
	whoFlag(cmd, &who, "hold the person who has this `ID=VALUE`, in every store and for their later records too")
	cmdkit.Require(cmd, "reason")
	cmd.MarkFlagsOneRequired("store", "who")
	cmd.MarkFlagsMutuallyExclusive("who", "store")
	cmd.MarkFlagsMutuallyExclusive("who", "match")
	return cmd
}

func (a *app) holdPerson(ctx context.Context, hold retention.Hold, texts []string) error {
	p, who, err := a.policyAndWho(texts)
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		report, err := legalhold.AddPerson(ctx, &e.Env, hold, who)
		if report == nil {
			return err
		}
		err = errors.Join(err, a.showHolds(report, func(legalhold.Status) {}))
		if a.JSON || len(report.Holds) == 0 {
			return err
		}
		stores := slices.Compact(storekit.Map(report.Holds, func(h legalhold.Status) string { return h.Store }))
		text := fmt.Sprintf("Hold %s is in force on the person, in %s.", report.Holds[0].Name, strings.Join(stores, ", "))
		if report.Matched != nil {
			text += fmt.Sprintf(" It matches %s now, and will cover their later ones.", cmdkit.Plural(report.Matched.Items, "item"))
		}
		a.Say("%s", text)
		return err
	})
}

func (a *app) sayPlaced(h legalhold.Status) {
	if h.Matched == nil {
		a.Say("Hold %s is in force on %s. What %s matches has not been counted.", h.Name, h.Store, h.Match)
		return
	}
	text := fmt.Sprintf("Hold %s is in force on %s. %s matches %s now", h.Name, h.Store, h.Match, cmdkit.Plural(h.Matched.Items, "item"))
	if h.Archived != nil && *h.Archived > 0 {
		text += ", and " + cmdkit.Plural(*h.Archived, "archived record")
	}
	if h.Copied != nil && h.CopiesTo != "" {
		text += fmt.Sprintf(". Archive %s has %s copied for it", h.CopiesTo, cmdkit.Plural(*h.Copied, "record"))
	}
	a.Sentence("%s.", text)
}

func (a *app) withStore(ctx context.Context, name string, work func(*engine.Engine, policy.Store) error) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	// Select would refuse a store with a variable that is not set. A hold must be recorded all the same,
	// so that is left until the store is opened.
	name = strings.TrimSpace(name)
	store, found := p.Store(name)
	if !found {
		_, err := p.Select(name)
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error { return work(e, store) })
}

func (a *app) showHolds(report *legalhold.Report, say func(legalhold.Status)) error {
	defer a.Notes(a.Stderr, "", report.Notes)
	if a.JSON {
		return a.Emit(report)
	}
	for _, hold := range report.Holds {
		say(hold)
	}
	return nil
}
