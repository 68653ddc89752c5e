package obligation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// Fix is a change that would mend a chain.
type Fix struct {
	Setting string `json:"setting"`
	// Value is the largest that passes, or for keep_at_least the smallest.
	Value retention.Duration `json:"value"`
	// Enough is set if no other change is needed for this rule.
	Enough bool `json:"enough"`
	// With are the changes that mend the rule together with this one, where it is not enough and there are such.
	With []Fix `json:"with,omitempty"`
}

// Advice is the fix in words.
func (f Fix) Advice(promise string) string {
	bound := "at most"
	if promise == KeepAtLeast {
		bound = "at least"
	}
	text := fmt.Sprintf("set %s to %s %s", f.Setting, bound, f.Value)
	for _, other := range f.With {
		text += fmt.Sprintf(", and %s to %s %s", other.Setting, bound, other.Value)
	}
	if !f.Enough && len(f.With) == 0 {
		text += ", though that alone does not mend it"
	}
	return text
}

// constraint is one chain under one of the policy's promises. No fix may make it miss.
type constraint struct {
	obligation string
	promise    promise
	chain      retention.Chain
}

// brokenBy returns an obligation that holds now and would not after some changes.
func brokenBy(changes []Fix, constraints []constraint) string {
	for _, c := range constraints {
		if c.promise.misses(changed(c.chain, changes)) && !c.promise.misses(c.chain) {
			return c.obligation
		}
	}
	return ""
}

func changed(chain retention.Chain, changes []Fix) retention.Chain {
	for _, change := range changes {
		chain.Terms = with(chain.Terms, change.Setting, change.Value)
	}
	return chain
}

func (p promise) misses(chain retention.Chain) bool { return p.evaluate(chain).Verdict == Breached }

// mends lists the changes that would each mend a chain, starting with its longest term.
func (p promise) mends(chain retention.Chain) (fixes []Fix) {
	_, endless := openTerm(chain.Terms, retention.Endless)
	// A chain that has a Begins comes from a size limit, and no change to a length of time mends that.
	if endless || !chain.Begins.IsZero() {
		return nil
	}
	for _, term := range longestFirst(chain.Terms) {
		value, found := p.limit(chain.Terms, term.Setting, term.Length.Months > 0)
		if found && !value.IsZero() {
			fixes = append(fixes, Fix{Setting: term.Setting, Value: value})
		}
	}
	return fixes
}

// fixes finds the settings that can mend a chain that misses. Those that are enough on their own come first.
// It leaves out those that would break another promise, and names one such obligation.
func (p promise) fixes(chains []retention.Chain, constraints []constraint) (fixes []Fix, wouldBreak string) {
	missing := slices.DeleteFunc(slices.Clone(chains), func(c retention.Chain) bool { return !p.misses(c) })
	seen := map[string]bool{}
	for _, chain := range missing {
		for _, fix := range p.mends(chain) {
			// The chain that misses by most comes first, so its value does for the others that have the setting.
			if seen[fix.Setting] {
				continue
			}
			seen[fix.Setting] = true
			broken := brokenBy([]Fix{fix}, constraints)
			if broken == "" {
				fixes = append(fixes, p.complete(fix, missing, constraints))
			}
			wouldBreak = cmp.Or(wouldBreak, broken)
		}
	}
	slices.SortStableFunc(fixes, func(a, b Fix) int { return trueFirst(a.Enough, b.Enough) })
	return fixes, wouldBreak
}

// complete adds to a fix a change for each chain that still misses after it.
func (p promise) complete(fix Fix, missing []retention.Chain, constraints []constraint) Fix {
	changes := []Fix{fix}
	for _, chain := range missing {
		chain = changed(chain, changes)
		if !p.misses(chain) {
			continue
		}
		candidates := p.mends(chain)
		next := slices.IndexFunc(candidates, func(candidate Fix) bool {
			taken := slices.ContainsFunc(changes, func(change Fix) bool { return change.Setting == candidate.Setting })
			return !taken && brokenBy(append(slices.Clone(changes), candidate), constraints) == ""
		})
		if next < 0 {
			return fix
		}
		changes = append(changes, candidates[next])
	}
	fix.Enough = len(changes) == 1
	if !fix.Enough {
		fix.With = changes[1:]
	}
	return fix
}
