package server

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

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

// withSize adds a size where it is known, and something is freed.
func withSize(text string, tally retention.Tally) string {
	if tally.Unsized || tally.Bytes == 0 {
		return text
	}
	return text + " (" + size(tally.Bytes) + ")"
}

// describeTally gives a size only for what is deleted.
func describeTally(action retention.Action, tally retention.Tally) string {
	if action != retention.Delete {
		return humanize.Comma(tally.Items)
	}
	return withSize(humanize.Comma(tally.Items), tally)
}

func describeTotals(totals engine.Totals) string {
	var parts []string
	add := func(n int64, noun string, freed retention.Tally) {
		if n > 0 {
			parts = append(parts, withSize(humanize.Comma(n)+" "+english.PluralWord(int(n), noun, ""), freed))
		}
	}
	add(totals.Deletions.Items, "deletion", totals.Deletions)
	add(totals.Copies, "copy", retention.Tally{})
	add(totals.Settings, "setting", retention.Tally{})
	add(totals.Rewrites, "rewrite", retention.Tally{})
	add(totals.Failed, "failure", retention.Tally{})
	return cmp.Or(strings.Join(parts, ", "), "no changes")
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
