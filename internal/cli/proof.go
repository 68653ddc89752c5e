package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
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
	for _, o := range report.Obligations {
		if a.Verbose {
			a.printWorking(o)
		} else {
			a.printObligation(o)
		}
	}
	period := cmp.Or(report.Period, &obligation.Period{})
	a.printPastBreaches(period)
	if a.Verbose {
		a.sayWhenVerified(period)
	}
	for _, request := range report.Erasures {
		a.Line(a.Stdout, statusStyles[erasure.Status(request.Status)], fmt.Sprintf("Erasure %s: %s, due by %s.", request.Name, request.Status, cmdkit.When(request.Deadline)))
	}
	if !a.Verbose {
		a.countNotObserved(a.Stdout, notObservedIn(report))
	}
	a.Line(a.Stdout, color.Bold, proofVerdict(report))
}

// sayWhenVerified says nothing where the whole log was verified.
func (a *app) sayWhenVerified(period *obligation.Period) {
	log := period.Log
	if log != nil && log.Earlier > 0 {
		a.Say("Of the audit log's %s, the first %s were verified between %s and %s, and were not read again.",
			cmdkit.Plural(log.Records, "record"), cmdkit.Number(log.Earlier), cmdkit.When(log.EarlierFrom), cmdkit.When(log.EarlierTo))
	}
}

func (a *app) printPastBreaches(period *obligation.Period) {
	if len(period.Breaches) == 0 {
		return
	}
	text := "Past breaches: " + cmdkit.Number(int64(len(period.Breaches)+period.Unlisted))
	if !a.Verbose {
		a.Say("%s, which --verbose lists.", text)
		return
	}
	a.Say("%s.", text)
	a.FirstFew(a.Stdout, "  ", storekit.Map(period.Breaches, breachLine))
}

func breachLine(breach obligation.Breach) string {
	return fmt.Sprintf("Past breach of %s, at %s: %s", breach.Obligation, cmdkit.When(breach.Time), breach.What)
}

func proofVerdict(report *obligation.Report) string {
	var totals []string
	for _, verdict := range obligation.Verdicts {
		count := len(storekit.Filter(report.Obligations, func(o obligation.Result) bool { return o.Verdict == verdict }))
		if count > 0 {
			totals = append(totals, fmt.Sprint(count, " ", verdict.Words()))
		}
	}
	text := "Obligations: " + cmp.Or(strings.Join(totals, ", "), "none") + "."
	overdue := storekit.Filter(report.Erasures, func(request obligation.Erasure) bool { return request.IsOverdue })
	if len(overdue) > 0 || len(report.Obligations) == 0 {
		text += fmt.Sprintf(" Erasures: %d overdue.", len(overdue))
	}
	if report.Offline {
		text += " No store was looked at."
	}
	return text
}

func notObservedIn(report *obligation.Report) (all []string) {
	for _, o := range report.Obligations {
		for _, f := range o.Findings {
			if f.Observation != nil {
				all = append(all, f.Observation.NotObserved...)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// printObligation writes one line, and under it each fault with what to do about it.
func (a *app) printObligation(o obligation.Result) {
	a.Paragraph(a.Stdout, verdictStyles[o.Verdict], fmt.Sprintf("%s: %s (%s)%s", o.Name, o.Verdict.Words(), promiseOf(o), exceptionsOf(o)))
	faults := storekit.Filter(o.Findings, func(f obligation.RuleResult) bool { return f.Verdict != obligation.Met })
	slices.SortStableFunc(faults, func(a, b obligation.RuleResult) int {
		return slices.Index(obligation.Verdicts, b.Verdict) - slices.Index(obligation.Verdicts, a.Verdict)
	})
	// A store that cannot be read is the same fault in each of its rules.
	for len(faults) > 0 {
		first := faults[0]
		isSame := func(f obligation.RuleResult) bool {
			return f.Conclusion == first.Conclusion && storeOf(f) == storeOf(first)
		}
		rules := storekit.Map(storekit.Filter(faults, isSame), func(f obligation.RuleResult) string { return f.Rule })
		a.Sentence("  %s: %s.", storekit.FirstFew(slices.Compact(rules)), faultOf(first))
		a.printOtherOverdue(first)
		a.Sentence("    %s", a.remedy(first))
		faults = slices.DeleteFunc(faults, isSame)
	}
}

func storeOf(f obligation.RuleResult) string {
	store, _, _ := strings.Cut(f.Rule, "/")
	return store
}

func promiseOf(o obligation.Result) string {
	var parts []string
	if o.KeepAtLeast != nil {
		parts = append(parts, "kept at least "+o.KeepAtLeast.String())
	}
	if o.GoneWithin != nil {
		parts = append(parts, "gone within "+o.GoneWithin.String())
	}
	return fmt.Sprintf("%s from %s", strings.Join(parts, " and "), o.From)
}

// exceptionsOf keeps "met" from hiding the overdue data that holds keep.
func exceptionsOf(o obligation.Result) string {
	var items int64
	var holds []string
	for _, f := range o.Findings {
		for _, example := range cmp.Or(f.Observation, &obligation.Observation{}).Exceptions {
			items += example.Count
			holds = append(holds, example.Hold)
		}
	}
	if items == 0 {
		return ""
	}
	slices.Sort(holds)
	return fmt.Sprintf(", apart from %s under hold %s", cmdkit.Plural(items, "item"), storekit.FirstFew(slices.Compact(holds)))
}

// faultOf leaves out the change that mends the sum, which the remedy gives.
func faultOf(f obligation.RuleResult) string {
	text := cmdkit.OneLine(f.Reason)
	if len(f.Fixes) > 0 {
		text = strings.TrimSuffix(text, "; "+f.Fixes[0].Advice(f.Promise))
	}
	if !f.Date.IsZero() {
		text += "; it fails at " + cmdkit.When(f.Date)
	}
	return text
}

// printOtherOverdue names the overdue data that the reason does not, since each group has its own keeper.
func (a *app) printOtherOverdue(f obligation.RuleResult) {
	groups := cmp.Or(f.Observation, &obligation.Observation{}).Overdue
	if len(groups) > 0 && isAbout(f, groups[0]) {
		groups = groups[1:]
	}
	a.FirstFew(a.Stdout, "    ", storekit.Map(groups, overdueLine))
}
