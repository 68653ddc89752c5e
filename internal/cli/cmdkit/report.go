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

// ShowReport writes a plan or an apply: as JSON, or as one table for each store.
func (a *App) ShowReport(report *engine.Report) error {
	if a.JSON {
		a.logProblems(report)
		return a.Emit(report)
	}
	a.PrintReport(a.Stdout, report)
	return nil
}

// logProblems writes each store's limits and errors to stderr, for when stdout has JSON.
func (a *App) logProblems(report *engine.Report) {
	for _, store := range report.Stores {
		a.printProblems(a.Stderr, store.Name+": ", store)
	}
	a.printErasures(a.Stderr, storekit.Filter(report.Erasures, func(e engine.ErasureReport) bool { return e.HasFailed || e.NeedsApproval }))
}

func (a *App) printProblems(to io.Writer, prefix string, store *engine.StoreReport) {
	for _, limit := range store.OverLimit {
		a.Line(to, color.FgYellow, prefix+"over a limit: "+limit)
	}
	if store.Error != "" { // errors go to stderr, wherever the rest goes
		a.Line(a.Stderr, color.FgRed, "keeptil: "+store.Name+" failed: "+strings.ReplaceAll(store.Error, "\n", "; "))
	}
}

// PrintReport writes a plan or an apply as text.
func (a *App) PrintReport(to io.Writer, report *engine.Report) {
	for _, store := range report.Stores {
		heading := fmt.Sprintf("%s (%s, %s)", store.Name, store.Kind, store.Location)
		if store.Status != engine.OK {
			heading += ": " + string(store.Status)
		}
		a.Line(to, color.FgCyan, heading)
		rules := report.RulesOf(store.Name)
		if len(rules) > 0 {
			a.Table(to, "  ", ruleRows(rules, report.Run != ""))
		}
		for _, rule := range rules {
			for _, reason := range slices.Sorted(maps.Keys(rule.Reasons)) {
				a.Line(to, color.FgYellow, fmt.Sprintf("  %s keeps %s: %s", rule.Rule, Number(rule.Reasons[reason]), reason))
			}
		}
		for _, rule := range rules {
			if report.Run == "" && rule.Summary != "" {
				a.Line(to, color.Faint, "  "+rule.Rule+": "+rule.Summary)
			}
		}
		a.Notes(to, "  ", store.Notes)
		a.printProblems(to, "  ", store)
		a.Line(to, Plain, "")
	}
	a.printErasures(to, report.Erasures)
	a.Line(to, color.Bold, summary(report))
}

// printErasures names the requests that are done only while they are few.
func (a *App) printErasures(to io.Writer, requests []engine.ErasureReport) {
	const few = 5
	var done int64
	for _, request := range requests {
		switch {
		case request.Why != "":
			a.Line(to, color.FgYellow, fmt.Sprintf("Erasure %s is %s: %s.", request.Name, request.Status, strings.ReplaceAll(request.Why, "\n", "; ")))
		case len(requests) <= few:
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

func ruleRows(rules []*engine.RuleReport, applied bool) [][]string {
	rows := [][]string{{"RULE", "ACTION", ">DUE", ">HELD", ">BLOCKED", ">BYTES"}}
	if applied {
		rows[0] = append(rows[0], ">DONE", ">FAILED", ">SKIPPED")
	}
	for _, rule := range rules {
		bytes := Size(rule.Due.Bytes)
		if rule.Due.Unsized {
			bytes = "unknown"
		}
		row := []string{rule.Rule, string(rule.Action), Number(rule.Due.Items), Number(rule.Held.Items), Number(rule.Blocked.Items), bytes}
		if applied {
			row = append(row, Number(rule.Done.Items), Number(rule.Failed.Items), Number(rule.Skipped.Items))
		}
		rows = append(rows, row)
	}
	return rows
}

func summary(report *engine.Report) string {
	var items, failed int64
	var freed retention.Tally
	for _, rule := range report.Rules {
		counted := rule.Due
		if rule.Outcome != nil {
			counted = rule.Done
			failed += rule.Failed.Items
		}
		items += counted.Items
		if rule.Action == retention.Delete {
			freed.Add(counted)
		}
	}
	bytes := Size(freed.Bytes)
	if freed.Unsized {
		bytes = "at least " + bytes
	}
	switch {
	case report.Run != "":
		return fmt.Sprintf("Run %s: %s done, %s failed, %s deleted.", report.Run, Plural(items, "item"), Number(failed), bytes)
	case report.AsOf:
		return fmt.Sprintf("As of %s: %s due, %s to delete.", retention.FormatTime(report.Now), Plural(items, "item"), bytes)
	}
	return fmt.Sprintf("Plan: %s due, %s to delete. Nothing has been changed.", Plural(items, "item"), bytes)
}
