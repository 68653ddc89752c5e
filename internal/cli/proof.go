package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var verdictStyles = map[obligation.Verdict]color.Attribute{
	obligation.Met: color.FgGreen, obligation.AtRisk: color.FgYellow, obligation.Unknown: color.FgMagenta, obligation.Breached: color.FgRed,
}

// showProof writes prove's report, and returns its exit code.
func (a *app) showProof(report *obligation.Report) error {
	if !a.JSON {
		a.printProof(report)
	} else if err := a.Emit(report); err != nil {
		return err
	}
	if report.Fails() {
		return cmdkit.ExitEvidence
	}
	return nil
}

func (a *app) printProof(report *obligation.Report) {
	counts := map[obligation.Verdict]int{}
	for _, o := range report.Obligations {
		counts[o.Verdict]++
		a.Line(a.Stdout, verdictStyles[o.Verdict], fmt.Sprintf("%s: %s (basis: %s)", o.Name, o.Verdict.Words(), o.Basis))
		for _, finding := range o.Findings {
			a.printFinding(o.From, finding)
		}
		a.Say("")
	}
	period := report.Period
	if period != nil && len(period.Breaches) > 0 {
		last := period.Breaches[len(period.Breaches)-1]
		a.Say("Past breaches: %d, which --json and --out list. One of %s, at %s: %s.", len(period.Breaches)+period.Unlisted, last.Obligation, cmdkit.When(last.Time), last.What)
	}
	var totals []string
	for _, verdict := range obligation.Verdicts {
		if counts[verdict] > 0 {
			totals = append(totals, fmt.Sprint(counts[verdict], " ", verdict.Words()))
		}
	}
	for _, request := range report.Erasures {
		a.Line(a.Stdout, statusStyles[erasure.Status(request.Status)], fmt.Sprintf("Erasure %s: %s, due by %s.", request.Name, request.Status, cmdkit.When(request.Deadline)))
	}
	summary := "Obligations: " + cmp.Or(strings.Join(totals, ", "), "none") + "."
	overdue := storekit.Filter(report.Erasures, func(request obligation.Erasure) bool { return request.IsOverdue })
	if len(overdue) > 0 || len(report.Obligations) == 0 {
		summary += fmt.Sprintf(" Erasures: %d overdue.", len(overdue))
	}
	if report.Offline {
		summary += " No store was looked at."
	}
	a.Line(a.Stdout, color.Bold, summary)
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
	example := func(s obligation.Example) string { return s.Item + " from " + cmdkit.When(s.Time) }
	if o.Oldest != nil {
		a.Say("    oldest: %s", example(*o.Oldest))
	}
	for _, s := range o.Overdue {
		text := example(s)
		if s.Pin != "" {
			text += ", kept by " + s.Pin
		}
		a.Say("    overdue: %s, such as %s", cmdkit.Number(s.Count), text)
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
