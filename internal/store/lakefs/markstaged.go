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

// listPage claims the objects on one page, and returns where the next starts; nothing after the last.
func (m *mark) listPage(ctx context.Context, head api.Ref, after string) (next string, err error) {
	objects, next, err := m.ObjectsAfter(ctx, head.Name, after)
	if err != nil {
		return "", err
	}
	return next, m.claimObjects(head, objects...)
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
