package lakefs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// reckoning works out lifetimes from the policy, and from the server where it was asked.
type reckoning struct {
	retention.Question
	config *Config
	// server is nil offline.
	server *survey
}

// Lifetimes implements retention.Forecaster.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	return reckoning{Question: q, config: c}.lifetimes()
}

func (f reckoning) lifetimes() (all []retention.Lifetime) {
	for i := range f.config.Objects {
		all = append(all, f.ofObjects(i))
	}
	for i := range f.config.Branches {
		all = append(all, f.ofBranches(i))
	}
	if f.config.GC != nil {
		all = append(all, f.ofGC())
	}
	if f.server == nil {
		for i := range all {
			all[i].Assumptions = append(all[i].Assumptions, f.takenForGranted()...)
		}
	}
	if open, found := f.uncovered(); found {
		all = append(all, retention.Lifetime{Longest: chains(open)})
	}
	return all
}

// takenForGranted is what only a look at the server can tell.
func (f reckoning) takenForGranted() []string {
	all := []string{"no other branch has the data for longer", "no branch stays dirty", "no other repository has the data", "the data was not imported, and its bucket is not versioned"}
	if f.config.gc().Tags != IgnoreTags {
		all = append(all, "no tag has the data")
	}
	return all
}

// chains makes a chain of each term.
func chains(terms ...retention.Term) (all []retention.Chain) {
	for _, term := range terms {
		all = append(all, retention.ChainOf(term))
	}
	return all
}

func (f reckoning) olderThan(i int) retention.Term {
	rule := f.config.Objects[i]
	return f.Wait("the window of rule "+rule.Name, fmt.Sprintf("objects.%d.older_than", i), rule.OlderThan)
}

func (f reckoning) ofObjects(i int) retention.Lifetime {
	rule := &f.config.Objects[i]
	life := retention.Lifetime{Rule: rule.Name, Assumptions: []string{"an object is committed before it is due, and no merge or revert brings it back"}}
	if f.From == retention.FromDeleted {
		life.Longest, life.Shortest = f.untilCollected(rule.Scope), chains(f.ownRetentions(rule.Scope, rule.Branches)...)
		return life
	}
	life.Longest = f.untilCollected(rule.Scope, f.olderThan(i), f.NextRun("removes it from its branch"))
	life.Assumptions = append(life.Assumptions, "nobody deletes or overwrites it sooner")
	for j, other := range f.config.Objects {
		if nested(string(rule.Prefix), string(other.Prefix)) && mayOverlap(rule.Repositories, other.Repositories) && mayOverlap(rule.Branches, other.Branches) {
			life.Shortest = append(life.Shortest, retention.ChainOf(f.olderThan(j)))
		}
	}
	deletable := slices.DeleteFunc(slices.Clone(rule.Branches), f.isDefaultBranch)
	for j, other := range f.config.Branches {
		if len(deletable) > 0 && mayOverlap(rule.Repositories, other.Repositories) && mayOverlap(deletable, other.Match) {
			life.Shortest = append(life.Shortest, retention.ChainOf(f.afterLastWrite(j)))
		}
	}
	return life
}

// isDefaultBranch goes by lakeFS's own choice of name offline.
func (f reckoning) isDefaultBranch(g retention.Glob) bool {
	if f.server == nil {
		return g.String() == "main"
	}
	return !slices.ContainsFunc(f.server.repositories, func(r *repository) bool { return g.String() != r.DefaultBranch })
}

func nested(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }

// mayOverlap reports whether some name may match both lists. A nil one matches all.
func mayOverlap(these, those retention.Globs) bool {
	return these == nil || those == nil || slices.ContainsFunc(these, func(a retention.Glob) bool {
		return slices.ContainsFunc(those, func(b retention.Glob) bool {
			switch {
			case a.IsLiteral():
				return b.Match(a.Prefix())
			case b.IsLiteral():
				return a.Match(b.Prefix())
			}
			return nested(a.Prefix(), b.Prefix())
		})
	})
}

// branchLimits are the one or two that a rule has.
func (f reckoning) branchLimits(i int) (limits []retention.Term) {
	rule := f.config.Branches[i]
	if rule.MaxAge != nil {
		limits = append(limits, f.Wait("the greatest age under rule "+rule.Name, fmt.Sprintf("branches.%d.max_age", i), *rule.MaxAge))
	}
	if rule.MaxIdle != nil {
		limits = append(limits, f.Wait("the idle time under rule "+rule.Name, fmt.Sprintf("branches.%d.max_idle", i), *rule.MaxIdle))
	}
	if limits == nil {
		return []retention.Term{f.Unknown("the rule's limit is not known", fmt.Sprintf("branches.%d.max_age", i))}
	}
	return limits
}

func byLength(a, b retention.Term) int {
	return a.Length.After(time.Time{}).Compare(b.Length.After(time.Time{}))
}

// afterLastWrite is the least time for which a branch stays once it is written to.
func (f reckoning) afterLastWrite(i int) retention.Term {
	rule, limits := f.config.Branches[i], f.branchLimits(i)
	if rule.goesByAgeAlone() {
		return f.Wait("rule "+rule.Name+" deletes a branch at its max_age, however lately it was written to", "", retention.Duration{})
	}
	return limits[len(limits)-1]
}

func (f reckoning) ofBranches(i int) retention.Lifetime {
	rule, limits := &f.config.Branches[i], f.branchLimits(i)
	life := retention.Lifetime{Rule: rule.Name, Assumptions: []string{
		"the clock is the branch's own, and what it shares with a branch outside the rule belongs to that one",
		"no protection, pull request or staged change blocks the branch",
	}}
	if f.From == retention.FromDeleted {
		life.Longest = f.untilCollected(rule.Scope)
		for _, wait := range f.ownRetentions(rule.Scope, rule.Match) {
			if wait.Open == "" {
				wait = slices.MaxFunc([]retention.Term{wait, f.restoreWindow()}, byLength)
			}
			life.Shortest = append(life.Shortest, retention.ChainOf(wait))
		}
		return life
	}
	switch {
	case f.From == retention.FromLastActivity:
		life.Shortest = chains(f.afterLastWrite(i))
	case rule.When == whenAny:
		life.Shortest = chains(limits...)
	default:
		life.Shortest = chains(slices.MaxFunc(limits, byLength))
	}
	switch {
	case f.From == retention.FromCreated && rule.MaxIdle != nil && !rule.goesByAgeAlone():
		key := fmt.Sprintf("branches.%d.when", i)
		if rule.MaxAge == nil {
			key = fmt.Sprintf("branches.%d.max_age", i)
		}
		life.Longest = chains(f.Endless("a branch stays for as long as someone writes to it", key))
		return life
	case f.From == retention.FromCreated:
		limits = limits[:1]
	case rule.When == whenAny:
		limits = []retention.Term{slices.MinFunc(limits, byLength)}
	}
	for _, limit := range limits {
		life.Longest = append(life.Longest, f.untilCollected(rule.Scope, f.NextRun("dates the branch"), limit, f.NextRun("deletes the branch"))...)
	}
	return life
}

func (f reckoning) ofGC() retention.Lifetime {
	scope := f.config.GC.Scope
	life := retention.Lifetime{Rule: gcStage, Longest: f.untilCollected(scope), Shortest: chains(f.ownRetentions(scope, nil)...), Assumptions: []string{
		"what must be kept was committed, and nobody but keeptil deletes its branch",
	}}
	if f.config.GC.graceIsShort() {
		dropped := f.Wait("the time in which lakeFS lets an upload be linked", "", retention.Span(linkWindow))
		life.Longest = append(life.Longest, retention.ChainOf(dropped, f.NextRun("deletes the file")))
	}
	switch {
	case f.From == retention.FromDeleted:
	case f.hasUnruledObjects():
		life.Longest = chains(f.Endless("an object stays for as long as a branch has it; to count from its deletion, write from: deleted", ""))
	default: // all that gc meets comes from the other rules
		for i := range f.config.Objects {
			life.Longest = append(life.Longest, f.ofObjects(i).Longest...)
		}
	}
	return life
}

// uncovered is the wait of the data that no rule covers, if there can be any.
func (f reckoning) uncovered() (retention.Term, bool) {
	if f.From != retention.FromDeleted && f.hasUnruledObjects() {
		return f.Endless("nothing removes the objects that no rule covers", "objects"), true
	}
	return f.outsideGC(Scope{})
}

func (f reckoning) hasUnruledObjects() bool {
	if f.server != nil {
		return f.server.unruledObjects
	}
	return !slices.ContainsFunc(f.config.Objects, func(rule objectRule) bool {
		return rule.Prefix == "" && rule.Repositories == nil && slices.ContainsFunc(rule.Branches, matchesAll)
	})
}

func matchesAll(g retention.Glob) bool { return g.String() == "*" }
