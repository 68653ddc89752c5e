package cmdkit

import (
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// DeliverPlan shows a plan, with every item if list is set, and saves it in the file out unless that is empty.
func (a *App) DeliverPlan(plan *engine.Plan, list bool, out string) error {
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
	if list && a.JSON {
		a.logProblems(report)
	} else if err := a.ShowReport(report); err != nil {
		return err
	}
	if out != "" && !report.AsOf {
		a.Log("Saved. To do this and no more: %s", a.Again("apply", "--plan", out))
	}
	return Outcome(report)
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

func (a *App) showEntry(e engine.Entry) error {
	if a.JSON {
		return a.Emit(entryJSON{e.Rule.Store, e.Rule.Stage, e.Rule.Rule, e.Rule.Action, e.Scope, e.ID, e.Status.String(), e.Reason, e.Time, e.Things(), e.Bytes})
	}
	text := fmt.Sprintf("%-7s  %s", e.Status, e.Rule.Rule)
	add := func(when bool, part string) {
		if when {
			text += "  " + part
		}
	}
	add(e.Scope != "", e.Scope)
	add(true, string(e.ID))
	add(e.Things() > 1, Plural(e.Things(), "item"))
	add(!e.Time.IsZero(), retention.FormatTime(e.Time))
	if e.Bytes != nil {
		add(*e.Bytes > 0, Size(*e.Bytes))
	}
	add(e.Reason != "", "("+e.Reason+")")
	a.Say("%s", text)
	return nil
}
