package lakefs

import (
	"context"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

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

// reachCommits returns the commits whose entries must be read: the active ones, those that a minimum covers or a plan asks for, and under a hold or a short grace all.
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
	for _, c := range m.recentlyExpired(retained) {
		add(c, reach{claim: claim{until: retained[c]}})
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
	for _, tag := range m.keepingTags(now) {
		add(m.graph[tag.Commit], reach{claim: m.pinned(tag.Commit)})
	}
	if m.holds.Len() > 0 {
		stays := m.staysByPeriod(m.heldLines(now, dangling))
		for c, t := range m.tenures(now, dangling) {
			add(c, reach{tenure: t, stays: stays[c]})
		}
	}
	if m.periods.policy.graceIsShort() {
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
		if m.deleting[head.Name] { // it is about to dangle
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

// keepingTags returns the tags that keep their commits' data.
func (m *mark) keepingTags(now refs) []api.Ref {
	if m.periods.policy.Tags == IgnoreTags {
		return nil
	}
	return now.tags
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
	case m.deleting[head.Name]:
		return claim{until: m.periods.restorableUntil(head.Name, m.run.Now), flags: live | afterDeletion}
	case head.Name == m.DefaultBranch:
		return claim{until: history.Never, flags: live, pin: pinnedByDefaultBranch}
	}
	return m.pinned(head.Commit)
}

// claimOnEntry is a branch's claim on one object, which this plan may be about to remove from it.
func (m *mark) claimOnEntry(head api.Ref, o api.Object) claim {
	isSelected := selectedBy(m.cleaned[head.Name], o, m.run.Now) && !m.isGuarded(head.Name, o.Path)
	if isSelected && !o.Time().IsZero() && !obligationOn(m.minimums, head.Name, o).keeps(m.run.Now) {
		if _, held := m.holdOn(m.holds.Holds, head.Name, o); !held {
			return claim{until: m.periods.of(head.Name).End(m.run.Now.Unix()), flags: live | afterCleanup}
		}
	}
	return m.claimOnHead(head)
}

func (m *mark) variesByEntry(how reach) bool {
	return len(how.cleaned) > 0 || m.holds.Len() > 0 || how.minimums != nil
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
	if m.holds.Len() > 0 {
		c = c.and(m.holdOnEntry(how, o))
	}
	obliged, i := m.obligationOnEntry(how.minimums, o)
	if obliged.keeps(m.run.Now) {
		c = c.and(claim{until: obliged.until, minimum: i + 1})
	}
	return c
}
