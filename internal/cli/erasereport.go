package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fatih/color"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var statusStyles = map[erasure.Status]color.Attribute{
	erasure.Open: color.FgYellow, erasure.Held: color.FgMagenta, erasure.Overdue: color.FgRed, erasure.Done: color.FgGreen, erasure.Cancelled: color.Faint,
}

var requestHeader = []string{"REQUEST", "STATUS", "DEADLINE", ">DAYS LEFT", ">ERASED", ">HELD", ">REMAINING"}

func (a *app) requestCells(report erasure.Report) []string {
	status := string(report.Status)
	if report.Waiting != "" {
		status += ", needs approval"
	}
	daysLeft := "-"
	if report.Status == erasure.Open || report.Status == erasure.Overdue {
		daysLeft = cmdkit.Number(int64(report.DaysLeft(a.Clock())))
	}
	total := report.Total()
	return []string{report.Name, status, cmdkit.When(report.Deadline), daysLeft, cmdkit.Number(total.Erased), cmdkit.Number(total.Held), cmdkit.Number(total.Remaining)}
}

// emitRequests lists the requests that have ended only while they are few.
func (a *app) emitRequests(reports []erasure.Report) error {
	const few = 5
	if a.JSON || len(reports) == 0 {
		return cmdkit.EmitRows(a.App, reports, requestHeader, a.requestCells)
	}
	listed := storekit.Filter(reports, func(r erasure.Report) bool { return r.Status != erasure.Done && r.Status != erasure.Cancelled })
	hint := " --verbose lists those that have ended."
	if a.Verbose || len(reports)-len(listed) <= few {
		listed = reports
		hint = ""
	}
	var totals []string
	for _, status := range []erasure.Status{erasure.Overdue, erasure.Open, erasure.Held, erasure.Done, erasure.Cancelled} {
		count := len(storekit.Filter(reports, func(r erasure.Report) bool { return r.Status == status }))
		if count > 0 {
			totals = append(totals, cmdkit.Number(int64(count))+" "+string(status))
		}
	}
	err := cmdkit.EmitRows(a.App, listed, requestHeader, a.requestCells)
	a.Line(a.Stdout, color.Bold, "Requests: "+strings.Join(totals, ", ")+"."+hint)
	return err
}

func (a *app) showRequest(report erasure.Report) error {
	if a.JSON {
		return a.Emit(report)
	}
	a.printRequest(a.Stdout, report)
	return nil
}

func (a *app) printRequest(to io.Writer, report erasure.Report) {
	a.printPlaces(to, report)
	a.printCaveats(to, report.Stays, report.NotObserved)
	a.Paragraph(to, statusStyles[report.Status], "Request "+report.Name+" "+cmdkit.OneLine(report.Verdict()))
}

// printPlaces leaves the places that never had anything of the person to --verbose.
func (a *app) printPlaces(to io.Writer, report erasure.Report) {
	count := cmdkit.NumberOrBlank
	if a.Verbose {
		count = cmdkit.Number
	}
	rows := [][]string{{"STORE", "PLACE", ">ERASED", ">HELD", ">REMAINING", "KEPT BY"}}
	for _, place := range report.Places {
		keepers := slices.Concat(storekit.Map(place.KeptBy, retention.Keeper.String), place.BlockedBy)
		if a.Verbose || place.Erased+place.Held+place.Remaining > 0 {
			rows = append(rows, []string{place.Store, place.Place.Place, count(place.Erased), count(place.Held), count(place.Remaining), strings.Join(keepers, "; ")})
		}
	}
	a.SparseTable(to, "", rows)
	a.printScope(to, report.Identifiers, report.NotSearched, report.Failures)
}

// printCaveats says what an erasure leaves, and where nobody looked. Without --verbose it only counts them.
func (a *app) printCaveats(to io.Writer, stays, notObserved []string) {
	if !a.Verbose {
		if len(stays) > 0 {
			a.Line(to, color.Faint, fmt.Sprintf("Some related data stays on purpose, in %s, which --verbose lists.", cmdkit.Plural(int64(len(stays)), "place")))
		}
		a.countNotObserved(to, notObserved)
		return
	}
	for _, text := range stays {
		a.Line(to, color.Faint, "Stays in "+text)
	}
	for _, text := range notObserved {
		a.Line(to, color.Faint, "Not observed in "+text)
	}
}

func (a *app) countNotObserved(to io.Writer, notObserved []string) {
	if len(notObserved) > 0 {
		a.Line(to, color.Faint, fmt.Sprintf("Not observed: %s where copies may be, which --verbose lists.", cmdkit.Plural(int64(len(notObserved)), "place")))
	}
}

// printScope says by what a person was looked for, and where they were not.
func (a *app) printScope(to io.Writer, identifiers map[string]int, notSearched []string, failures []erasure.Failure) {
	var counts []string
	for _, identifier := range slices.Sorted(maps.Keys(identifiers)) {
		counts = append(counts, fmt.Sprintf("%s (%s)", identifier, cmdkit.Plural(int64(identifiers[identifier]), "value")))
	}
	if len(counts) > 0 {
		a.Paragraph(to, cmdkit.Plain, "Searched by "+strings.Join(counts, ", ")+".")
	}
	if len(notSearched) > 0 {
		a.Paragraph(to, color.FgYellow, "Not searched, for lack of a `personal` key: "+strings.Join(notSearched, ", ")+".")
	}
	for _, failure := range failures {
		a.Paragraph(to, color.FgRed, "Store "+failure.Store+" could not be searched: "+cmdkit.OneLine(failure.Error))
	}
}
