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

// judge holds one chain to the promise. An open term counts as no time, so what is known can be enough for a verdict.
func (p promise) judge(chain retention.Chain) Judgement {
	endless, hasEndless := openTerm(chain.Terms, retention.Endless)
	unknown, hasUnknown := openTerm(chain.Terms, retention.Unknown)
	total, misses := sum(chain.Terms), p.excess(chain.Terms) > 0
	switch {
	case hasEndless && p.keep:
		return Judgement{Verdict: Met, Reason: "nothing takes the data away"}
	case hasEndless:
		return Judgement{Verdict: Breached, Reason: "it has no end: " + endless.What + see("see", endless.Setting), Culprit: endless.Setting}
	case hasUnknown && misses == p.keep:
		return Judgement{Verdict: Unknown, Reason: unknown.What + see("set", unknown.Setting), Culprit: unknown.Setting}
	case !misses && p.keep:
		return Judgement{Verdict: Met, Reason: fmt.Sprintf("the shortest life, %s, is at least %s", total, p.window)}
	case !misses:
		return Judgement{Verdict: Met, Reason: fmt.Sprintf("the worst case, %s, is within %s", total, p.window)}
	}
	j := Judgement{Verdict: Breached, Reason: fmt.Sprintf("the worst case, %s, is over %s", total, p.window)}
	if settable := longestFirst(chain.Terms); len(settable) > 0 {
		j.Culprit = settable[0].Setting
	}
	if p.keep {
		j.Reason = fmt.Sprintf("data can go after %s, which is under %s", total, p.window)
		if len(chain.Terms) > 0 {
			j.Reason += ": " + chain.Terms[0].What
			j.Culprit = cmp.Or(j.Culprit, chain.Terms[0].Setting, chain.Terms[0].What)
		}
	}
	if chain.NotYet {
		j.Verdict, j.Date = AtRisk, chain.Begins
	}
	return j
}

// reckon holds a rule's lifetime to the promise.
func (p promise) reckon(life retention.Lifetime, basis Basis) Finding {
	f := Finding{Promise: GoneWithin, Window: p.window, Assumptions: life.Assumptions}
	chains := slices.Clone(life.Longest)
	if p.keep {
		f.Promise, chains = KeepAtLeast, slices.Clone(life.Shortest)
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
		before := f.Judgement
		if f.worsen(p.judge(chain)); f.Judgement != before {
			f.Terms = chain.Terms
		}
	}
	if !slices.ContainsFunc(f.Terms, func(t retention.Term) bool { return t.Open != "" }) {
		f.Total = new(sum(f.Terms))
	}
	if f.Basis, f.Fixes = basis, p.fixes(chains); f.Verdict == Breached && f.Total != nil && len(f.Fixes) > 0 {
		f.Culprit, f.Reason = f.Fixes[0].Setting, f.Reason+"; "+f.Fixes[0].Advice(f.Promise)
	}
	return f
}

// fixes finds the settings that can mend a chain that misses. Those that are enough on their own come first.
func (p promise) fixes(chains []retention.Chain) (fixes []Fix) {
	missing := slices.DeleteFunc(slices.Clone(chains), func(c retention.Chain) bool { return p.judge(c).Verdict != Breached })
	for _, chain := range missing {
		// A way with a beginning is a capacity, whose setting is no length of time.
		if _, endless := openTerm(chain.Terms, retention.Endless); endless || !chain.Begins.IsZero() {
			continue
		}
		for _, term := range longestFirst(chain.Terms) {
			if slices.ContainsFunc(fixes, func(f Fix) bool { return f.Setting == term.Setting }) {
				continue
			}
			// The chain that misses by most comes first, so its value does for the others that have the setting.
			value, found := p.limit(chain.Terms, term.Setting, term.Length.Months > 0)
			if found && !value.IsZero() {
				fixes = append(fixes, Fix{Setting: term.Setting, Value: value, Enough: !slices.ContainsFunc(missing, func(c retention.Chain) bool {
					return p.judge(retention.ChainOf(with(c.Terms, term.Setting, value)...)).Verdict == Breached
				})})
			}
		}
	}
	slices.SortStableFunc(fixes, func(a, b Fix) int { return trueFirst(a.Enough, b.Enough) })
	return fixes
}

// Advice is the fix in words.
func (f Fix) Advice(promise string) string {
	text := fmt.Sprintf("set %s to at most %s", f.Setting, f.Value)
	if promise == KeepAtLeast {
		text = fmt.Sprintf("set %s to at least %s", f.Setting, f.Value)
	}
	if !f.Enough {
		text += ", and change another setting too"
	}
	return text
}
