package obligation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

func openTerm(terms []retention.Term, open retention.Openness) (retention.Term, bool) {
	i := slices.IndexFunc(terms, func(t retention.Term) bool { return t.Open == open })
	if i < 0 {
		return retention.Term{}, false
	}
	return terms[i], true
}

func see(verb, setting string) string {
	if setting == "" {
		return ""
	}
	return "; " + verb + " " + setting
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// longestFirst lists the terms that a setting can change.
func longestFirst(terms []retention.Term) []retention.Term {
	terms = slices.DeleteFunc(slices.Clone(terms), func(t retention.Term) bool { return t.Setting == "" || t.Open != "" })
	slices.SortStableFunc(terms, func(a, b retention.Term) int { return b.Length.After(starts[0]).Compare(a.Length.After(starts[0])) })
	return terms
}

// evaluate compares one chain with the promise. An open term counts as no time, so what is known can be enough for a verdict.
func (p promise) evaluate(chain retention.Chain) Conclusion {
	endless, hasEndless := openTerm(chain.Terms, retention.Endless)
	unknown, hasUnknown := openTerm(chain.Terms, retention.Unknown)
	total := sum(chain.Terms)
	misses := p.excess(chain.Terms) > 0
	switch {
	case hasEndless && p.keep:
		return Conclusion{Verdict: Met, Reason: "nothing takes the data away"}
	case hasEndless:
		return Conclusion{Verdict: Breached, Reason: "it has no end: " + endless.What + see("see", endless.Setting), Culprit: endless.Setting}
	case hasUnknown && misses == p.keep:
		return Conclusion{Verdict: Unknown, Reason: unknown.What + see("set", unknown.Setting), Culprit: unknown.Setting}
	case !misses && p.keep:
		return Conclusion{Verdict: Met, Reason: fmt.Sprintf("the shortest life, %s, is at least %s", total, p.window)}
	case !misses:
		return Conclusion{Verdict: Met, Reason: fmt.Sprintf("the worst case, %s, is within %s", total, p.window)}
	}
	conclusion := Conclusion{Verdict: Breached, Reason: fmt.Sprintf("the worst case, %s, is over %s", total, p.window)}
	settable := longestFirst(chain.Terms)
	if len(settable) > 0 {
		conclusion.Culprit = settable[0].Setting
	}
	if p.keep {
		conclusion.Reason = fmt.Sprintf("data can go after %s, which is under %s", total, p.window)
		if len(chain.Terms) > 0 {
			conclusion.Reason += ": " + chain.Terms[0].What
			conclusion.Culprit = cmp.Or(conclusion.Culprit, chain.Terms[0].Setting, chain.Terms[0].What)
		}
	}
	if chain.NotYet {
		conclusion.Verdict = AtRisk
		conclusion.Date = chain.Begins
	}
	return conclusion
}

// calculate compares a rule's lifetime with the promise, by arithmetic alone. Its fixes keep to the constraints.
func (p promise) calculate(life retention.Lifetime, basis Basis, constraints []constraint) RuleResult {
	f := RuleResult{Promise: GoneWithin, Window: p.window, Assumptions: life.Assumptions}
	chains := slices.Clone(life.Longest)
	if p.keep {
		f.Promise = KeepAtLeast
		chains = slices.Clone(life.Shortest)
	}
	if len(chains) == 0 {
		chains = []retention.Chain{retention.ChainOf(retention.Term{What: "nothing removes the data", Open: retention.Endless})}
	}
	// Among chains with the same verdict, the first is taken: the one that misses by most, or comes nearest to missing.
	endIsWorst := func(c retention.Chain) bool {
		_, endless := openTerm(c.Terms, retention.Endless)
		return endless != p.keep
	}
	slices.SortStableFunc(chains, func(a, b retention.Chain) int {
		return cmp.Or(trueFirst(endIsWorst(a), endIsWorst(b)), cmp.Compare(p.excess(b.Terms), p.excess(a.Terms)))
	})
	for _, chain := range chains {
		before := f.Conclusion
		f.worsen(p.evaluate(chain))
		if f.Conclusion != before {
			f.Terms = chain.Terms
		}
	}
	if !slices.ContainsFunc(f.Terms, func(t retention.Term) bool { return t.Open != "" }) {
		f.Total = new(sum(f.Terms))
	}
	fixes, wouldBreak := p.fixes(chains, constraints)
	f.Basis = basis
	f.Fixes = fixes
	switch {
	case f.Verdict != Breached || f.Total == nil:
	case len(fixes) > 0:
		f.Culprit = fixes[0].Setting
		f.Reason += "; " + fixes[0].Advice(f.Promise)
	case wouldBreak != "":
		f.Reason += "; the change that mends it would break obligation " + wouldBreak
	}
	return f
}
