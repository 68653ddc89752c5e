package cmdkit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// verdict sums up a plan or a run in one line: what went wrong, the work, and what stays.
func verdict(report *engine.Report) (string, color.Attribute) {
	troubles := troublesOf(report)
	style := color.Bold
	if troubles != "" {
		style = color.FgRed
	}
	totals := engine.TotalsOf(report.Rules)
	var held, blocked int64
	for _, rule := range report.Rules {
		held += rule.Held.Items
		blocked += rule.Blocked.Items
	}
	failed := ""
	if totals.Failed > 0 {
		failed = Plural(totals.Failed, "item") + " failed"
	}
	text := joinGiven("; ", troubles, workOf(report, totals), failed, joinGiven(", ", countIfAny(held, "held"), countIfAny(blocked, "blocked")))
	switch {
	case report.Run != "":
		return "Run " + report.Run + ": " + text + ".", style
	case report.AsOf:
		return "As of " + retention.FormatTime(report.Now) + ": " + text + ".", style
	}
	return "Plan: " + text + ". Nothing has been changed.", style
}

func troublesOf(report *engine.Report) string {
	var failed, limited []string
	for _, store := range report.Stores {
		if failureOf(store) != "" {
			failed = append(failed, store.Name)
		} else if store.Status == engine.Limited || report.Run == "" && len(store.OverLimit) > 0 {
			limited = append(limited, store.Name)
		}
	}
	unfinished := storekit.Filter(report.Erasures, func(e engine.ErasureReport) bool { return e.HasFailed || e.NeedsApproval })
	erasures := ""
	if len(unfinished) > 0 {
		erasures = Plural(int64(len(unfinished)), "erasure") + " not done"
	}
	return joinGiven("; ", storesThat(failed, "failed"), storesThat(limited, "would exceed a limit"), erasures)
}

func storesThat(names []string, state string) string {
	switch len(names) {
	case 0:
		return ""
	case 1:
		return "store " + names[0] + " " + state
	}
	return "stores " + storekit.FirstFew(names) + " " + state
}

// workOf never says that nothing is due in a store that could not be read.
func workOf(report *engine.Report, totals engine.Totals) string {
	work := totals.Work()
	hasFailed := func(store *engine.StoreReport) bool { return failureOf(store) != "" }
	anyFailed := slices.ContainsFunc(report.Stores, hasFailed)
	anyDue := slices.ContainsFunc(report.Rules, func(rule *engine.RuleReport) bool { return rule.Due.Items > 0 })
	switch {
	case report.Run != "" && work != "":
		return work + " done"
	case report.Run != "" && (anyFailed || anyDue):
		return "nothing was done"
	case report.Run != "":
		return "nothing was due"
	case !anyFailed:
		return cmp.Or(work, "nothing is due")
	case len(storekit.Filter(report.Stores, hasFailed)) < len(report.Stores):
		return cmp.Or(work, "nothing is due elsewhere")
	}
	return work
}

func countIfAny(n int64, what string) string {
	if n == 0 {
		return ""
	}
	return Number(n) + " " + what
}

// joinGiven joins the parts that are not empty.
func joinGiven(separator string, parts ...string) string {
	return strings.Join(storekit.Filter(parts, func(part string) bool { return part != "" }), separator)
}
