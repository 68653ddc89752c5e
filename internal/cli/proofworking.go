package cli

import (
	"fmt"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// printWorking writes all that a verdict rests on, for --verbose.
func (a *app) printWorking(o obligation.Result) {
	a.Line(a.Stdout, verdictStyles[o.Verdict], fmt.Sprintf("%s: %s (basis: %s)", o.Name, o.Verdict.Words(), o.Basis))
	for _, finding := range o.Findings {
		a.printFinding(o.From, finding)
	}
	a.Say("")
}

func (a *app) printFinding(from retention.Start, f obligation.RuleResult) {
	a.Say("  %s, %s %s from %s", f.Rule, f.Promise, f.Window, from)
	rows := [][]string{{"", ">LENGTH", "WAIT", "SETTING"}}
	for i, term := range f.Terms {
		rows = append(rows, []string{strings.Repeat("+", min(i, 1)), obligation.Length(term), term.What, term.Setting})
	}
	if f.Total != nil && len(f.Terms) > 1 {
		rows = append(rows, []string{"=", f.Total.String(), "", ""})
	}
	a.Table(a.Stdout, "    ", rows)
	verdict := fmt.Sprintf("    %s: %s", f.Verdict.Words(), f.Reason)
	if !f.Date.IsZero() {
		verdict += "; it fails at " + cmdkit.When(f.Date)
	}
	a.Line(a.Stdout, verdictStyles[f.Verdict], verdict)
	if f.Verdict != obligation.Met && len(f.Fixes) == 0 {
		a.Say("    %s", a.remedy(f))
	}
	for _, fix := range f.Fixes {
		advice := fix.Advice(f.Promise)
		if !strings.Contains(f.Reason, advice) {
			a.Say("    or: %s", advice)
		}
	}
	if f.Observation != nil {
		a.printObservation(f.Observation)
	}
	if f.Runs != nil {
		a.Line(a.Stdout, color.Faint, "    runs: "+f.Runs.String())
	}
	for _, assumption := range f.Assumptions {
		a.Line(a.Stdout, color.Faint, "    assumed: "+assumption)
	}
}

func (a *app) printObservation(o *obligation.Observation) {
	if o.Oldest != nil {
		a.Say("    oldest: %s", example(*o.Oldest))
	}
	for _, s := range o.Overdue {
		a.Say("    %s", overdueLine(s))
	}
	for _, s := range o.Pinned {
		a.Say("    kept by %s: %s, such as %s", s.Pin, cmdkit.Number(s.Count), example(s))
	}
	for _, s := range o.Exceptions {
		a.Say("    lawful exception, under hold %s: %s, such as %s", s.Hold, cmdkit.Number(s.Count), example(s))
	}
	if o.How != "" {
		a.Line(a.Stdout, color.Faint, "    method: "+o.How)
	}
	if len(o.NotObserved) > 0 {
		a.Line(a.Stdout, color.Faint, "    not observed: "+strings.Join(o.NotObserved, "; "))
	}
}

func example(s obligation.Example) string { return s.Item + " from " + cmdkit.When(s.Time) }

func overdueLine(s obligation.Example) string {
	text := fmt.Sprintf("overdue: %s, such as %s", cmdkit.Number(s.Count), example(s))
	if s.Pin != "" {
		text += ", kept by " + s.Pin
	}
	return text
}
