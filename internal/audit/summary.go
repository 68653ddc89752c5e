package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/keeptil/keeptil/internal/retention"
)

// Summary says in a line what the record is about.
func (r Record) Summary() string {
	var parts []string
	switch {
	case r.Hold != nil:
		parts = append(parts, fmt.Sprintf("%s on %s (%s%s): %s", r.Hold.Name, r.Store, r.Hold.Match, periodOf(*r.Hold), r.Reason))
	case r.Type == Resolution && r.Items != nil:
		parts = append(parts, fmt.Sprintf("%s has %s held %s", r.Store, humanize.Comma(r.Items.Items), english.PluralWord(int(r.Items.Items), "item", "")))
	case r.Type == Amendment:
		parts = append(parts, "on "+r.Store)
	case r.Repeats != nil:
		runs := len(r.Repeats.Intervals)
		parts = append(parts, fmt.Sprintf("%s=%s in %s more %s with nothing to record, up to %s",
			r.Store, r.Repeats.Status, humanize.Comma(int64(runs)), english.PluralWord(runs, "run", ""), retention.FormatTime(r.Repeats.Last)))
	case r.Handover != nil:
		parts = append(parts, fmt.Sprintf("from %s to %s", keyID(r.Handover.OldKey), keyID(r.Handover.NewKey)))
	case r.Type == Retirement || r.Type == Repair || r.Type == Erasure:
		parts = append(parts, r.Reason)
	case r.Done != nil:
		parts = append(parts, fmt.Sprintf("%s: %s done", r.Rule, humanize.Comma(r.Done.Items)))
		if r.Failed != nil && r.Failed.Items > 0 {
			parts = append(parts, "and "+humanize.Comma(r.Failed.Items)+" failed")
		}
		if r.Settled {
			parts = append(parts, "(seen by a later run)")
		}
	case r.Items != nil:
		parts = append(parts, fmt.Sprintf("%s: %s %s %s", r.Rule, r.Action, humanize.Comma(r.Items.Items), english.PluralWord(int(r.Items.Items), "item", "")))
	default:
		parts = append(parts, r.Run)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Facts)) {
		parts = append(parts, key+"="+r.Facts[key])
	}
	return strings.TrimSpace(strings.Join(parts, " "))
}

func periodOf(hold retention.Hold) (text string) {
	if !hold.From.IsZero() {
		text += ", from " + retention.FormatTime(hold.From)
	}
	if !hold.To.IsZero() {
		text += ", to " + retention.FormatTime(hold.To)
	}
	return text
}
