package archive

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Caveats are the reasons why an answer may be less than what the store once had.
type Caveats struct {
	Gaps    []ScopeGap    `json:"gaps"`
	Filters []ScopeFilter `json:"filters"`
	// Damaged segments gave no records.
	Damaged []DamageError `json:"damaged"`
}

// ScopeGap is a gap in one part of a store.
type ScopeGap struct {
	Store string `json:"store"`
	Scope string `json:"scope,omitempty"`
	retention.Gap
}

// ScopeFilter is a filter under which one part of a store was archived for some time.
type ScopeFilter struct {
	Store  string    `json:"store"`
	Scope  string    `json:"scope,omitempty"`
	Filter string    `json:"filter"`
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
}

// Caveats returns the gaps that touch the query's times, and all filters.
func (c Catalog) Caveats(query Query) Caveats {
	caveats := Caveats{Gaps: []ScopeGap{}, Filters: []ScopeFilter{}, Damaged: []DamageError{}}
	for _, segment := range c {
		m := segment.Manifest
		if segment.Damage != nil {
			caveats.Damaged = append(caveats.Damaged, *segment.Damage)
		}
		if m == nil {
			continue
		}
		for _, gap := range m.Gaps {
			found := ScopeGap{Store: m.Store, Scope: m.Scope, Gap: gap}
			if overlaps(gap.From, gap.To, query.From, query.To) && !slices.Contains(caveats.Gaps, found) {
				caveats.Gaps = append(caveats.Gaps, found)
			}
		}
		i := slices.IndexFunc(caveats.Filters, func(f ScopeFilter) bool { return f.Store == m.Store && f.Scope == m.Scope && f.Filter == m.Filter })
		if i >= 0 && m.To.After(caveats.Filters[i].To) {
			caveats.Filters[i].To = m.To
		} else if i < 0 && m.Filter != "" {
			caveats.Filters = append(caveats.Filters, ScopeFilter{Store: m.Store, Scope: m.Scope, Filter: m.Filter, From: m.From, To: m.To})
		}
	}
	return caveats
}

func (g ScopeGap) String() string {
	text := strings.TrimSpace(g.Store+" "+g.Scope) + " lost "
	if g.Count == 0 {
		text += "an unknown number of items"
	} else {
		text += fmt.Sprintf("%d items", g.Count)
	}
	if g.LastSeq != 0 {
		text += fmt.Sprintf(" (sequence %d to %d)", g.FirstSeq, g.LastSeq)
	}
	return text + span(g.From, g.To) + " before they were archived: " + g.Reason
}

func (f ScopeFilter) String() string {
	return strings.TrimSpace(f.Store+" "+f.Scope) + span(f.From, f.To) + ": " + f.Filter
}

func span(from, to time.Time) (text string) {
	if !from.IsZero() {
		text = " from " + retention.FormatTime(from)
	}
	if !to.IsZero() {
		text += " until " + retention.FormatTime(to)
	}
	return text
}
