package personal

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// StageInfo describes the usual stage of erasure. It has no rule in a store with no `personal` key.
func StageInfo(hasEntries bool, summary string) retention.StageInfo {
	info := retention.StageInfo{Name: retention.ErasureRule, Erases: true}
	if hasEntries {
		info.Rules = []retention.Rule{{Name: retention.ErasureRule, Action: retention.Delete, Summary: summary}}
	}
	return info
}

// NotLearnt is why a record stays that has appeared since the identifiers were learnt.
const NotLearnt = "it has an identifier that is not recorded yet; the next run learns that first"

// Decide gives a plan's item the status that a hit of run.Erasing implies, so that a search and a run cannot disagree.
func Decide(run retention.Run, hit retention.Hit, item retention.Item) (_ retention.Item, selected bool) {
	if len(hit.By) == 0 || hit.Standing == retention.Gone {
		return item, false
	}
	item, selected = storekit.Decide(run, hit.Finding, item)
	if selected && item.Status == retention.Due && !run.Erasing.Know(hit.By, hit.Learnt) {
		return item.Block(NotLearnt), true
	}
	return item, selected
}
