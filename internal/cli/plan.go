package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

func (a *app) planCommand() *cobra.Command {
	var request engine.PlanRequest
	var list bool
	var out string
	cmd := &cobra.Command{
		Use: "plan [STORE...]", Short: "Show what apply would do, and change nothing",
		Example: "  keeptil plan\n  keeptil plan warehouse --list\n  keeptil plan --as-of 2030-01-01\n  keeptil plan --out tonight.plan",
		RunE: func(cmd *cobra.Command, names []string) error {
			p, err := a.policy()
			if err != nil {
				return err
			}
			if request.Stores, err = p.Select(names...); err != nil {
				return err
			}
			if err := checkReplaceable(out, "a plan", func() bool { return isPlan(out) }); err != nil {
				return err
			}
			a.warnOfBreaches(p)
			open := a.withEngine
			if !request.AsOf.IsZero() {
				open = a.withReadingEngine
			}
			return open(cmd.Context(), p, func(e *engine.Engine) error {
				plan, err := e.Plan(cmd.Context(), request)
				if err != nil {
					return err
				}
				defer plan.Close()
				return a.deliverPlan(plan, list, out)
			})
		},
	}
	a.timeFlag(cmd, &request.AsOf, "as-of", "plan for another `TIME`, such as 2030-01-01 or +30d; such a plan cannot be applied")
	cmd.Flags().BoolVar(&list, "list", false, "list every item")
	textFlag(cmd, &out, "out", "save the plan in `FILE`, for apply --plan")
	return cmd
}

func isPlan(path string) bool {
	plan, err := engine.OpenPlan(path)
	return err == nil && plan.Close() == nil
}

func (a *app) deliverPlan(plan *engine.Plan, list bool, out string) error {
	report := plan.Report()
	if out != "" {
		if err := plan.Save(out); err != nil {
			return err
		}
	}
	if list {
		if err := plan.Each(a.showEntry); err != nil {
			return err
		}
	}
	if list && a.json {
		a.logTroubles(report)
	} else if err := a.showReport(report); err != nil {
		return err
	}
	if out != "" && !report.AsOf {
		a.log("Saved. To do this and no more: %s", a.again("apply", "--plan", out))
	}
	return outcome(report)
}

type entryJSON struct {
	Store  string           `json:"store"`
	Stage  string           `json:"stage"`
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Scope  string           `json:"scope,omitempty"`
	ID     retention.ID     `json:"id"`
	Status string           `json:"status"`
	Reason string           `json:"reason,omitempty"`
	Time   time.Time        `json:"time,omitzero"`
	Items  int64            `json:"items"`
	Bytes  *int64           `json:"bytes"`
}

func (a *app) showEntry(e engine.Entry) error {
	if a.json {
		return a.emit(entryJSON{e.Rule.Store, e.Rule.Stage, e.Rule.Rule, e.Rule.Action, e.Scope, e.ID, e.Status.String(), e.Reason, e.Time, e.Things(), e.Bytes})
	}
	text := fmt.Sprintf("%-7s  %s", e.Status, e.Rule.Rule)
	add := func(when bool, part string) {
		if when {
			text += "  " + part
		}
	}
	add(e.Scope != "", e.Scope)
	add(true, string(e.ID))
	add(e.Things() > 1, plural(e.Things(), "item"))
	add(!e.Time.IsZero(), retention.FormatTime(e.Time))
	if e.Bytes != nil {
		add(*e.Bytes > 0, size(*e.Bytes))
	}
	add(e.Reason != "", "("+e.Reason+")")
	a.say("%s", text)
	return nil
}
