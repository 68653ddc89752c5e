package lakefs

import (
	"bytes"
	"context"
	"slices"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/ranges"
)

// listBranches lists each new branch in full: a diff misses an upload whose content equals the committed object's.
func (m *mark) listBranches(ctx context.Context, heads []api.Ref) (anyNew bool, err error) {
	heads = slices.DeleteFunc(slices.Clone(heads), func(head api.Ref) bool { return m.listed[head.Name] })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(api.Parallel)
	for _, head := range heads {
		m.listed[head.Name] = true
		group.Go(func() error {
			if err := m.listBranch(ctx, head, api.Parallel/len(heads)); err != nil && !m.Vanished(ctx, head.Name, err) {
				return err
			}
			return nil
		})
	}
	return len(heads) > 0, group.Wait()
}

// listBranch lists up to `width` stretches of a branch at once, unless it ends on its first page.
func (m *mark) listBranch(ctx context.Context, head api.Ref, width int) error {
	after, err := m.listPage(ctx, head, "")
	if err != nil || after == "" {
		return err
	}
	starts := []string{after}
	if width > 1 {
		starts = append(starts, m.cutsIn(ctx, head, after, width)...)
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, after := range starts {
		// A stretch goes on until it has passed the start of the next. What is listed twice is claimed twice, which changes nothing.
		group.Go(func() (err error) {
			for err == nil && after != "" && (i == len(starts)-1 || after < starts[i+1]) {
				after, err = m.listPage(ctx, head, after)
			}
			return err
		})
	}
	return group.Wait()
}

// cutsIn returns rising paths that cut what follows `after` into about equal parts.
// Any cuts at all give a whole listing, so where they cannot be read there are none.
func (m *mark) cutsIn(ctx context.Context, head api.Ref, after string, parts int) (cuts []string) {
	var ends []string
	var file bytes.Buffer
	if commit, err := m.GetCommit(ctx, head.Commit); err == nil && m.namespace.read(ctx, metaRangeFile(commit.MetaRange), &file) == nil {
		ends, _ = ranges.LastPaths(file.Bytes())
	}
	ends = slices.DeleteFunc(ends, func(path string) bool { return path <= after || !utf8.ValidString(path) })
	slices.Sort(ends)
	for part := 1; part < parts; part++ {
		before := len(ends) * part / parts
		if before > 0 {
			cuts = append(cuts, ends[before-1])
		}
	}
	return slices.Compact(cuts)
}

// maxPages bounds the memory for listed pages to some 30 MB.
const maxPages = 100_000

// pageID is the same for two pages of listings only if they have the same entries.
type pageID struct {
	after string
	body  ranges.Sum
}

// claimedPage has the claim that each of a page's objects has been given, and where the next page starts.
type claimedPage struct {
	claim claim
	next  string
}

// listPage claims the objects on one page, and returns where the next starts; nothing after the last.
// Branches share most of their objects, so a page that has come before is parsed again only if this branch adds to its claim.
func (m *mark) listPage(ctx context.Context, head api.Ref, after string) (next string, err error) {
	if len(m.cleaned[head.Name]) > 0 { // each object has a claim of its own
		objects, next, err := m.ObjectsAfter(ctx, head.Name, after, nil)
		if err != nil {
			return "", err
		}
		return next, m.claimObjects(head, objects...)
	}
	var id pageID
	var page claimedPage
	var isCovered bool
	objects, next, err := m.ObjectsAfter(ctx, head.Name, after, func(body []byte) bool {
		id = pageID{after, ranges.SumOf(body)}
		page, isCovered = m.withClaimOf(head, id)
		return isCovered
	})
	if err != nil || isCovered {
		return page.next, err
	}
	if err := m.claimObjects(head, objects...); err != nil {
		return "", err
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.pages == nil || len(m.pages) >= maxPages {
		m.pages = map[pageID]claimedPage{}
	}
	m.pages[id] = claimedPage{page.claim, next}
	return next, nil
}

// withClaimOf returns a page as it will be once a branch has claimed it, and whether it is so already.
func (m *mark) withClaimOf(head api.Ref, id pageID) (page claimedPage, isCovered bool) {
	m.lock.Lock()
	defer m.lock.Unlock()
	before, known := m.pages[id]
	page = claimedPage{before.claim.and(m.claimOnHead(head)), before.next}
	return page, known && page == before
}

// claimObjects takes in objects that a branch has now.
func (m *mark) claimObjects(head api.Ref, objects ...api.Object) error {
	m.lock.Lock()
	defer m.lock.Unlock()
	value, isCleaned := m.claimOnHead(head).pack(), len(m.cleaned[head.Name]) > 0
	add := func(key []byte) error {
		if m.sought[string(key)] {
			m.hiddenOn[head.Name] = true
		}
		return m.claims.Add(key, value)
	}
	var address []byte
	for _, o := range objects {
		if isCleaned {
			value = m.claimOnEntry(head, o).pack()
		}
		address = append(address[:0], o.Address...)
		if err := eachKey(address, ranges.Unstated, add); err != nil {
			return err
		}
	}
	return nil
}
