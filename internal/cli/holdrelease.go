package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/state"
)

func (a *app) holdReleaseCommand() *cobra.Command {
	var request legalhold.Releasing
	var markerIn string
	var yes bool
	cmd := &cobra.Command{
		Use: "release NAME --reason TEXT", Short: "End a hold, or a part of it",
		Example: `  keeptil hold release case-17 --reason "Settled"
  keeptil hold release case-17 --store warehouse --match "table/main.orders" --reason "Out of scope"`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			request.Name = args[0]
			if markerIn != "" {
				return a.withStore(ctx, markerIn, func(e *engine.Engine, store policy.Store) error {
					return a.showReleased(legalhold.RemoveMarker(ctx, &e.Env, store, request.Name, request.Reason))
				})
			}
			p, err := a.Policy()
			if err != nil {
				return err
			}
			if !yes && cmdkit.IsTerminal(a.Stdin) {
				request.Confirm = func(parts []state.Hold) error { return a.confirmRelease(ctx, parts) }
			}
			return a.WithEngine(ctx, p, func(e *engine.Engine) error { return a.showReleased(legalhold.Release(ctx, &e.Env, request)) })
		},
	}
	cmdkit.TextFlag(cmd, &request.Reason, "reason", "why, as `TEXT` that stays in the audit log")
	cmdkit.TextFlag(cmd, &request.Store, "store", "release only the parts on this `STORE`")
	cmd.Flags().Func("match", "release only the part that was placed with this very `GLOB`; can be repeated", func(text string) error {
		pattern, err := legalhold.ParseMatch(text)
		request.Matches = append(request.Matches, pattern.String())
		return err
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask at a terminal")
	cmdkit.TextFlag(cmd, &markerIn, "unsafe-marker-in", "take the marker of a hold whose state is lost out of this `STORE`")
	cmd.MarkFlagsMutuallyExclusive("unsafe-marker-in", "store")
	cmd.MarkFlagsMutuallyExclusive("unsafe-marker-in", "match")
	cmdkit.Require(cmd, "reason")
	return cmd
}

func (a *app) confirmRelease(ctx context.Context, parts []state.Hold) error {
	rows := [][]string{{"STORE", "MATCH", "FROM", "TO", "OWNER", "PLACED", "REASON"}}
	for _, h := range parts {
		rows = append(rows, []string{h.Store, h.Match.String(), cmdkit.When(h.From), cmdkit.When(h.To), h.Owner, cmdkit.When(h.PlacedAt), h.Reason})
	}
	a.Log("This ends %s of hold %s:", cmdkit.Plural(int64(len(parts)), "part"), parts[0].Name)
	a.Table(a.Stderr, "  ", rows)
	return a.Ask(ctx, "Release? What is past its time is then deleted, and so are the hold's copies.")
}

func (a *app) showReleased(report *legalhold.Report, err error) error {
	if err != nil {
		return err
	}
	return a.showHolds(report, func(h legalhold.Status) {
		part := h.Match.String()
		if !h.From.IsZero() {
			part += ", from " + cmdkit.When(h.From)
		}
		if !h.To.IsZero() {
			part += ", to " + cmdkit.When(h.To)
		}
		a.Say("Hold %s on %s (%s) is released.", h.Name, h.Store, part)
	})
}
