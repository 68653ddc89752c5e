package engine

import "github.com/keeptil/keeptil/internal/retention"

// overLimit describes each limit that a store's plan breaks.
//
// A store's max_percent applies to each of its rules, since their items cannot be added up as shares.
// Its max_items and max_bytes apply to their sum. A rule that removes no data is bound only by its own limits.
func (s *session) overLimit(plan *storePlan) []string {
	var broken []string
	check := func(name string, limits retention.Limits, due retention.Tally, covered int64) {
		for _, text := range limits.Exceeded(due, covered) {
			broken = append(broken, name+": "+text)
		}
	}
	each, sum := retention.Limits{MaxPercent: s.config.Limits.MaxPercent}, s.config.Limits
	sum.MaxPercent = nil
	var total retention.Tally
	for _, stage := range s.stages() {
		info := stage.Info()
		for _, rule := range info.Rules {
			counts, err := plan.rule(info.Name, rule.Name)
			if err != nil {
				continue // the plan has nothing for it
			}
			check(counts.Rule, rule.Limits, counts.Due, counts.Covered)
			if !rule.Harmless && rule.Action != retention.Rewrite && rule.Action != retention.Archive {
				check(counts.Rule, each, counts.Due, counts.Covered)
				total.Add(counts.Due)
			}
		}
	}
	check(s.config.Name, sum, total, 0)
	return broken
}
