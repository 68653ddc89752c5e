package lakefs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// mark is the claim on every file that a repository still needs. It only ever grows.
type mark struct {
	*repository
	namespace *namespace
	run       retention.Run
	holds     repositoryHolds
	// minimums are the obligations in this repository, and reasons what a file that each keeps is blocked with.
	minimums   []minimum
	reasons    []string
	references *references
	// referrers are the other repositories that have any of its files.
	referrers []string
	graph     history.Graph
	deleted   map[string]deletion
	foreign   windows
	// keepsDeleted is set where a delete may free nothing, so that a plan has no forecast.
	keepsDeleted bool
	// search is zero in a sweep's mark, since the plan has left out what waits.
	search search
	// sought are the files that a plan lists branches for, and hiddenOn the branches on which it has found one.
	sought, hiddenOn map[string]bool

	// lock guards claims, pins, pages and hiddenOn while branches are listed side by side.
	lock   sync.Mutex
	claims spill.Set
	// pins numbers the commits that refs are at.
	pins map[string]pin
	// pages are those of the branches' listings that have been claimed.
	pages map[pageID]claimedPage

	// What has been taken in so far: the refs, the branches that were listed, and the files that were read.
	marked refs
	listed map[string]bool
	read   map[string]reach
}

// build reads what is staged before it reads commits, so that an entry which is committed meanwhile is seen in one or the other.
func (m *mark) build(ctx context.Context) error {
	if err := m.claimReferenced(ctx); err != nil {
		return err
	}
	heads, err := m.Branches(ctx)
	if err == nil {
		_, err = m.listBranches(ctx, heads)
	}
	if err == nil {
		err = m.readHistory(ctx)
	}
	if err == nil {
		_, err = m.update(ctx)
	}
	return err
}

// readHistory reads the commits, and the restore windows of deleted branches.
func (m *mark) readHistory(ctx context.Context) (err error) {
	m.graph, err = m.namespace.readCommits(ctx, m.Repository)
	if err != nil {
		return err
	}
	m.deleted, err = m.deletions(ctx, m.run)
	if err != nil {
		return err
	}
	m.foreign, err = m.foreignWindows(ctx, m.run)
	return err
}

// update takes in the branches and tags that are new or have moved, and reports whether there were any.
func (m *mark) update(ctx context.Context) (changed bool, err error) {
	now, err := m.refs(ctx)
	if err != nil {
		return false, err
	}
	changed, err = m.listBranches(ctx, now.branches)
	if err == nil && changed {
		now, err = m.refs(ctx)
	}
	if err != nil || now.equal(m.marked) {
		return changed, err
	}
	if err := m.readRanges(ctx, now); err != nil {
		return false, err
	}
	m.marked = now
	return true, nil
}

// readRanges reads each distinct metarange and range once, with all that reaches it.
func (m *mark) readRanges(ctx context.Context, now refs) error {
	commits, err := m.reachCommits(ctx, now)
	if err != nil {
		return err
	}
	metaRanges, all := map[string]reach{}, map[ranges.Range]reach{}
	for c, r := range commits {
		metaRanges[c.MetaRange] = metaRanges[c.MetaRange].and(r)
	}
	maps.DeleteFunc(metaRanges, m.alreadyRead)
	err = m.namespace.eachRange(ctx, maps.Keys(metaRanges), func(metaRange string, r ranges.Range) { all[r] = all[r].and(metaRanges[metaRange]) })
	if err != nil {
		return err
	}
	maps.DeleteFunc(all, func(r ranges.Range, how reach) bool { return m.alreadyRead(r.ID, how) })
	if err := m.claimRanges(ctx, all, now); err != nil {
		return err
	}
	for id, how := range metaRanges {
		m.read[id] = m.read[id].and(how)
	}
	for r, how := range all {
		m.read[r.ID] = m.read[r.ID].and(how)
	}
	return nil
}

// claimRanges takes the longest claims first, so that most blocks have nothing new when they come again.
func (m *mark) claimRanges(ctx context.Context, all map[ranges.Range]reach, now refs) error {
	inOrder := slices.SortedFunc(maps.Keys(all), func(a, b ranges.Range) int { return cmp.Compare(all[b].claim.until, all[a].claim.until) })
	skimmer := ranges.Skimmer[claim]{Join: claim.and}
	return eachFileAs(ctx, m.namespace, slices.Values(inOrder), rangeFile, ranges.Hash, func(r ranges.Range, file ranges.Hashed) error {
		how := all[r]
		visit := func(e ranges.Entry) error {
			value := m.claimOnCommitted(how, e, now).pack()
			return eachKey(e.Address, e.AddressType, func(key []byte) error { return m.claims.Add(key, value) })
		}
		if m.variesByEntry(how) {
			return r.EachEntry(file.File, visit)
		}
		return skimmer.EachEntry(r, file, how.claim, visit)
	})
}

func (m *mark) alreadyRead(id string, how reach) bool {
	before, read := m.read[id]
	return read && before.covers(how)
}

func (m *mark) close() error {
	if m == nil {
		return nil
	}
	return errors.Join(m.claims.Close(), m.namespace.close())
}
