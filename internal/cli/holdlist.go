package cli

import (
	"slices"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/legalhold"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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
					a.Warn("The list may be wrong, and has no counts (%v). Run `%s`.", disagreement, a.Again("state", "repair"))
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
	if a.JSON {
		return a.Emit(append([]legalhold.Status{}, holds...))
	}
	if len(holds) == 0 {
		return nil
	}
	header := []string{"NAME", "STORE", "MATCH", "FROM", "TO", ">ITEMS", ">ARCHIVED", "COPIES", "OWNER", "PLACED", "RELEASED", "REASON"}
	a.SparseTable(a.Stdout, "", slices.Concat([][]string{header}, storekit.Map(holds, a.holdCells)))
	a.sayBypasses(holds)
	a.Line(a.Stdout, color.Bold, holdsVerdict(holds))
	return nil
}

func (a *app) holdCells(h legalhold.Status) []string {
	when := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return cmdkit.When(t)
	}
	if h.Active() && h.Unresolved != nil {
		h.Store += " (not reached yet)"
	}
	items := cmdkit.OrDash(h.Matched, func(matched retention.Tally) string { return cmdkit.Number(matched.Items) })
	if h.MatchesNothing {
		items = "matches nothing"
	}
	var archived, placed string
	if h.Archived != nil {
		archived = cmdkit.NumberOrBlank(*h.Archived)
	}
	if a.Verbose {
		placed = when(h.PlacedAt)
	}
	return []string{h.Name, h.Store, h.Match.String(), when(h.From), when(h.To), items, archived, copiesOf(h), h.Owner, placed, when(h.ReleasedAt), h.Reason}
}

// holdsVerdict adds up no items, since two holds may keep the same ones.
func holdsVerdict(holds []legalhold.Status) string {
	inForce := map[string]bool{}
	var empty, unreached int64
	for _, h := range storekit.Filter(holds, legalhold.Status.Active) {
		inForce[h.Name] = true
		if h.MatchesNothing {
			empty++
		}
		if h.Unresolved != nil {
			unreached++
		}
	}
	text := cmdkit.Plural(int64(len(inForce)), "hold") + " in force"
	if empty > 0 {
		text += "; " + cmdkit.Plural(empty, "part") + " with no match"
	}
	if unreached > 0 {
		text += "; " + cmdkit.Plural(unreached, "part") + " on a store that was not reached yet"
	}
	return text + "."
}

func copiesOf(h legalhold.Status) string {
	switch {
	case h.Matched == nil:
		return ""
	case h.CopiesTo == "":
		return "none, so other programs can delete"
	}
	return cmdkit.OrDash(h.Copied, cmdkit.Number) + " in " + h.CopiesTo
}

// sayBypasses says once for each store what its holds cannot stop. Where they have copies, that needs no action.
func (a *app) sayBypasses(holds []legalhold.Status) {
	said := map[string]bool{}
	for _, h := range holds {
		if h.Bypass == "" || said[h.Store] || h.CopiesTo != "" && !a.Verbose {
			continue
		}
		said[h.Store] = true
		outcome := "There is no copy."
		if h.CopiesTo != "" {
			outcome = "What a run has copied stays in archive " + h.CopiesTo + "."
		}
		a.Sentence("In %s, held data can still be removed by %s. %s", h.Store, h.Bypass, outcome)
	}
}
