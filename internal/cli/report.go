package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

// showReport writes a plan or an apply: as JSON, or as one table for each store.
func (a *app) showReport(report *engine.Report) error {
	if a.json {
		a.logTroubles(report)
		return a.emit(report)
	}
	a.printReport(a.Stdout, report)
	return nil
}

// logTroubles is for when stdout does not have the report as text.
func (a *app) logTroubles(report *engine.Report) {
	for _, store := range report.Stores {
		a.printTroubles(a.Stderr, store.Name+": ", store)
	}
}

func (a *app) printTroubles(to io.Writer, prefix string, store *engine.StoreReport) {
	for _, limit := range store.OverLimit {
		a.line(to, color.FgYellow, prefix+"over a limit: "+limit)
	}
	if store.Error != "" { // errors go to stderr, wherever the rest goes
		a.line(a.Stderr, color.FgRed, "keeptil: "+store.Name+" failed: "+strings.ReplaceAll(store.Error, "\n", "; "))
	}
}

func (a *app) printReport(to io.Writer, report *engine.Report) {
	for _, store := range report.Stores {
		heading := fmt.Sprintf("%s (%s, %s)", store.Name, store.Kind, store.Location)
		if store.Status != engine.OK {
			heading += ": " + string(store.Status)
		}
		a.line(to, color.FgCyan, heading)
		rules := report.RulesOf(store.Name)
		if len(rules) > 0 {
			a.table(to, "  ", ruleRows(rules, report.Run != ""))
		}
		for _, rule := range rules {
			for _, reason := range slices.Sorted(maps.Keys(rule.Reasons)) {
				a.line(to, color.FgYellow, fmt.Sprintf("  %s keeps %s: %s", rule.Rule, number(rule.Reasons[reason]), reason))
			}
		}
		for _, rule := range rules {
			if report.Run == "" && rule.Summary != "" {
				a.line(to, color.Faint, "  "+rule.Rule+": "+rule.Summary)
			}
		}
		a.notes(to, "  ", store.Notes)
		a.printTroubles(to, "  ", store)
		a.line(to, plain, "")
	}
	a.line(to, color.Bold, summary(report))
}

func ruleRows(rules []*engine.RuleReport, applied bool) [][]string {
	rows := [][]string{{"RULE", "ACTION", ">DUE", ">HELD", ">BLOCKED", ">BYTES"}}
	if applied {
		rows[0] = append(rows[0], ">DONE", ">FAILED", ">SKIPPED")
	}
	for _, rule := range rules {
		bytes := size(rule.Due.Bytes)
		if rule.Due.Unsized {
			bytes = "unknown"
		}
		row := []string{rule.Rule, string(rule.Action), number(rule.Due.Items), number(rule.Held.Items), number(rule.Blocked.Items), bytes}
		if applied {
			row = append(row, number(rule.Done.Items), number(rule.Failed.Items), number(rule.Skipped.Items))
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
			counted, failed = rule.Done, failed+rule.Failed.Items
		}
		if items += counted.Items; rule.Action == retention.Delete {
			freed.Add(counted)
		}
	}
	bytes := size(freed.Bytes)
	if freed.Unsized {
		bytes = "at least " + bytes
	}
	switch {
	case report.Run != "":
		return fmt.Sprintf("Run %s: %s done, %s failed, %s deleted.", report.Run, plural(items, "item"), number(failed), bytes)
	case report.AsOf:
		return fmt.Sprintf("As of %s: %s due, %s to delete.", retention.FormatTime(report.Now), plural(items, "item"), bytes)
	}
	return fmt.Sprintf("Plan: %s due, %s to delete. Nothing has been changed.", plural(items, "item"), bytes)
}
