package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (a *app) holdListCommand() *cobra.Command {
	var all, noCounts bool
	cmd := &cobra.Command{
		Use: "list", Short: "List the holds in force, with what each keeps now", Example: "  keeptil hold list --all", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := a.PolicyWithState()
			if err != nil {
				return err
			}
			return a.WithReadingEngine(cmd.Context(), p, func(e *engine.Engine) error {
				rows, err := e.Holds(cmd.Context())
				if err != nil {
					return err
				}
				rows = slices.DeleteFunc(rows, func(h state.Hold) bool { return !all && !h.Active() })
				if len(rows) == 0 {
					a.Log("There are no holds.")
				}
				// Counts by a pattern that may have been changed would mislead.
				disagreement := e.CheckHoldRows(cmd.Context())
				if disagreement != nil {
					a.Warn("%v", disagreement)
				}
				if noCounts || disagreement != nil {
					return a.listHolds(legalhold.Uncounted(rows))
				}
				statuses, notes := legalhold.Count(cmd.Context(), &e.Env, rows)
				defer a.Notes(a.Stderr, "", notes)
				return a.listHolds(statuses)
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "released holds too")
	cmd.Flags().BoolVar(&noCounts, "no-counts", false, "read only the state, and contact no store or archive")
	return cmd
}

func (a *app) listHolds(holds []legalhold.Status) error {
	header := []string{"NAME", "STORE", "MATCH", "FROM", "TO", ">ITEMS", ">ARCHIVED", "COPIES", "OWNER", "PLACED", "RELEASED", "REASON"}
	err := cmdkit.EmitRows(a.App, holds, header, func(h legalhold.Status) []string {
		if h.Active() && h.Unresolved != nil {
			h.Store += " (not reached yet)"
		}
		items := cmdkit.OrDash(h.Matched, func(matched retention.Tally) string { return cmdkit.Number(matched.Items) })
		if h.MatchesNothing {
			items = "matches nothing"
		}
		return []string{
			h.Name, h.Store, h.Match.String(), cmdkit.When(h.From), cmdkit.When(h.To), items, cmdkit.OrDash(h.Archived, cmdkit.Number), copiesOf(h),
			h.Owner, cmdkit.When(h.PlacedAt), cmdkit.When(h.ReleasedAt), h.Reason,
		}
	})
	if !a.JSON {
		a.sayBypasses(holds)
	}
	return err
}

func copiesOf(h legalhold.Status) string {
	switch {
	case h.Matched == nil:
		return "-"
	case h.CopiesTo == "":
		return "none: only keeptil is bound"
	}
	return cmdkit.OrDash(h.Copied, cmdkit.Number) + " in " + h.CopiesTo
}

// sayBypasses says once for each store what its holds cannot stop.
func (a *app) sayBypasses(holds []legalhold.Status) {
	said := map[string]bool{}
	for _, h := range holds {
		if h.Bypass == "" || said[h.Store] {
			continue
		}
		said[h.Store] = true
		outcome := "There is no copy."
		if h.CopiesTo != "" {
			outcome = "What a run has copied stays in archive " + h.CopiesTo + "."
		}
		a.Say("In %s, held data can still be removed by %s. %s", h.Store, h.Bypass, outcome)
	}
}
