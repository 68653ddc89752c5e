package obligation

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Segments and audit records keep the name that their rule had when they were written.
// A rule that is renamed or removed must not take them out of an obligation's sight, so the state remembers what each one has covered.

// CoveredRule is a rule that an obligation has covered.
type CoveredRule struct {
	Obligation string `json:"obligation"`
	Rule       string `json:"rule"`
	// TakenBy is as in the rule's Lifetime.
	TakenBy []string `json:"taken_by,omitempty"`
}

// CoveredRules lists the rules that the subject covers now.
func (s *Subject) CoveredRules() (rules []CoveredRule) {
	for _, life := range s.Covered(s.forecast()) {
		if life.Rule != "" {
			rules = append(rules, CoveredRule{Obligation: s.Obligation.Name, Rule: life.Rule, TakenBy: life.TakenBy})
		}
	}
	return rules
}

// Remember gives the subject what the state remembers of its store. It keeps its own rules that have left the policy.
func (s *Subject) Remember(rules []CoveredRule) {
	s.former = slices.DeleteFunc(slices.Clone(rules), func(rule CoveredRule) bool {
		return rule.Obligation != s.Obligation.Name || s.inPolicy(rule.Rule)
	})
}

// inPolicy reports whether a line of a plan belongs to one of the store's rules as they are now.
func (s *Subject) inPolicy(line string) bool {
	return slices.ContainsFunc(s.Store.Config.RuleNames(), func(rule string) bool { return retention.IsLineOf(line, rule) })
}

// inherits reports whether a covered rule is the one under which the rules that have left the policy are reported.
// That is the one for data under no rule if there is one, and else the first.
func (s *Subject) inherits(rule string) bool {
	covered := s.Covered(s.lifetimes())
	if slices.ContainsFunc(covered, func(life retention.Lifetime) bool { return life.Rule == "" }) {
		return rule == ""
	}
	return len(covered) > 0 && rule == covered[0].Rule
}

// SegmentsOf returns a test of whether what a line of a plan archived is reported under a covered rule.
func (s *Subject) SegmentsOf(rule string) func(archivedBy string) bool {
	inherits := s.inherits(rule)
	return func(archivedBy string) bool {
		if s.inPolicy(archivedBy) {
			return retention.IsLineOf(archivedBy, rule)
		}
		wasCovered := slices.ContainsFunc(s.former, func(former CoveredRule) bool { return retention.IsLineOf(archivedBy, former.Rule) })
		return inherits && (wasCovered || s.coversWholeStore())
	}
}

// takenBy lists the lines that put a covered rule's data out of reach, with those of the former rules that it inherits.
func (s *Subject) takenBy(life retention.Lifetime) []string {
	lines := slices.Clone(life.TakenBy)
	if s.inherits(life.Rule) {
		for _, former := range s.former {
			lines = append(lines, former.TakenBy...)
		}
	}
	return lines
}

// ListsOf returns a test of whether the item lists of a line can name a covered rule's data.
// A line that belongs to none of today's rules, such as a verb's or a renamed rule's, can name any.
func (s *Subject) ListsOf(life retention.Lifetime) func(line string) bool {
	inherits := s.inherits(life.Rule)
	return func(line string) bool {
		isOwn := retention.IsLineOf(line, life.Rule) || slices.Contains(life.ListedBy, line)
		return isOwn || inherits && !s.inPolicy(line)
	}
}

// Lists returns the same test for all that the subject covers.
func (s *Subject) Lists() func(line string) bool {
	var tests []func(string) bool
	for _, life := range s.Covered(s.lifetimes()) {
		tests = append(tests, s.ListsOf(life))
	}
	return func(line string) bool {
		return slices.ContainsFunc(tests, func(test func(string) bool) bool { return test(line) })
	}
}
