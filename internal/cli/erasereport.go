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

func (a *app) emitRequests(reports []erasure.Report) error {
	return cmdkit.EmitRows(a.App, reports, requestHeader, a.requestCells)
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
	for _, text := range report.Stays {
		a.Line(to, color.Faint, "Stays in "+text)
	}
	for _, text := range report.NotObserved {
		a.Line(to, color.Faint, "Not observed in "+text)
	}
	a.Line(to, statusStyles[report.Status], "Request "+report.Name+" "+strings.ReplaceAll(report.Verdict(), "\n", "; "))
}

func (a *app) printPlaces(to io.Writer, report erasure.Report) {
	rows := [][]string{{"STORE", "PLACE", ">ERASED", ">HELD", ">REMAINING", "KEPT BY"}}
	for _, place := range report.Places {
		keepers := slices.Concat(storekit.Map(place.KeptBy, retention.Keeper.String), place.BlockedBy)
		rows = append(rows, []string{
			place.Store, place.Place.Place, cmdkit.Number(place.Erased), cmdkit.Number(place.Held), cmdkit.Number(place.Remaining), strings.Join(keepers, "; "),
		})
	}
	a.Table(to, "", rows)
	a.printScope(to, report.Identifiers, report.NotSearched, report.Failures)
}

// printScope says by what a person was looked for, and where they were not.
func (a *app) printScope(to io.Writer, identifiers map[string]int, notSearched []string, failures []erasure.Failure) {
	var counts []string
	for _, identifier := range slices.Sorted(maps.Keys(identifiers)) {
		counts = append(counts, fmt.Sprintf("%s (%s)", identifier, cmdkit.Plural(int64(identifiers[identifier]), "value")))
	}
	if len(counts) > 0 {
		a.Line(to, cmdkit.Plain, "Searched by "+strings.Join(counts, ", ")+".")
	}
	if len(notSearched) > 0 {
		a.Line(to, color.FgYellow, "Not searched, for lack of a `personal` key: "+strings.Join(notSearched, ", ")+".")
	}
	for _, failure := range failures {
		a.Line(to, color.FgRed, "Store "+failure.Store+" could not be searched: "+strings.ReplaceAll(failure.Error, "\n", "; "))
	}
}
