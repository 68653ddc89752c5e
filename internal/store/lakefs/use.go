package lakefs

import (
	"context"

	"github.com/keeptil/keeptil/internal/store/lakefs/history"
)

// use is all that has, or had, some entries: a commit, a range, or at last one file. Its times are Unix seconds.
// gc's claim says only whether a file is needed; this says by what, and since when it is not.
type use struct {
	// branches have it now, and tags do. deleted are the branches that had it when keeptil deleted them.
	branches, tags []string
	deleted        []deletion
	// holds are the indexes of the holds on a branch that it is in the history of.
	holds    []int
	minimums minimumEnds
	// retained is when no commit that has it is within a retention any more.
	retained int64
	// leftTrunk is when it left the default branch, and left when it left the last of all. Each is Never until then.
	leftTrunk, left int64
	// abandoned is the date of a commit that has it and whose branch went at some unknown time after that.
	abandoned int64
	// chosen is set when it is in the history of a branch that the inquiry is about, and others when in that of another live one.
	chosen, others bool
	// active is the date of the last commit of a chosen branch that had it; Never while that branch lives.
	active int64
}

func (u use) and(other use) use {
	return use{
		branches: union(u.branches, other.branches), tags: union(u.tags, other.tags), deleted: union(u.deleted, other.deleted), holds: union(u.holds, other.holds),
		retained: max(u.retained, other.retained), leftTrunk: max(u.leftTrunk, other.leftTrunk), left: max(u.left, other.left),
		abandoned: max(u.abandoned, other.abandoned), chosen: u.chosen || other.chosen, others: u.others || other.others, active: max(u.active, other.active),
		minimums: u.minimums.and(other.minimums),
	}
}

// onBranch is the use of what a branch has now.
func (t *tracer) onBranch(name string) use {
	u := use{branches: []string{name}, left: history.Never, chosen: t.chosen(name), others: !t.chosen(name)}
	if name == t.DefaultBranch {
		u.leftTrunk = history.Never
	}
	if u.chosen {
		u.active = history.Never
	}
	return u
}

// commitUses returns the use of every commit, expired ones too.
func (t *tracer) commitUses(ctx context.Context) (map[*history.Commit]use, error) {
	dangling, err := t.loadLines(ctx, t.now)
	if err != nil {
		return nil, err
	}
	uses, walked := map[*history.Commit]use{}, map[*history.Commit]bool{}
	add := func(c *history.Commit, u use) { uses[c] = uses[c].and(u) }
	retained := t.ends(t.now, dangling)
	for c, end := range retained {
		add(c, use{retained: end})
	}
	for c, ends := range t.obligedCommits(t.now, dangling, retained) {
		add(c, use{minimums: ends})
	}
	// A commit is left when its child is made. A walk ends where an earlier one has said all that it would.
	walk := func(tip string, line use) {
		var child *history.Commit
		for c := range t.graph.Mainline(tip) {
			before, u := uses[c], line
			if child != nil {
				if u.left = max(c.Date, child.Date); line.leftTrunk > 0 {
					u.leftTrunk = u.left
				}
			}
			if add(c, u); walked[c] && line.leftTrunk == 0 && before.active >= line.active && (before.chosen || !line.chosen) && (before.others || !line.others) {
				break
			}
			child, walked[c] = c, true
		}
	}
	for _, head := range t.now.branches {
		if line := t.onBranch(head.Name); !isWorkBranch(head.Name) {
			line.branches = nil
			walk(head.Commit, line)
			add(t.graph[head.Commit], t.onBranch(head.Name))
		}
	}
	for _, d := range t.deleted {
		head, line := t.graph[d.Head], use{left: d.At.Unix(), chosen: t.chosen(d.Branch)}
		if add(head, use{deleted: []deletion{d}}); line.chosen {
			line.active = head.Date
		}
		walk(d.Head, line)
	}
	for _, tip := range dangling {
		if !walked[t.graph[tip]] {
			add(t.graph[tip], use{abandoned: t.graph[tip].Date})
			walk(tip, use{})
		}
	}
	for _, tag := range t.now.tags {
		if t.periods.policy.Tags != IgnoreTags {
			add(t.graph[tag.Commit], use{tags: []string{tag.Name}})
		}
	}
	for i := range t.holds {
		for c := range t.heldHistory(i, t.now, dangling) {
			add(c, use{holds: []int{i}})
		}
	}
	return uses, nil
}
