package lakefs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
)

// usage is all that has, or had, some entries: a commit, a range, or at last one file. Its times are Unix seconds.
// gc's claim says only whether a file is needed; this says by what, and since when it is not.
type usage struct {
	// branches have it now, and tags do. deleted are the branches that had it when keeptil deleted them.
	branches, tags []string
	deleted        []*deletion
	// classes are those of the branches in whose history it is.
	classes []*branchClass
	// tenure and stays are as for the mark, but the key of a stay is an index into the tracer's heldNames.
	tenure   tenure
	stays    stays
	minimums minimumEnds
	// origin is set when it went with a branch that was then restored.
	origin *origin
	// retained is when no commit that has it is within a retention any more.
	retained int64
	// leftTrunk is when it left the default branch, and left when it left the last of all. Each is Never until then.
	leftTrunk, left int64
	// abandoned is the date of a commit that has it and whose branch went at some unknown time after that.
	abandoned int64
	// active is the last write to a branch that had it and that a branch rule covers.
	active int64
}

// branchClass stands for all the branches, live or deleted, that are under the same rules. It keeps a usage small.
type branchClass struct {
	objectRules []*objectRule
	branchRule  *branchRule
	live        bool
}

func (u usage) and(other usage) usage {
	u.branches = storekit.Union(u.branches, other.branches...)
	u.tags = storekit.Union(u.tags, other.tags...)
	u.deleted = storekit.Union(u.deleted, other.deleted...)
	u.classes = storekit.Union(u.classes, other.classes...)
	u.tenure = u.tenure.and(other.tenure)
	u.stays = u.stays.and(other.stays)
	u.minimums = u.minimums.and(other.minimums)
	u.retained = max(u.retained, other.retained)
	u.leftTrunk = max(u.leftTrunk, other.leftTrunk)
	u.left = max(u.left, other.left)
	u.abandoned = max(u.abandoned, other.abandoned)
	u.active = max(u.active, other.active)
	if u.origin == nil || other.origin != nil && other.origin.Deleted.Before(u.origin.Deleted) {
		u.origin = other.origin
	}
	return u
}

// isRestored is true of a restored branch's own data. What the default branch has had too belongs to that one.
func (u usage) isRestored() bool { return u.origin != nil && u.leftTrunk == 0 }

// wasOn reports whether it is in the history of a branch that matches, and whether in that of a live one that does not.
func (u usage) wasOn(matches func(*branchClass) bool) (matching, elsewhere bool) {
	elsewhere = slices.ContainsFunc(u.classes, func(class *branchClass) bool { return class.live && !matches(class) })
	return slices.ContainsFunc(u.classes, matches), elsewhere
}

// historyOf is the usage that a branch gives to all of its history.
func (t *tracer) historyOf(branch string, live bool, active time.Time) usage {
	class := &branchClass{objectRules: t.config.objectRulesOn(t.repository, branch), branchRule: t.config.ruleFor(t.repository, branch), live: live}
	key := fmt.Sprint(class.objectRules, ruleNames(class.branchRule), live)
	t.classes[key] = cmp.Or(t.classes[key], class)
	u := usage{classes: []*branchClass{t.classes[key]}}
	if class.branchRule != nil {
		u.active = max(active.Unix(), 0)
	}
	return u
}

// onBranch is the usage of what a branch has now.
func (t *tracer) onBranch(name string) usage {
	u := t.historyOf(name, true, t.statuses[name].active())
	u.branches = []string{name}
	u.left = history.Never
	if name == t.DefaultBranch {
		u.leftTrunk = history.Never
	}
	u.tenure.Left = history.Never
	ref := t.refName(name, time.Time{}, time.Time{})
	if len(t.holds.Matching(ref)) > 0 {
		u.stays = stays{{Key: t.keyOf(ref), Left: history.Never}}
	}
	return u
}

// keyOf numbers the names of the held lines.
func (t *tracer) keyOf(name retention.Name) int {
	key, known := t.heldKeys[name]
	if !known {
		key = len(t.heldNames)
		t.heldKeys[name] = key
		t.heldNames = append(t.heldNames, name)
	}
	return key
}

// staysByName gives each name a key of its own, since a finding has all the names by which it is held.
func (t *tracer) staysByName(lines []heldLine) commitStays {
	slices.SortStableFunc(lines, func(a, b heldLine) int { return cmp.Compare(t.keyOf(a.name), t.keyOf(b.name)) })
	all := commitStays{}
	for _, line := range lines {
		all.walk(t.graph, line, t.keyOf(line.name), 0)
	}
	return all
}

// commitUsages has a usage for each commit.
type commitUsages map[*history.Commit]usage

func (all commitUsages) add(c *history.Commit, u usage) { all[c] = all[c].and(u) }

// walk gives a usage to a tip and its ancestors. A commit is left when its child is made.
// The walk ends where an earlier one has said all that this one would, so the default branch must go first.
func (all commitUsages) walk(graph history.Graph, tip string, line usage) {
	var child *history.Commit
	for c := range graph.Mainline(tip) {
		before, u := all[c], line
		if child != nil {
			u.left = max(c.Date, child.Date)
			u.leftTrunk = min(u.left, line.leftTrunk)
		}
		all.add(c, u)
		sameClasses := len(all[c].classes) == len(before.classes)
		if before.left > 0 && sameClasses && (before.leftTrunk > 0 || before.active >= line.active) {
			return
		}
		child = c
	}
}

// addOffTrunk gives a usage to a tip and its ancestors, down to the default branch's history.
func (all commitUsages) addOffTrunk(graph history.Graph, tip string, u usage) {
	for c := range graph.Mainline(tip) {
		if all[c].leftTrunk > 0 {
			return
		}
		all.add(c, u)
	}
}

// commitUsages returns the usage of every commit, expired ones too.
func (t *tracer) commitUsages(ctx context.Context) (commitUsages, error) {
	now, err := t.refs(ctx)
	if err != nil {
		return nil, err
	}
	dangling, err := t.loadLines(ctx, now)
	if err != nil {
		return nil, err
	}
	if t.source != fromServer && t.config.collects(t.repository) {
		if err := t.loadSearch(ctx, now); err != nil {
			return nil, err
		}
	}
	all := commitUsages{}
	t.addBranches(all, now)
	for _, tip := range dangling {
		if all[t.graph[tip]].left == 0 {
			all.walk(t.graph, tip, usage{})
			all.add(t.graph[tip], usage{abandoned: t.graph[tip].Date})
		}
	}
	retained := t.ends(now, dangling)
	for c, end := range retained {
		all.add(c, usage{retained: end})
	}
	for c, ends := range t.obligedCommits(now, dangling, retained) {
		all.add(c, usage{minimums: ends})
	}
	for _, tag := range t.keepingTags(now) {
		all.add(t.graph[tag.Commit], usage{tags: []string{tag.Name}})
	}
	stays := t.staysByName(t.heldLines(now, dangling))
	for c, lasted := range t.tenures(now, dangling) {
		all.add(c, usage{tenure: lasted, stays: stays[c]})
	}
	return all, nil
}

// addBranches walks the history of the live branches, and of those that were deleted or restored.
func (t *tracer) addBranches(all commitUsages, now refs) {
	trunk, _ := now.branch(t.DefaultBranch)
	var origins []origin
	for _, head := range slices.Insert(slices.Clone(now.branches), 0, trunk) {
		if isWorkBranch(head.Name) {
			continue
		}
		current := t.onBranch(head.Name)
		line := current
		line.branches = nil
		line.tenure = tenure{}
		line.stays = nil
		all.walk(t.graph, head.Commit, line)
		all.add(t.graph[head.Commit], current)
		origins = append(origins, t.statuses[head.Name].Origin)
	}
	for _, d := range t.deleted {
		line := t.historyOf(d.Branch, false, cmp.Or(d.Active, time.Unix(t.graph[d.Head].Date, 0)))
		line.left = d.At.Unix()
		all.walk(t.graph, d.Head, line)
		all.add(t.graph[d.Head], usage{deleted: []*deletion{&d}})
		origins = append(origins, d.Origin)
	}
	for _, first := range slices.DeleteFunc(origins, func(o origin) bool { return !o.isSet() }) {
		line := t.historyOf(first.Branch, false, first.Active)
		line.origin = &first
		all.addOffTrunk(t.graph, first.Head, line)
	}
	for key, status := range t.statuses {
		if branch, _, vanished := strings.Cut(key, "@"); vanished {
			all.addOffTrunk(t.graph, status.Head, t.historyOf(branch, false, status.active()))
		}
	}
}
