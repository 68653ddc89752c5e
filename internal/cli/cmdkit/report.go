package cmdkit

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ShowReport writes a plan or an apply, as JSON or as text.
func (a *App) ShowReport(report *engine.Report) error {
	if a.JSON {
		a.logProblems(report)
		return a.Emit(report)
	}
	a.printReport(a.Stdout, report)
	return nil
}

// logProblems writes each store's limits and errors to stderr, for when stdout has JSON.
func (a *App) logProblems(report *engine.Report) {
	for _, store := range report.Stores {
		a.printProblems(a.Stderr, store)
	}
	a.printErasures(a.Stderr, storekit.Filter(report.Erasures, func(e engine.ErasureReport) bool { return e.HasFailed || e.NeedsApproval }))
}

// printReport writes what needs action, then the rules, and last the verdict.
func (a *App) printReport(to io.Writer, report *engine.Report) {
	if a.Verbose && a.asked == nil {
		for _, store := range report.Stores {
			a.printStore(to, report, store)
		}
	} else {
		a.printBriefly(to, report)
	}
	a.printErasures(to, report.Erasures)
	text, style := verdict(report)
	a.Line(to, style, text)
}

func (a *App) printBriefly(to io.Writer, report *engine.Report) {
	for _, store := range report.Stores {
		a.printProblems(to, store)
	}
	for _, store := range report.Stores {
		a.StoreNotes(to, store.Name+": ", store.Notes)
	}
	rules := storekit.Filter(report.Rules, func(rule *engine.RuleReport) bool { return !isIdle(rule) && !a.wentAsShown(rule) })
	a.SparseTable(to, "", ruleRows(rules))
	for _, store := range report.Stores {
		a.printKept(to, store.Name, storekit.Filter(rules, func(rule *engine.RuleReport) bool { return rule.Store == store.Name }))
	}
}

// printStore writes all that is known of one store, for --verbose.
func (a *App) printStore(to io.Writer, report *engine.Report, store *engine.StoreReport) {
	heading := fmt.Sprintf("%s (%s, %s)", store.Name, store.Kind, store.Location)
	if store.Status != engine.OK {
		heading += ": " + string(store.Status)
	}
	a.Line(to, color.FgCyan, heading)
	a.printProblems(to, store)
	rules := report.RulesOf(store.Name)
	rows := ruleRows(rules)
	rows[0] = append(rows[0], "SELECTS")
	for i, rule := range rules {
		rows[i+1] = append(rows[i+1], rule.Summary)
	}
	a.SparseTable(to, "", rows)
	for _, rule := range rules {
		for _, reason := range slices.Sorted(maps.Keys(rule.Reasons)) {
			a.Paragraph(to, Plain, fmt.Sprintf("%s keeps %s: %s", rule.Rule, Number(rule.Reasons[reason]), reason))
		}
	}
	a.Notes(to, "", store.Notes)
	a.Line(to, Plain, "")
}

func (a *App) printProblems(to io.Writer, store *engine.StoreReport) {
	// A failure is shown again after a question, since it decides the exit code. It goes to stderr, wherever the rest goes.
	failure := failureOf(store)
	if failure != "" {
		a.Paragraph(a.Stderr, color.FgRed, "keeptil: store "+store.Name+" failed: "+OneLine(failure))
	}
	for _, limit := range store.OverLimit {
		if !a.asked[limit] {
			a.Paragraph(to, color.FgYellow, "over a limit: "+limit)
		}
	}
}

// failureOf includes the failures that are still notes, as they are before apply asks.
func failureOf(store *engine.StoreReport) string {
	failures := []string{store.Error}
	for _, note := range store.Notes {
		if note.Level == retention.Failure && !strings.Contains(store.Error, note.Text) {
			failures = append(failures, note.Text)
		}
	}
	return joinGiven("; ", failures...)
}

// printKept says why a store's items are held or blocked, in a line for each of the commonest reasons.
func (a *App) printKept(to io.Writer, store string, rules []*engine.RuleReport) {
	const few, most = 3, 5
	var rest int64
	for i, reason := range engine.ReasonsOf(rules, few) {
		if i >= most {
			rest += reason.Items
			continue
		}
		text := fmt.Sprintf("%s keeps %s: %s", store, Number(reason.Items), reason.Text)
		if reason.IsExample {
			text += ", and the like"
		}
		a.Paragraph(to, Plain, text)
	}
	if rest > 0 {
		a.Paragraph(to, Plain, fmt.Sprintf("%s keeps %s more, for reasons that --verbose shows", store, Number(rest)))
	}
}

// printErasures names the requests that are done only while they are few.
func (a *App) printErasures(to io.Writer, requests []engine.ErasureReport) {
	const few = 5
	var done int64
	for _, request := range requests {
		switch {
		case request.Why != "":
			a.Paragraph(to, color.FgYellow, fmt.Sprintf("Erasure %s is %s: %s.", request.Name, request.Status, OneLine(request.Why)))
		case len(requests) <= few || a.Verbose:
			a.Line(to, color.FgGreen, fmt.Sprintf("Erasure %s is %s.", request.Name, request.Status))
		default:
			done++
		}
		if request.NeedsApproval {
			a.Line(to, Plain, "  To see and approve it: "+a.Again("erase", "approve", request.Name))
		}
	}
	if done > 0 {
		a.Line(to, color.FgGreen, "Erasures that have ended: "+Number(done)+".")
	}
}

func isIdle(rule *engine.RuleReport) bool {
	items := rule.Due.Items + rule.Held.Items + rule.Blocked.Items
	if rule.Outcome != nil {
		items += rule.Done.Items + rule.Failed.Items
	}
	return items == 0
}

// ruleRows leaves a cell blank where it has nothing to tell, so that SparseTable can drop its column.
func ruleRows(rules []*engine.RuleReport) [][]string {
	showsDue := slices.ContainsFunc(rules, func(rule *engine.RuleReport) bool { return rule.Outcome == nil || rule.Done.Items != rule.Due.Items })
	rows := [][]string{{"RULE", "ACTION", ">DUE", ">DONE", ">FAILED", ">SKIPPED", ">SIZE", ">HELD", ">BLOCKED"}}
	for _, rule := range rules {
		var due, done, failed, skipped string
		if showsDue {
			due = Number(rule.Due.Items)
		}
		if rule.Outcome != nil {
			done = Number(rule.Done.Items)
			failed = NumberOrBlank(rule.Failed.Items)
			skipped = NumberOrBlank(rule.Skipped.Items)
		}
		size := engine.TotalsOf([]*engine.RuleReport{rule}).Deletions.SizeText()
		rows = append(rows, []string{rule.Rule, string(rule.Action), due, done, failed, skipped, size, NumberOrBlank(rule.Held.Items), NumberOrBlank(rule.Blocked.Items)})
	}
	return rows
}

// rememberShown notes what a plan has shown before its question. The run then shows only what went otherwise.
func (a *App) rememberShown(report *engine.Report) {
	a.asked = map[string]bool{}
	for _, store := range report.Stores {
		for _, note := range store.Notes {
			a.asked[store.Name+": "+note.Text] = true
		}
		for _, limit := range store.OverLimit {
			a.asked[limit] = true
		}
	}
	for _, rule := range report.Rules {
		a.asked[ruleKey(rule, rule.Due)] = true
	}
}

func (a *App) wentAsShown(rule *engine.RuleReport) bool {
	return rule.Outcome != nil && rule.Failed.Items == 0 && a.asked[ruleKey(rule, rule.Done)]
}

func ruleKey(rule *engine.RuleReport, work retention.Tally) string {
	return fmt.Sprintln(rule.Rule, work.Items, rule.Held.Items, rule.Blocked.Items)
}
