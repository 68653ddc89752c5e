// Package storekit has what the kinds of store share. Its folders have the larger parts.
package storekit

import (
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// KeepForWindow keeps a finding for a rule's window, which starts at the given time. Once that is over, the finding is Expired.
// An item is young up to and including the window's last instant.
func KeepForWindow(f *retention.Finding, run retention.Run, setting string, window retention.Duration, start time.Time) {
	if start.Before(window.Before(run.Now)) {
		f.Standing = retention.Expired
		return
	}
	// Months differ in length, so the end can fall on or before now while the item is still young.
	until := retention.Latest(window.After(start), run.Now.Add(time.Nanosecond))
	f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: setting, Until: until})
}

// Decide gives a plan's item the status that its finding implies, so that plan and Inspect cannot disagree.
// An item that a rule still keeps is not selected.
func Decide(run retention.Run, f retention.Finding, item retention.Item) (_ retention.Item, selected bool) {
	var obstacles []retention.Keeper
	for _, keeper := range f.Keepers {
		if !keeper.Keeps(run.Now) {
			continue
		}
		if keeper.Kind == retention.ByRule {
			return item, false
		}
		obstacles = append(obstacles, keeper)
	}
	hold, held := run.Holds.Covering(f.Names...)
	switch {
	case held:
		return item.Hold(hold.Name), true
	case len(obstacles) > 0:
		return item.Block(Reason(run, obstacles[0])), true
	}
	return item, true
}

// Reason is what a plan says of an item that a keeper blocks.
func Reason(run retention.Run, keeper retention.Keeper) string {
	if keeper.Kind == retention.ByRestore {
		return "restored, and kept until " + retention.FormatTime(keeper.Until)
	}
	for _, minimum := range run.Minimums {
		if keeper.Kind == retention.ByObligation && keeper.Name == minimum.Obligation {
			return minimum.Reason()
		}
	}
	return keeper.String()
}
