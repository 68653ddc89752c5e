package engine

import (
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// Totals add up rules by what they do, since a copy or a setting is no deletion.
type Totals struct {
	// Deletions are the items that are deleted or unlinked. Only those that are deleted have bytes.
	Deletions retention.Tally `json:"deletions"`
	Copies    int64           `json:"copies"`
	Settings  int64           `json:"settings"`
	Rewrites  int64           `json:"rewrites"`
	Failed    int64           `json:"failed"`
}

// TotalsOf counts what is due in the rules of a plan, and what was done in those of a run.
func TotalsOf(rules []*RuleReport) Totals {
	var totals Totals
	for _, rule := range rules {
		counted := rule.Due
		counted.Bytes -= rule.StayingBytes
		if rule.Outcome != nil {
			counted = rule.Done
			totals.Failed += rule.Failed.Items
		}
		totals.Add(rule.Action, counted)
	}
	return totals
}

// Add counts items under their action.
func (t *Totals) Add(action retention.Action, counted retention.Tally) {
	switch action {
	case retention.Delete:
		t.Deletions.Add(counted)
	case retention.Unlink:
		t.Deletions.Items += counted.Items
	case retention.Archive:
		t.Copies += counted.Items
	case retention.Configure:
		t.Settings += counted.Items
	case retention.Rewrite:
		t.Rewrites += counted.Items
	}
}

// Work spells all but the failures, such as "189 deletions (1.3 MiB), 240 copies, 1 setting". It is empty for none.
func (t Totals) Work() string {
	var parts []string
	add := func(items retention.Tally, noun string) {
		if items.Items > 0 {
			parts = append(parts, items.Spell(noun))
		}
	}
	add(t.Deletions, "deletion")
	add(retention.Tally{Items: t.Copies}, "copy")
	add(retention.Tally{Items: t.Settings}, "setting")
	add(retention.Tally{Items: t.Rewrites}, "rewrite")
	return strings.Join(parts, ", ")
}
