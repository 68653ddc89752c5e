package server

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
)

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func day(t time.Time) string { return t.UTC().Format("2 Jan") }

func when(t time.Time) string {
	if t.IsZero() {
		return "–"
	}
	return t.UTC().Format("2006-01-02 15:04")
}

// bar is the length of a bar. Any part above zero gets enough to be seen.
func bar(part, whole int64) string {
	if part <= 0 {
		return "0"
	}
	return fmt.Sprintf("%.1f%%", max(float64(part)*100/float64(max(whole, part)), 1.5))
}

// describeTally gives a size only for what is deleted.
func describeTally(action retention.Action, tally retention.Tally) string {
	if action != retention.Delete {
		return humanize.Comma(tally.Items)
	}
	return tally.Spell("")
}

func describeTotals(totals engine.Totals) string {
	text := totals.Work()
	if totals.Failed > 0 {
		text = strings.TrimPrefix(text+", "+retention.Tally{Items: totals.Failed}.Spell("failure"), ", ")
	}
	return cmp.Or(text, "no changes")
}

// describePeriod is for a hold that has one.
func describePeriod(hold retention.Hold) string {
	switch {
	case hold.To.IsZero():
		return "dated " + when(hold.From) + " or later"
	case hold.From.IsZero():
		return "dated " + when(hold.To) + " or earlier"
	}
	return "dated " + when(hold.From) + " to " + when(hold.To)
}

// Words is the health as the page shows it.
func (h health) Words() string {
	if h == neverRun {
		return "no run yet"
	}
	return string(h)
}
