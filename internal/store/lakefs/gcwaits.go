package lakefs

import (
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

const (
	keyDefaultRetention = "gc.default_retention"
	keyEvery            = "gc.every"
)

// untilCollected are the ways of a file that leaves its branch once the first waits are over.
//
// Any branch's retention can apply: one that starts from another has all of that one's history as its own.
// The grace counts from the upload, so it runs beside the other waits and not after them.
func (c calculator) untilCollected(scope Scope, first ...retention.Term) (all []retention.Chain) {
	if open, found := c.outsideGC(scope); found {
		all = []retention.Chain{retention.ChainOf(append(slices.Clone(first), open)...)}
		if open.Open == retention.Endless {
			return all
		}
	}
	last := append(c.untilSwept(), c.afterDelete(scope)...)
	var waits []retention.Term
	for _, p := range c.collectedIn(scope) {
		waits = storekit.Union(waits, c.retentions(p, nil)...)
	}
	if slices.ContainsFunc(c.config.Branches, func(rule branchRule) bool { return storekit.MayOverlap(rule.Repositories, scope.Repositories) }) {
		waits = append(waits, c.restoreWindow())
	}
	for _, wait := range waits {
		all = append(all, retention.ChainOf(slices.Concat(first, []retention.Term{wait}, last)...))
	}
	for _, wait := range append(c.usualSearchWaits(scope), c.Wait("the GC grace", "gc.grace", c.config.GC.grace())) {
		all = append(all, retention.ChainOf(append([]retention.Term{wait}, last...)...))
	}
	return all
}

// untilSwept are the waits of a file that nothing keeps any more.
func (c calculator) untilSwept() (terms []retention.Term) {
	if c.config.GC.gathers() {
		terms = append(terms, c.Wait("the time between two sweeps", keyEvery, *c.config.GC.Every))
	}
	return append(terms, c.NextRun("deletes the file"))
}

// usualSearchWaits has the wait of a file that no commit has, in a large repository.
// It ends with the default retention at the latest, so where that is no longer, its own chain stands for both.
func (c calculator) usualSearchWaits(scope Scope) []retention.Term {
	gc := c.config.GC
	length := retention.Span(max(gc.grace().AtMost(), linkWindow) + usualPeriod)
	isShorter := slices.ContainsFunc(c.collectedIn(scope), func(r *repository) bool {
		period := r.periods.fallback()
		return !period.Forever && period.Length.AtLeast() > length.Fixed
	})
	if gc.Every != nil || !isShorter {
		return nil
	}
	return []retention.Term{c.Wait("the GC grace and the wait for the weekly search", keyEvery, length)}
}

// afterDelete are the waits in the worst of a scope's buckets.
func (c calculator) afterDelete(scope Scope) (terms []retention.Term) {
	if c.server == nil {
		return sweep.PolicyTerms(c.Question, c.config.Storage.Options)
	}
	for _, r := range c.collectedIn(scope) {
		terms = sweep.Longer(terms, c.server.versioning[r].Terms(c.Question))
	}
	return terms
}

func (c calculator) restoreWindow() retention.Term {
	return c.Wait("the restore window of a deleted branch", "gc.restore_window", c.config.gc().restoreWindow())
}

// outsideGC is the open wait of a scope in which gc does not work everywhere.
func (c calculator) outsideGC(scope Scope) (open retention.Term, found bool) {
	gc := c.config.GC
	if gc == nil {
		return c.Endless("without gc, nothing deletes a file from storage", gcStage), true
	}
	left := func(name string) retention.Term {
		return c.Endless("gc does not cover repository "+name, "gc.repositories")
	}
	if c.server != nil {
		for _, r := range c.server.repositories {
			switch {
			case !scope.covers(r.Name):
			case !gc.covers(r.Name):
				return left(r.Name), true
			case r.ReadOnly:
				return c.Endless("repository "+r.Name+" is read-only", ""), true
			}
		}
		return open, false
	}
	names := scope.Repositories
	if names == nil {
		names = c.config.Repositories
	}
	for _, g := range names {
		switch {
		case gc.Repositories == nil || slices.ContainsFunc(gc.Repositories, func(own retention.Glob) bool { return storekit.MatchesAll(own) || own.String() == g.String() }):
		case !g.IsLiteral():
			open = c.Unknown(fmt.Sprintf("gc may not cover every repository that %s matches", g), "gc.repositories")
			found = true
		case !gc.covers(g.Prefix()):
			return left(g.Prefix()), true
		}
	}
	return open, found
}

// collectedIn returns the repositories of a scope in which gc works. Offline, or with none, it is one without a name or rules.
func (c calculator) collectedIn(scope Scope) (all []*repository) {
	if c.server != nil {
		all = storekit.Filter(c.server.repositories, func(r *repository) bool { return scope.covers(r.Name) && c.config.collects(r) })
	}
	if len(all) == 0 {
		return []*repository{{periods: periods{policy: c.config.GC}}}
	}
	return all
}

// ownRetentions are the periods that the matching branches can have themselves. Without gc there is none.
func (c calculator) ownRetentions(scope Scope, branches retention.Globs) (all []retention.Term) {
	if c.config.GC != nil {
		for _, r := range c.collectedIn(scope) {
			all = storekit.Union(all, c.retentions(r, branches)...)
		}
	}
	return all
}

// retentions are the periods that the matching branches can have in a repository; with no patterns, all periods.
func (c calculator) retentions(r *repository, branches retention.Globs) (all []retention.Term) {
	gc, named := c.config.GC, map[string]bool{}
	for _, pattern := range gc.patterns {
		unnamed := slices.DeleteFunc(slices.Clone(branches), func(g retention.Glob) bool { // an exact name wins
			_, exact := gc.Branches[g.String()]
			return exact && g.IsLiteral() && g.String() != pattern.String()
		})
		named[pattern.String()] = true
		if storekit.MayOverlap(unnamed, retention.Globs{pattern}) {
			all = append(all, c.Wait("the GC retention of "+pattern.String(), "gc.branches."+pattern.String(), gc.Branches[pattern.String()]))
		}
	}
	inPolicy := retention.Globs(gc.patterns).Match
	ofRepository := func(what, key string, period history.Period) retention.Term {
		if period.Forever {
			return c.Endless(fmt.Sprintf("neither the policy nor the GC rules of %s end %s", r.Name, what), key)
		}
		return c.Wait(fmt.Sprintf("%s (the GC rules of %s)", what, r.Name), key, period.Length)
	}
	if r.periods.own != nil && gc.DefaultRetention == nil {
		for _, rule := range r.periods.own.Branches {
			named[rule.Branch] = true
			if !inPolicy(rule.Branch) && (branches == nil || branches.Match(rule.Branch)) {
				all = append(all, ofRepository("the GC retention of "+rule.Branch, "gc.branches."+rule.Branch, days(rule.Days)))
			}
		}
	}
	const what = "the default GC retention"
	switch {
	case branches != nil && !slices.ContainsFunc(branches, func(g retention.Glob) bool { return !named[g.String()] && (!g.IsLiteral() || !inPolicy(g.Prefix())) }):
		return all
	case gc.DefaultRetention != nil:
		return append(all, c.Wait(what, keyDefaultRetention, *gc.DefaultRetention))
	case r.Name == "":
		return append(all, c.Unknown("the GC retention is left to each repository's own rules", keyDefaultRetention))
	}
	return append(all, ofRepository(what, keyDefaultRetention, r.periods.fallback()))
}
