package lakefs

import (
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// calculator works out lifetimes from the policy, and from the server where it was asked.
type calculator struct {
	retention.Question
	config *Config
	// server is nil offline.
	server *serverFacts
}

// Lifetimes implements retention.Config.
func (c *Config) Lifetimes(q retention.Question) []retention.Lifetime {
	return calculator{Question: q, config: c}.lifetimes()
}

func (c calculator) lifetimes() (all []retention.Lifetime) {
	for i := range c.config.Objects {
		all = append(all, c.ofObjects(i))
	}
	for i := range c.config.Branches {
		all = append(all, c.ofBranches(i))
	}
	if c.config.GC != nil {
		all = append(all, c.ofGC())
	}
	if c.server == nil {
		for i := range all {
			all[i].Assumptions = append(all[i].Assumptions, c.takenForGranted()...)
		}
	}
	if open, found := c.uncovered(); found {
		all = append(all, retention.Lifetime{Longest: retention.ChainsOf(open)})
	}
	for i := range all {
		all[i].ListedBy = c.listedBy(c.config.rule(all[i].Rule))
	}
	return all
}

// listedBy returns the rules whose item lists can name a rule's paths or branches. gc's lists have only the keys of files.
func (c calculator) listedBy(rule namedRule) (lines []string) {
	for _, other := range c.config.Objects {
		samePaths := rule.objects == nil || storekit.Nested(string(rule.objects.Prefix), string(other.Prefix))
		sameBranches := rule.branches == nil || storekit.MayOverlap(rule.branches.Match, other.Branches)
		if samePaths && sameBranches && storekit.MayOverlap(rule.Repositories, other.Repositories) {
			lines = append(lines, other.Name)
		}
	}
	if rule.objects != nil {
		return lines
	}
	for _, other := range c.config.Branches {
		if rule.branches == nil && storekit.MayOverlap(rule.Repositories, other.Repositories) {
			lines = append(lines, other.Name)
		}
	}
	return append(lines, restoreStage)
}

// takenForGranted is what only a look at the server can tell.
func (c calculator) takenForGranted() []string {
	all := []string{"no other branch has the data for longer", "no branch stays dirty", "no other repository has the data", "the data was not imported, and its bucket is not versioned"}
	if c.config.gc().Tags != IgnoreTags {
		all = append(all, "no tag has the data")
	}
	return all
}

func (c calculator) olderThan(i int) retention.Term {
	rule := c.config.Objects[i]
	return c.Wait("the window of rule "+rule.Name, fmt.Sprintf("objects.%d.older_than", i), rule.OlderThan)
}

func (c calculator) ofObjects(i int) retention.Lifetime {
	rule := &c.config.Objects[i]
	life := retention.Lifetime{Rule: rule.Name, Assumptions: []string{"an object is committed before it is due, and no merge or revert brings it back"}}
	if c.From == retention.FromDeleted {
		life.Longest = c.untilCollected(rule.Scope)
		life.Shortest = retention.ChainsOf(c.ownRetentions(rule.Scope, rule.Branches)...)
		return life
	}
	life.Longest = c.untilCollected(rule.Scope, c.olderThan(i), c.NextRun("removes it from its branch"))
	life.Assume("nobody deletes or overwrites it sooner")
	for j, other := range c.config.Objects {
		if storekit.Nested(string(rule.Prefix), string(other.Prefix)) && storekit.MayOverlap(rule.Repositories, other.Repositories) && storekit.MayOverlap(rule.Branches, other.Branches) {
			life.AddShortest(c.olderThan(j))
		}
	}
	deletable := slices.DeleteFunc(slices.Clone(rule.Branches), c.isDefaultBranch)
	for j, other := range c.config.Branches {
		if len(deletable) > 0 && storekit.MayOverlap(rule.Repositories, other.Repositories) && storekit.MayOverlap(deletable, other.Match) {
			life.AddShortest(c.afterLastWrite(j))
		}
	}
	return life
}

// isDefaultBranch goes by lakeFS's own choice of name offline.
func (c calculator) isDefaultBranch(g retention.Glob) bool {
	if c.server == nil {
		return g.String() == "main"
	}
	return !slices.ContainsFunc(c.server.repositories, func(r *repository) bool { return g.String() != r.DefaultBranch })
}

// branchLimits are the one or two that a rule has.
func (c calculator) branchLimits(i int) (limits []retention.Term) {
	rule := c.config.Branches[i]
	if rule.MaxAge != nil {
		limits = append(limits, c.Wait("the greatest age under rule "+rule.Name, fmt.Sprintf("branches.%d.max_age", i), *rule.MaxAge))
	}
	if rule.MaxIdle != nil {
		limits = append(limits, c.Wait("the idle time under rule "+rule.Name, fmt.Sprintf("branches.%d.max_idle", i), *rule.MaxIdle))
	}
	if limits == nil {
		return []retention.Term{c.Unknown("the rule's limit is not known", fmt.Sprintf("branches.%d.max_age", i))}
	}
	return limits
}

// afterLastWrite is the least time for which a branch stays once it is written to.
func (c calculator) afterLastWrite(i int) retention.Term {
	rule, limits := c.config.Branches[i], c.branchLimits(i)
	if rule.goesByAgeAlone() {
		return c.AtOnce("rule " + rule.Name + " deletes a branch at its max_age, however lately it was written to")
	}
	return limits[len(limits)-1]
}

func (c calculator) ofBranches(i int) retention.Lifetime {
	rule, limits := &c.config.Branches[i], c.branchLimits(i)
	life := retention.Lifetime{Rule: rule.Name, Assumptions: []string{
		"the clock is the branch's own, and what it shares with a branch outside the rule belongs to that one",
		"no protection, pull request or staged change blocks the branch",
	}}
	if c.From == retention.FromDeleted {
		life.Longest = c.untilCollected(rule.Scope)
		for _, wait := range c.ownRetentions(rule.Scope, rule.Match) {
			if wait.Open == "" {
				wait = slices.MaxFunc([]retention.Term{wait, c.restoreWindow()}, retention.ByLength)
			}
			life.AddShortest(wait)
		}
		return life
	}
	switch {
	case c.From == retention.FromLastActivity:
		life.Shortest = retention.ChainsOf(c.afterLastWrite(i))
	case rule.When == whenAny:
		life.Shortest = retention.ChainsOf(limits...)
	default:
		life.Shortest = retention.ChainsOf(slices.MaxFunc(limits, retention.ByLength))
	}
	switch {
	case c.From == retention.FromCreated && rule.MaxIdle != nil && !rule.goesByAgeAlone():
		key := fmt.Sprintf("branches.%d.when", i)
		if rule.MaxAge == nil {
			key = fmt.Sprintf("branches.%d.max_age", i)
		}
		life.Longest = retention.ChainsOf(c.Endless("a branch stays for as long as someone writes to it", key))
		return life
	case c.From == retention.FromCreated:
		limits = limits[:1]
	case rule.When == whenAny:
		limits = []retention.Term{slices.MinFunc(limits, retention.ByLength)}
	}
	for _, limit := range limits {
		life.Longest = append(life.Longest, c.untilCollected(rule.Scope, c.NextRun("dates the branch"), limit, c.NextRun("deletes the branch"))...)
	}
	return life
}

func (c calculator) ofGC() retention.Lifetime {
	scope := c.config.GC.Scope
	life := retention.Lifetime{Rule: gcStage, Longest: c.untilCollected(scope), Shortest: retention.ChainsOf(c.ownRetentions(scope, nil)...), Assumptions: []string{
		"what must be kept was committed, and nobody but keeptil deletes its branch",
	}}
	if c.config.GC.graceIsShort() {
		dropped := c.Wait("the time in which lakeFS lets an upload be linked", "", retention.Span(linkWindow))
		life.AddLongest(append([]retention.Term{dropped}, c.untilSwept()...)...)
	}
	switch {
	case c.From == retention.FromDeleted:
	case c.hasUnruledObjects():
		life.Longest = retention.ChainsOf(c.Endless("an object stays for as long as a branch has it; to count from its deletion, write from: deleted", ""))
	default: // all that gc meets comes from the other rules
		for i := range c.config.Objects {
			life.Longest = append(life.Longest, c.ofObjects(i).Longest...)
		}
	}
	return life
}

// uncovered is the wait of the data that no rule covers, if there can be any.
func (c calculator) uncovered() (retention.Term, bool) {
	if c.From != retention.FromDeleted && c.hasUnruledObjects() {
		return c.Endless("nothing removes the objects that no rule covers", "objects"), true
	}
	open, found := c.outsideGC(Scope{})
	if !found && c.server != nil && c.server.departed { // only a look can tell of these, and this has prove make one
		return c.AtOnce("the files of departed repositories, which are looked for"), true
	}
	return open, found
}

func (c calculator) hasUnruledObjects() bool {
	if c.server != nil {
		return c.server.unruledObjects
	}
	return !slices.ContainsFunc(c.config.Objects, func(rule objectRule) bool {
		return rule.Prefix == "" && rule.Repositories == nil && storekit.MatchesAll(rule.Branches...)
	})
}
