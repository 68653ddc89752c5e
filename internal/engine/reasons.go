package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A reason names the very thing that keeps an item, so every item may have its own. These bound a report. --list shows them all.
const (
	// maxReasons is how many reasons a rule lists before it takes only those of a new sort.
	maxReasons = 10
	// maxSorts is how many it lists at most.
	maxSorts = 30

	likePrefix   = "others like: "
	otherReasons = "other reasons"
)

func (r *RuleReport) addReason(reason string, items int64) {
	if r.Reasons == nil {
		r.Reasons = map[string]int64{}
	}
	if _, seen := r.Reasons[reason]; !seen && len(r.Reasons) >= maxReasons {
		reason = r.fold(reason)
	}
	r.Reasons[reason] += items
}

// fold counts a reason beside a listed one of its sort, so that the many of one sort cannot hide another sort.
func (r *RuleReport) fold(reason string) string {
	var like string
	for listed := range r.Reasons {
		listed = exampleOf(listed)
		if areAlike(listed, exampleOf(reason)) && (like == "" || listed < like) {
			like = listed
		}
	}
	switch {
	case like != "":
		return likePrefix + like
	case len(r.Reasons) < maxSorts:
		return reason
	}
	return otherReasons
}

func exampleOf(reason string) string { return strings.TrimPrefix(reason, likePrefix) }

// areAlike guesses that two reasons are one sentence about different things: a third of the shorter is the same at its two ends.
func areAlike(a, b string) bool {
	shorter := min(len(a), len(b))
	var start, end int
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	return shorter > 0 && 3*(start+end) >= shorter
}

// Reason is why some items are held or blocked.
type Reason struct {
	Text  string
	Items int64
	// IsExample is set when the items have several reasons of one sort, and Text is one of them.
	IsExample bool
}

// ReasonsOf adds up the rules' reasons, the commonest first. If there are more than few, it joins those of one sort.
func ReasonsOf(rules []*RuleReport, few int) []Reason {
	counts := map[string]int64{}
	for _, rule := range rules {
		for text, items := range rule.Reasons {
			counts[text] += items
		}
	}
	texts := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	var reasons []Reason
	for _, text := range texts {
		example := exampleOf(text)
		i := slices.IndexFunc(reasons, func(listed Reason) bool { return areAlike(listed.Text, example) })
		if i < 0 || len(texts) <= few {
			reasons = append(reasons, Reason{Text: example, Items: counts[text], IsExample: example != text})
			continue
		}
		reasons[i].Items += counts[text]
		reasons[i].IsExample = true
	}
	slices.SortStableFunc(reasons, func(a, b Reason) int { return cmp.Compare(b.Items, a.Items) })
	return reasons
}
