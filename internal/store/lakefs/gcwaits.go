package lakefs

import (
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

const keyDefaultRetention = "gc.default_retention"

// untilCollected are the ways of a file that leaves its branch once the first waits are over.
//
// Any branch's retention can apply: one that starts from another has all of that one's history as its own.
// The grace counts from the upload, so it runs beside the other waits and not after them.
func (f reckoning) untilCollected(scope Scope, first ...retention.Term) (all []retention.Chain) {
	if open, found := f.outsideGC(scope); found {
		if all = []retention.Chain{retention.ChainOf(append(slices.Clone(first), open)...)}; open.Open == retention.Endless {
			return all
		}
	}
	last := []retention.Term{f.NextRun("deletes the file")}
	if f.server != nil {
		for _, r := range f.server.repositories {
			if bucket := f.server.versioned[r]; bucket != "" && scope.covers(r.Name) {
				last = append(last, f.Unknown("bucket "+bucket+" is versioned, so a deleted file stays until its lifecycle rule removes it", ""))
				break
			}
		}
	}
	var waits []retention.Term
	for _, p := range f.periodsIn(scope) {
		waits = union(waits, f.retentions(p, nil))
	}
	if slices.ContainsFunc(f.config.Branches, func(rule branchRule) bool { return mayOverlap(rule.Repositories, scope.Repositories) }) {
		waits = append(waits, f.restoreWindow())
	}
	for _, wait := range waits {
		all = append(all, retention.ChainOf(slices.Concat(first, []retention.Term{wait}, last)...))
	}
	return append(all, retention.ChainOf(append([]retention.Term{f.Wait("the GC grace", "gc.grace", f.config.GC.grace())}, last...)...))
}

func (f reckoning) restoreWindow() retention.Term {
	return f.Wait("the restore window of a deleted branch", "gc.restore_window", f.config.gc().restoreWindow())
}

// outsideGC is the open wait of a scope in which gc does not work everywhere.
func (f reckoning) outsideGC(scope Scope) (open retention.Term, found bool) {
	gc := f.config.GC
	if gc == nil {
		return f.Endless("without gc, nothing deletes a file from storage", gcStage), true
	}
	left := func(name string) retention.Term {
		return f.Endless("gc does not cover repository "+name, "gc.repositories")
	}
	if f.server != nil {
		for _, r := range f.server.repositories {
			switch {
			case !scope.covers(r.Name):
			case !gc.covers(r.Name):
				return left(r.Name), true
			case r.ReadOnly:
				return f.Endless("repository "+r.Name+" is read-only", ""), true
			}
		}
		return open, false
	}
	names := scope.Repositories
	if names == nil {
		names = f.config.Repositories
	}
	for _, g := range names {
		switch {
		case gc.Repositories == nil || slices.ContainsFunc(gc.Repositories, func(own retention.Glob) bool { return matchesAll(own) || own.String() == g.String() }):
		case !g.IsLiteral():
			open, found = f.Unknown(fmt.Sprintf("gc may not cover every repository that %s matches", g), "gc.repositories"), true
		case !gc.covers(g.Prefix()):
			return left(g.Prefix()), true
		}
	}
	return open, found
}

// periodsIn returns the repositories of a scope in which gc works. Offline, or with none, it is one without a name or rules.
func (f reckoning) periodsIn(scope Scope) (all []*repository) {
	if f.server != nil {
		all = slices.DeleteFunc(slices.Clone(f.server.repositories), func(r *repository) bool { return !scope.covers(r.Name) || !f.config.GC.covers(r.Name) })
	}
	if len(all) == 0 {
		return []*repository{{periods: periods{policy: f.config.GC}}}
	}
	return all
}

// ownRetentions are the periods that the matching branches can have themselves. Without gc there is none.
func (f reckoning) ownRetentions(scope Scope, branches retention.Globs) (all []retention.Term) {
	if f.config.GC != nil {
		for _, r := range f.periodsIn(scope) {
			all = union(all, f.retentions(r, branches))
		}
	}
	return all
}

// retentions are the periods that the matching branches can have in a repository; with no patterns, all periods.
func (f reckoning) retentions(r *repository, branches retention.Globs) (all []retention.Term) {
	gc, named := f.config.GC, map[string]bool{}
	for _, pattern := range gc.patterns {
		unnamed := slices.DeleteFunc(slices.Clone(branches), func(g retention.Glob) bool { // an exact name wins
			_, exact := gc.Branches[g.String()]
			return exact && g.IsLiteral() && g.String() != pattern.String()
		})
		if named[pattern.String()] = true; mayOverlap(unnamed, retention.Globs{pattern}) {
			all = append(all, f.Wait("the GC retention of "+pattern.String(), "gc.branches."+pattern.String(), gc.Branches[pattern.String()]))
		}
	}
	inPolicy := retention.Globs(gc.patterns).Match
	ofRepository := func(what, key string, period history.Period) retention.Term {
		if period.Forever {
			return f.Endless(fmt.Sprintf("neither the policy nor the GC rules of %s end %s", r.Name, what), key)
		}
		return f.Wait(fmt.Sprintf("%s (the GC rules of %s)", what, r.Name), key, period.Length)
	}
	if own := r.periods.own; own != nil && gc.DefaultRetention == nil {
		for _, rule := range own.Branches {
			if named[rule.Branch] = true; !inPolicy(rule.Branch) && (branches == nil || branches.Match(rule.Branch)) {
				all = append(all, ofRepository("the GC retention of "+rule.Branch, "gc.branches."+rule.Branch, days(rule.Days)))
			}
		}
	}
	const what = "the default GC retention"
	switch {
	case branches != nil && !slices.ContainsFunc(branches, func(g retention.Glob) bool { return !named[g.String()] && (!g.IsLiteral() || !inPolicy(g.Prefix())) }):
		return all
	case gc.DefaultRetention != nil:
		return append(all, f.Wait(what, keyDefaultRetention, *gc.DefaultRetention))
	case r.Name == "":
		return append(all, f.Unknown("the GC retention is left to each repository's own rules", keyDefaultRetention))
	}
	return append(all, ofRepository(what, keyDefaultRetention, r.periods.fallback()))
}
