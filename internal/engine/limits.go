package engine

import (
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// overLimit describes each of the store's limits that a plan breaks.
func (s *StoreRun) overLimit(plan *StorePlan) []string {
	rules := map[string]retention.Rule{}
	for _, stage := range s.Stages() {
		for _, rule := range stage.Info().Rules {
			rules[rule.Name] = rule
		}
	}
	return overLimit(plan, s.Config.Limits, rules)
}

// HasLimits reports whether the store or any of its rules has a limit.
func (s *StoreRun) HasLimits() bool {
	none := retention.Limits{}
	for _, stage := range s.Stages() {
		for _, rule := range stage.Info().Rules {
			if rule.Limits != none {
				return true
			}
		}
	}
	return s.Config.Limits != none
}

// overLimit compares a plan with a store's limits, and with those of the rules, which are given by their names.
//
// A store's max_percent applies to each of its rules, since their items cannot be added up as shares.
// Its max_items and max_bytes apply to their sum. A rule that removes no data is bound only by its own limits.
func overLimit(plan *StorePlan, store retention.Limits, rules map[string]retention.Rule) []string {
	var broken []string
	check := func(name string, limits retention.Limits, due retention.Tally, covered int64) {
		for _, text := range limits.Exceeded(due, covered) {
			broken = append(broken, name+": "+text)
		}
	}
	each := retention.Limits{MaxPercent: store.MaxPercent}
	sum := store
	sum.MaxPercent = nil
	var total retention.Tally
	for _, counts := range plan.Rules {
		rule := rules[strings.TrimPrefix(counts.Rule, plan.Report.Name+"/")]
		check(counts.Rule, rule.Limits, counts.Due, counts.Covered)
		if !rule.Harmless && counts.Action != retention.Rewrite && counts.Action != retention.Archive {
			// An erasure looks records up, and so need not know how many others there are.
			if counts.Covered > 0 || !retention.IsLineOf(counts.Stage, retention.ErasureRule) {
				check(counts.Rule, each, counts.Due, counts.Covered)
			}
			total.Add(counts.Due)
		}
	}
	check(plan.Report.Name, sum, total, 0)
	return broken
}
