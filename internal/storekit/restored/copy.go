// Package restored has what the kinds of store share about the copies that `archive restore` makes outside every rule.
//
// A kind keeps its own list of such copies, since only it knows how to tell one from the application's data. It describes
// each as a Copy, which gives both its Finding and its place in the plan, and it deletes them in a stage of their own.
package restored

import (
	"cmp"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Copy is restored data that is still there.
type Copy struct {
	// Names start with the copy's own. They include the original's, so that a hold on the original keeps the copy too.
	Names retention.Names
	// Rule is the one that covers the original, since its obligations bind the copy. It is empty where none does.
	Rule string
	// Times are the original's, and never those of the restore. One that is not known stays zero.
	Times retention.Times
	// Until is when the copy's time is over. Without one, it stays until someone deletes it.
	Until time.Time
	// Obstacle says why keeptil will not delete the copy even then, such as that someone has changed it.
	Obstacle string
}

// NoEnd is the obstacle of a copy that has no Until.
const NoEnd = "it was restored with no end"

// Finding is what Inspect reports of the copy. It is never Current, since the original has left the store.
func (c Copy) Finding(now time.Time) retention.Finding {
	f := retention.Finding{Names: c.Names, Standing: retention.Expired, Times: c.Times}
	if c.Rule != "" {
		f.Rules = []string{c.Rule}
	}
	if c.Obstacle != "" || c.Until.IsZero() {
		f.Keepers = append(f.Keepers, retention.Doubt(cmp.Or(c.Obstacle, NoEnd)))
	}
	if c.Until.After(now) {
		f.Keepers = append(f.Keepers, retention.RestoreKeeper(c.Until))
	}
	return f
}

// Decide marks the copy's item as held or blocked, or leaves it due. It goes by the Finding, so that the two agree.
//
// No obligation keeps a copy: it came from an archive, whose segment stays for as long as one asks.
func (c Copy) Decide(run retention.Run, item retention.Item) retention.Item {
	item, _ = storekit.Decide(run, c.Finding(run.Now), item) // no rule's window keeps a copy, so it is always selected
	return item
}

// StageInfo describes a stage that deletes copies, with the given line of the plan.
// The line is left out while there are no copies, so that other plans do not show it.
func StageInfo(stage string, line retention.Rule, hasCopies bool) retention.StageInfo {
	info := retention.StageInfo{Name: stage}
	if hasCopies {
		line.Action = retention.Delete
		info.Rules = []retention.Rule{line}
	}
	return info
}
