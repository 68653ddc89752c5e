package lakefs

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

// A plan's mark starts with the commits, and takes each further step only if some file needs it.
// A step that is left out could only have added claims, and the sweep's own mark leaves out none.

// maxSought bounds the memory for learning which branches have hidden uploads.
const maxSought = 100_000

// buildFor is build for a plan. It lists the storage while it reads the commits, and reads what is staged after both.
// A file that is committed meanwhile moves a ref, which catchUp sees.
func (m *mark) buildFor(ctx context.Context, files *listing) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return files.addFolder(groupCtx, dataFolder) })
	group.Go(func() error { return m.claimCommitted(groupCtx) })
	if err := group.Wait(); err != nil {
		return err
	}
	if unkept, err := m.hasUnkept(files, isAny); err != nil || !unkept {
		return err
	}
	if m.search.IsLarge {
		return m.claimSparingly(ctx, files)
	}
	if err := m.claimListed(ctx, m.marked.branches); err != nil {
		return err
	}
	if unkept, err := m.hasUnkept(files, isAny); err != nil || !unkept {
		return err
	}
	return m.claimReferenced(ctx)
}

// buildForParts is build for a plan whose files other workers will list.
func (m *mark) buildForParts(ctx context.Context) error {
	if err := m.claimCommitted(ctx); err != nil || m.search.AllWait && !m.search.isDue(m.run.Now) {
		return err
	}
	if err := m.claimListed(ctx, m.marked.branches); err != nil {
		return err
	}
	return m.claimReferenced(ctx)
}

func (m *mark) claimCommitted(ctx context.Context) (err error) {
	m.marked, err = m.refs(ctx)
	if err != nil {
		return err
	}
	if err := m.readHistory(ctx); err != nil {
		return err
	}
	if err := m.loadSearch(ctx, m.marked); err != nil {
		return err
	}
	return m.readRanges(ctx, m.marked)
}

// claimSparingly lists branches only for a file that neither a commit nor a diff accounts for, as prove does.
// It starts with those that had such an upload last time.
func (m *mark) claimSparingly(ctx context.Context, files *listing) error {
	if err := m.claimChanged(ctx); err != nil {
		return err
	}
	if selected, err := m.hasUnkept(files, m.selects); err != nil || !selected {
		return err
	}
	if err := m.claimReferenced(ctx); err != nil {
		return err
	}
	likely := storekit.Filter(m.marked.branches, func(head api.Ref) bool { return slices.Contains(m.search.Last.HiddenOn, head.Name) })
	m.sought = map[string]bool{}
	_, err := m.hasUnkept(files, func(file blob.Object, c claim) bool {
		if m.mayBeHidden(file, c) {
			m.sought[file.Key] = true
		}
		return len(m.sought) == maxSought
	})
	if err != nil || len(m.sought) == 0 {
		return err
	}
	m.hiddenOn = map[string]bool{}
	if err := m.claimListed(ctx, likely); err != nil {
		return err
	}
	if left, err := m.hasUnkept(files, m.mayBeHidden); err != nil || !left {
		return err
	}
	return m.claimListed(ctx, m.marked.branches)
}

func isAny(blob.Object, claim) bool { return true }

func (m *mark) selects(file blob.Object, c claim) bool {
	_, selected := m.decide(file, c)
	return selected
}

// mayBeHidden is true of a file in the plan that may be a staged upload with the same content as a committed object.
func (m *mark) mayBeHidden(file blob.Object, c claim) bool {
	return !c.is(committed|referenced) && m.selects(file, c) && !foreignName([]byte(file.Key))
}

// hasUnkept reports whether one of the files that are not live matches, and looks no further.
func (m *mark) hasUnkept(files *listing, matches func(blob.Object, claim) bool) (bool, error) {
	claims := m.claims.Cursor()
	return storekit.EndedEarly(files.each(func(record spill.Record) error {
		value, _, err := claims.Get(record.Key)
		c := unpack(value)
		if err == nil && !c.is(live) && matches(listedFile(record), c) {
			return retention.ErrEnough
		}
		return err
	}))
}

// claimChanged takes in the staged objects that the branches' diffs show.
func (m *mark) claimChanged(ctx context.Context) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(api.Parallel)
	for _, head := range m.marked.branches {
		group.Go(func() error {
			_, err := m.eachStaged(groupCtx, head.Name, func(o api.Object) error { return m.claimObjects(head, o) })
			if err != nil && !m.Vanished(groupCtx, head.Name, err) {
				return err
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return m.catchUp(ctx)
}

func (m *mark) claimListed(ctx context.Context, heads []api.Ref) error {
	if anyNew, err := m.listBranches(ctx, heads); err != nil || !anyNew {
		return err
	}
	return m.catchUp(ctx)
}

// catchUp reads the commits again if a ref has moved: what was staged may now be in one, even one that no ref leads to.
func (m *mark) catchUp(ctx context.Context) error {
	now, err := m.refs(ctx)
	if err != nil || now.equal(m.marked) {
		return err
	}
	m.marked = now
	if err := m.readHistory(ctx); err != nil {
		return err
	}
	return m.readRanges(ctx, now)
}
