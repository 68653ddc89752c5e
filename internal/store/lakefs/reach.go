package lakefs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

// refs are a repository's branches and tags at one moment.
type refs struct{ branches, tags []api.Ref }

func (r *repository) refs(ctx context.Context) (all refs, err error) {
	if all.branches, err = r.Branches(ctx); err != nil {
		return all, err
	}
	if _, found := all.branch(r.DefaultBranch); !found {
		return all, fmt.Errorf("the list of branches lacks the default branch %s, so it cannot be whole", r.DefaultBranch)
	}
	all.tags, err = r.Tags(ctx)
	return all, err
}

func (r refs) equal(other refs) bool {
	return slices.Equal(r.branches, other.branches) && slices.Equal(r.tags, other.tags)
}

func (r refs) branch(name string) (api.Ref, bool) {
	if i := slices.IndexFunc(r.branches, func(b api.Ref) bool { return b.Name == name }); i >= 0 {
		return r.branches[i], true
	}
	return api.Ref{}, false
}

// with returns the refs, and the branches that keeptil deleted.
func (r refs) with(deleted map[string]deletion) []api.Ref {
	all := slices.Concat(r.branches, r.tags)
	for _, d := range deleted {
		all = append(all, api.Ref{Name: d.Branch, Commit: d.Head})
	}
	return all
}

// loadLines completes the graph under the refs, and returns the tips that no branch leads to.
func (m *mark) loadLines(ctx context.Context, now refs) ([]string, error) {
	for _, ref := range now.with(m.deleted) {
		if err := m.graph.Load(ctx, m.Repository, ref.Commit); err != nil {
			return nil, err
		}
	}
	dangling := m.graph.Dangling(now.branches)
	for _, tip := range dangling {
		if err := m.graph.Load(ctx, m.Repository, tip); err != nil {
			return nil, err
		}
	}
	return dangling, nil
}

// reachCommits returns the commits whose entries must be read: the active ones, those that a minimum covers, and under a hold or a short grace all.
func (m *mark) reachCommits(ctx context.Context, now refs) (map[*history.Commit]reach, error) {
	dangling, err := m.loadLines(ctx, now)
	if err != nil {
		return nil, err
	}
	reached := map[*history.Commit]reach{}
	add := func(c *history.Commit, how reach) { reached[c] = reached[c].and(how) }
	retained := m.ends(now, dangling)
	for c, end := range retained {
		if end > m.run.Now.Unix() {
			add(c, reach{claim: claim{until: end, flags: live}})
		}
	}
	for c, ends := range m.obligedCommits(now, dangling, retained) {
		add(c, reach{minimums: ends})
	}
	for _, head := range now.branches {
		if len(m.cleaned[head.Name]) > 0 {
			add(m.graph[head.Commit], reach{claim: claim{flags: live}, cleaned: []string{head.Name}})
		} else {
			add(m.graph[head.Commit], reach{claim: m.claimOnHead(head)})
		}
	}
	for _, tag := range now.tags {
		if m.periods.policy.Tags != IgnoreTags {
			add(m.graph[tag.Commit], reach{claim: m.pinned(tag.Commit)})
		}
	}
	for i := range m.holds {
		for c := range m.heldHistory(i, now, dangling) {
			add(c, reach{holds: []int{i}})
		}
	}
	if len(m.holds) > 0 || m.periods.policy.graceIsShort() {
		for _, c := range m.graph {
			add(c, reach{})
		}
	}
	return reached, nil
}

// ends returns when the retention of each commit is over, were it nobody's head.
func (m *mark) ends(now refs, dangling []string) map[*history.Commit]int64 {
	var lines []history.Line
	for _, tip := range dangling {
		lines = append(lines, history.Line{Tip: tip, Period: m.periods.fallback()})
	}
	for _, head := range now.branches {
		lines = append(lines, history.Line{Tip: head.Commit, Period: m.periods.of(head.Name)})
		if m.doomed[head.Name] { // it is about to dangle
			lines = append(lines, history.Line{Tip: head.Commit, Period: m.periods.fallback()})
		}
	}
	for _, d := range m.deleted {
		lines = append(lines, history.Line{Tip: d.Head, Period: m.periods.of(d.Branch)})
	}
	ends := m.graph.Ends(lines)
	for _, d := range m.deleted {
		head := m.graph[d.Head]
		ends[head] = max(ends[head], m.periods.keptUntil(d))
	}
	for _, c := range m.graph {
		ends[c] = max(ends[c], m.foreign.until(c.ID))
	}
	return ends
}

// heldHistory returns the commits that a hold on branches covers: their mainlines, as they are now
// and as they were when it was placed, and what was added to those and then deleted.
func (m *mark) heldHistory(i int, now refs, dangling []string) map[*history.Commit]bool {
	var tips []string
	for _, ref := range now.with(m.deleted) {
		if m.holdsRef(m.holds[i], ref.Name) {
			tips = append(tips, ref.Commit)
		}
	}
	descends := map[string]bool{}
	for _, pin := range m.holds[i].Pins {
		if commit, here := strings.CutPrefix(pin, m.pin("")); here {
			tips, descends[commit] = append(tips, commit), true
		}
	}
	for _, tip := range dangling {
		var walked []string
		var found, known bool
		for c := range m.graph.Mainline(tip) {
			if found, known = descends[c.ID]; known {
				break
			}
			walked = append(walked, c.ID)
		}
		for _, id := range walked {
			descends[id] = found
		}
		if found {
			tips = append(tips, tip)
		}
	}
	held := map[*history.Commit]bool{}
	for _, tip := range tips {
		for c := range m.graph.Mainline(tip) {
			if held[c] {
				break
			}
			held[c] = true
		}
	}
	return held
}

func (m *mark) pinned(commit string) claim {
	if m.pins[commit] == unpinned {
		m.pins[commit] = firstPin + pin(len(m.pins))
	}
	return claim{until: history.Never, flags: live, pin: m.pins[commit]}
}

// claimOnHead is a branch's claim on all that it has now.
func (m *mark) claimOnHead(head api.Ref) claim {
	switch {
	case m.doomed[head.Name]:
		return claim{until: m.periods.restorableUntil(head.Name, m.run.Now), flags: live | afterDeletion}
	case head.Name == m.DefaultBranch:
		return claim{until: history.Never, flags: live, pin: pinnedByDefaultBranch}
	}
	return m.pinned(head.Commit)
}

// claimOnEntry is a branch's claim on one object, which this plan may be about to remove from it.
func (m *mark) claimOnEntry(head api.Ref, o api.Object) claim {
	if selectedBy(m.cleaned[head.Name], o, m.run.Now) && !o.Time().IsZero() && !obligationOn(m.minimums, head.Name, o).keeps(m.run.Now) {
		if _, held := m.holdOn(m.holds, head.Name, o); !held {
			return claim{until: m.periods.of(head.Name).End(m.run.Now.Unix()), flags: live | afterCleanup}
		}
	}
	return m.claimOnHead(head)
}

func (m *mark) variesByEntry(how reach) bool {
	return len(how.cleaned) > 0 || len(m.holds) > 0 || how.minimums != nil
}

// claimOnCommitted is the claim on an entry of a range.
func (m *mark) claimOnCommitted(how reach, e ranges.Entry, now refs) claim {
	c := how.claim.and(claim{flags: committed})
	if !m.variesByEntry(how) {
		return c
	}
	o := api.Object{Path: string(e.Path), Mtime: e.Mtime}
	for _, branch := range how.cleaned {
		head, _ := now.branch(branch)
		c = c.and(m.claimOnEntry(head, o))
	}
	for i, hold := range m.holds {
		if hold.Spans(o.Time()) && (slices.Contains(how.holds, i) || hold.Match.Match(m.Name+"/"+o.Path)) {
			c.hold = i + 1
		}
	}
	obliged, i := m.obligationOnEntry(how.minimums, o)
	if obliged.keeps(m.run.Now) {
		c = c.and(claim{until: obliged.until, minimum: i + 1})
	}
	return c
}
