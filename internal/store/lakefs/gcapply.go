package lakefs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// sweeper deletes the planned files that a fresh mark also finds unused.
type sweeper struct {
	*store
	run retention.Run
	// mark is that of the repository being swept. It is made when the repository's first batch comes.
	mark   *mark
	nested nestedFolders
	// stopped are the repositories in which nothing more is deleted in this run.
	stopped map[*repository]bool
}

func (s gc) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := &sweeper{store: s.store, run: run, stopped: map[*repository]bool{}}
	return retention.Applier{Check: a.Check, Act: a.Act, Close: a.Close}, nil
}

// refresh brings the mark up to date, making it first if need be.
func (s *sweeper) refresh(ctx context.Context, r *repository) (err error) {
	if s.mark != nil && s.mark.repository == r {
		_, err = s.mark.update(ctx)
		return err
	}
	if err := s.Close(ctx); err != nil {
		return err
	}
	if err := s.start(ctx, r); err != nil {
		return err
	}
	return s.mark.build(ctx)
}

// start gives the sweeper an empty mark.
func (s *sweeper) start(ctx context.Context, r *repository) (err error) {
	s.mark, err = s.newMark(ctx, s.run, r)
	if err != nil {
		return err
	}
	files, err := s.newListing(r, s.mark.namespace)
	s.nested = files.nested
	return err
}

func (s *sweeper) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	r, at, err := s.locateToChange(batch)
	if err != nil || r == nil || r.Namespace != at.Namespace {
		return batch.With(nil), err
	}
	if !s.stopped[r] {
		err := s.refresh(ctx, r)
		s.stopped[r] = err != nil
		if err := r.contain(s.run, gcStage, err); err != nil {
			return batch, err
		}
	}
	if s.stopped[r] {
		for i, item := range batch.Items {
			batch.Items[i] = item.Block("gc is stopped for repository " + r.Name)
		}
		return batch, nil
	}
	// A saved plan is only a file, so its keys are not trusted to be inside data/.
	batch = batch.Keep(func(item retention.Item) bool {
		return strings.HasPrefix(string(item.ID), dataFolder) && !s.nested.contain([]byte(item.ID))
	})
	found, err := s.mark.namespace.files().Unchanged(ctx, batch)
	if err != nil {
		return batch, err
	}
	batch = s.mark.namespace.versioning(ctx).Mark(batch)
	return s.mark.filter(batch, func(planned retention.Item, c claim) (retention.Item, bool) {
		file, unchanged := found[planned.ID]
		file.Key = string(planned.ID)
		item, selected := s.mark.decide(file, c)
		return item, selected && unchanged
	})
}

// filter shows each item, in order, to a function with its claim, and keeps what that returns.
func (m *mark) filter(batch retention.Batch, keep func(retention.Item, claim) (retention.Item, bool)) (retention.Batch, error) {
	var items []retention.Item
	claims := m.claims.Cursor()
	for _, item := range slices.SortedFunc(slices.Values(batch.Items), byID) {
		value, _, err := claims.Get([]byte(item.ID))
		if err != nil {
			return batch, err
		}
		if item, kept := keep(item, unpack(value)); kept {
			items = append(items, item)
		}
	}
	return batch.With(items), nil
}

// stillUnused looks at the refs again, and returns the batch without what they have come to reach.
func (m *mark) stillUnused(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if changed, err := m.update(ctx); err != nil || !changed {
		return batch, err
	}
	return m.filter(batch, func(item retention.Item, c claim) (retention.Item, bool) { return item, !c.keeps() })
}

// Act cannot lock the repository: a branch or tag can be made from an expired commit at any moment.
// It looks at the refs just before it deletes, and again afterwards, to own up if it lost that race.
func (s *sweeper) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	m := s.mark
	if err := m.recordDeletes(ctx, batch); err != nil {
		return batch, err
	}
	batch, err := m.stillUnused(ctx, batch)
	if err != nil {
		s.stopped[m.repository] = true
		return batch, err
	}
	deleteErr := m.namespace.files().Delete(ctx, batch)
	unused, err := m.stillUnused(ctx, batch)
	revived := batch.Without(unused).Items
	if err == nil && len(revived) > 0 {
		err = fmt.Errorf("a branch or tag in %s came to reach %d files while they were being deleted, such as %s; reading those objects now gives 410",
			m.Name, len(revived), revived[0].ID)
	}
	s.stopped[m.repository] = err != nil
	return batch, errors.Join(deleteErr, err)
}

func (s *sweeper) Close(context.Context) error {
	m := s.mark
	s.mark = nil
	return m.close()
}
