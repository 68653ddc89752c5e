package ducklake

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"syscall"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// The line erasure.files deletes whole files. An item's ID is the file's address, and its Data lists its rows in the deletion queue.

// filesInErasure is a batch's size. A check may read each of its files.
const filesInErasure = 1000

// scan adds the files that the plan replaces, and the loose ones that have the people.
func (s *looseSearch) scan(ctx context.Context, replaced []catalog.Readable, out *storekit.Batcher) error {
	files, err := s.rules.listLoose(ctx)
	if err != nil {
		return err
	}
	out.Batch.Covered = s.rules.listed
	var items []retention.Item
	places := map[blob.Place]int{}
	for _, f := range replaced {
		ref := s.rules.reference(f.ID, f.Path)
		at, isShared := places[ref.place]
		if !isShared {
			at = len(items)
			places[ref.place] = at
			items = append(items, s.decideReplaced(ref, retention.Item{ID: retention.ID(ref.place.String()), Bytes: new(f.Size)}))
		}
		addRow(&items[at], f.ID)
		delete(files, ref.place)
	}
	var unread unreadFiles
	err = s.search(ctx, files.inOrder(), func(result looseResult) error {
		item, selected := s.decide(result)
		if selected {
			items = append(items, item)
		}
		if result.unread != nil {
			unread.add(unreadError(s.people.People, result.file.place.String(), result.unread))
		}
		return nil
	})
	if err := unread.err(); err != nil {
		s.run.Failf("erasure", "%v", err)
	}
	for i := 0; err == nil && i < len(items); i++ {
		err = out.Add(items[i])
	}
	return err
}

// decideReplaced asks only whether the file is the lake's to delete. The holds and the obligations were applied to its rows.
func (s *looseSearch) decideReplaced(ref reference, item retention.Item) retention.Item {
	rules := &fileRules{inventory: s.rules.inventory, run: retention.Run{Now: s.run.Now}}
	f := rules.released(ref, life{})
	if ref.inQueue {
		f = rules.queued(ref)
	}
	item, _ = storekit.Decide(rules.run, f, item)
	return item
}

// decide lets a file go if one of its hits is due. A held row in it gives the others a keeper, unless the lake has that row elsewhere.
func (s *looseSearch) decide(result looseResult) (item retention.Item, selected bool) {
	f := result.file
	plain := retention.Item{ID: retention.ID(f.place.String()), Bytes: new(s.sizeOf(f))}
	for _, ref := range f.queued {
		addRow(&plain, ref.id)
	}
	precedence := []retention.Status{retention.Held, retention.Due, retention.Blocked}
	for _, hit := range result.hits {
		decided, isSelected := personal.Decide(s.run, hit, plain)
		if isSelected && (!selected || slices.Index(precedence, decided.Status) > slices.Index(precedence, item.Status)) {
			item = decided
			selected = true
		}
	}
	return item, selected
}

func (s *looseSearch) sizeOf(f *looseFile) (size int64) {
	switch {
	case f.stray != nil:
		size = f.stray.Size
	case len(f.queued) > 0:
		size = s.rules.sizeOf(f.queued[0])
	}
	for _, version := range f.versions {
		size += version.Size
	}
	return size
}

func (a *personApplier) checkFiles(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := a.updateLoose(ctx); err != nil {
		return batch, err
	}
	files, err := a.loose.listAgain(ctx, batch)
	if err != nil {
		return batch, err
	}
	decided := map[retention.ID]retention.Item{}
	var others []*looseFile
	for _, planned := range batch.Items {
		f := files[placeOf(planned.ID)]
		switch {
		case f == nil:
		case len(f.queued) > 0 && !slices.ContainsFunc(f.queued, func(ref reference) bool { return !a.replaced[ref.id] }):
			decided[planned.ID] = a.loose.decideReplaced(f.queued[0], planned)
		default:
			others = append(others, f)
		}
	}
	err = a.loose.search(ctx, others, func(result looseResult) error {
		item, selected := a.loose.decide(result)
		if selected {
			decided[item.ID] = item
		}
		return nil
	})
	var items []retention.Item
	for _, planned := range batch.Items {
		if item, isSelected := decided[planned.ID]; isSelected {
			items = append(items, item)
		}
	}
	return batch.With(items), err
}

// updateLoose lists storage once, and after that reads only what has been committed since.
func (a *personApplier) updateLoose(ctx context.Context) error {
	if a.loose != nil {
		return a.loose.rules.update(ctx)
	}
	inv, err := a.listStorage(ctx, a.run)
	if err != nil {
		return err
	}
	search, err := a.newPersonSearch(ctx, a.run, retention.Search{People: a.run.Erasing})
	if err != nil {
		return err
	}
	a.replaced, err = loadReplaced(ctx, a.run)
	if err != nil {
		return err
	}
	loose, err := search.newLooseSearch(ctx, inv)
	if err == nil {
		a.loose = loose
	}
	return err
}

// listAgain is listLoose for the files of a batch.
func (s *looseSearch) listAgain(ctx context.Context, batch retention.Batch) (looseFiles, error) {
	files := looseFiles{}
	err := s.lake.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachQueuedOf(ctx, rowsOf(batch.Items...), func(q catalog.Queued) error {
			files.addQueued(s.rules.queuedReference(q))
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	histories, err := s.lake.storage.Histories(ctx, s.lake.storage.files().Places(batch))
	for place, history := range histories {
		files.addVersions(place, history)
		current, exists := history.Current()
		switch {
		case !exists:
		case !s.rules.files[sweep.DigestOf(place)].inQueue():
			s.rules.addStray(files, &current.Object, place)
		case len(files.at(place).queued) == 0: // it has entered the queue since the plan
			delete(files, place)
		}
	}
	return files, err
}

// eraseFiles takes a file out of the queue only once nothing is left of it, and then removes the folders that it leaves empty.
func (a *personApplier) eraseFiles(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a.inventory = nil
	files := a.storage.files()
	places := files.Places(batch)
	eraseErr := errors.Join(files.Erase(ctx, batch), a.loose.rules.checkUnused(ctx, places))
	left, err := files.LookAtVersions(ctx, batch)
	if err != nil {
		return batch, errors.Join(eraseErr, err)
	}
	gone := batch.Without(left)
	for _, place := range files.Places(gone) {
		eraseErr = errors.Join(eraseErr, removeEmptyPartitionsAbove(place))
	}
	return batch, errors.Join(eraseErr, a.catalog.Write(ctx, func(tx catalog.Tx) error {
		return errors.Join(tx.Unqueue(ctx, rowsOf(gone.Items...)), tx.NoteErasure(ctx))
	}))
}

func removeEmptyPartitionsAbove(file blob.Place) error {
	for folder := path.Dir(file.Key); file.IsLocal() && isPartition(path.Base(folder)); folder = path.Dir(folder) {
		isInUse, err := removeIfEmpty(folder)
		if err != nil || isInUse {
			return err
		}
	}
	return nil
}

// removeIfEmpty leaves the folders in it alone, since a writer may have just made one.
func removeIfEmpty(folder string) (isInUse bool, err error) {
	err = syscall.Rmdir(folder)
	if errors.Is(err, fs.ErrExist) {
		return true, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return false, err
}
