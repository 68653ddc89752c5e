package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// The lines of an erasure after that of the rows, in their order.
const (
	linePersonFiles   = retention.ErasureRule + ".files"
	linePersonFolders = retention.ErasureRule + ".folders"
	linePersonScrub   = retention.ErasureRule + ".scrub"
)

// personStage erases people. It takes their rows out of all history, deletes the files that had them without a grace, and scrubs the catalog.
// A batch of rows has its table's id as its Data.
type personStage struct{ *Lake }

func (s personStage) Info() retention.StageInfo {
	info := personal.StageInfo(len(s.config.Personal) > 0 && !s.job.Direct, "take the rows of people whose erasure is requested out of every snapshot")
	if len(info.Rules) == 0 {
		return info
	}
	info.Rules = append(info.Rules,
		retention.Rule{Name: linePersonFiles, Action: retention.Delete, Summary: "delete the replaced, queued and orphaned files that have their rows, with all their versions"},
		retention.Rule{Name: linePersonFolders, Action: retention.Delete, Harmless: true, Summary: "remove the empty partition folders that name them"},
		retention.Rule{Name: linePersonScrub, Action: retention.Rewrite, Harmless: true, Summary: "scrub the catalog's free pages"},
	)
	return info
}

func (s personStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	if err := s.catalog.CheckFormat(); err != nil {
		return err
	}
	inv, err := s.listStorage(ctx, run)
	if err != nil {
		return err
	}
	search, err := s.newPersonSearch(ctx, run, retention.Search{People: run.Erasing})
	if err != nil {
		return err
	}
	if search.unfit != nil {
		run.Failf("erasure", "%v", search.unfit)
	}
	erases := false
	noteErasure := func(batch retention.Batch) error {
		erases = erases || len(batch.Only(retention.Due).Items) > 0
		return emit(batch)
	}
	var replaced []catalog.Readable
	for _, table := range search.tables {
		files, err := s.scanTable(ctx, search, table, noteErasure)
		if err != nil {
			return fmt.Errorf("table %s: %w", table.name(), err)
		}
		replaced = append(replaced, files...)
	}
	loose, err := search.newLooseSearch(ctx, inv)
	if err != nil {
		return err
	}
	if err := s.scan(linePersonFiles, filesInErasure, noteErasure, func(out *storekit.Batcher) error { return loose.scan(ctx, replaced, out) }); err != nil {
		return err
	}
	if err := s.scan(linePersonFolders, batchSize, emit, func(out *storekit.Batcher) error { return loose.scanFolders(ctx, out) }); err != nil {
		return err
	}
	return s.scan(linePersonScrub, 1, emit, func(out *storekit.Batcher) error {
		item, isNeeded, err := scrubStage(s).decide(ctx)
		if err != nil || !isNeeded && !erases {
			return err
		}
		return out.Add(item)
	})
}

// scanTable returns the files that the plan replaces.
func (s personStage) scanTable(ctx context.Context, search *personSearch, table *personalTable, emit retention.Emit) (replaced []catalog.Readable, err error) {
	work, err := search.planTable(ctx, table.id(), nil)
	if err != nil || work == nil {
		return nil, err
	}
	if err := work.unread.err(); err != nil {
		search.run.Failf("erasure", "%v", err)
	}
	for _, f := range work.filesInOrder() {
		replaced = append(append(replaced, f.file.Readable), f.file.DeleteFiles...)
	}
	return replaced, s.scan(retention.ErasureRule, filesInCommit, emit, func(out *storekit.Batcher) error {
		out.Batch.Scope = table.Layout.Table.FullName()
		out.Batch.Data = storekit.Encode(table.id())
		for _, f := range work.search.files {
			out.Batch.Covered += f.Rows
		}
		kept := storekit.Map(slices.Sorted(maps.Keys(work.kept)), func(reason string) retention.Item { return work.kept[reason] })
		var size int64
		for _, item := range slices.Concat(work.due(), kept) {
			if err := out.Add(item); err != nil {
				return err
			}
			file := personItemOf(item).File
			if file != nil {
				size += work.files[*file].file.Size
			}
			if size < bytesInCommit {
				continue
			}
			size = 0
			if err := out.Flush(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *looseSearch) scanFolders(ctx context.Context, out *storekit.Batcher) error {
	return s.searchFolders(ctx, func(tree blob.Tree, hit retention.Hit) error {
		item, _ := personal.Decide(s.run, hit, retention.Item{ID: retention.ID(tree.Folder), Bytes: new(int64(0)), Data: emptiedByPlan})
		return out.Add(item)
	})
}

func tableOfBatch(batch retention.Batch) (id int64, err error) {
	err = json.Unmarshal(batch.Data, &id)
	return id, err
}

func (s personStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	switch batch.Rule {
	case linePersonFiles:
		return s.storage.files().LookAtVersions(ctx, batch)
	case linePersonFolders:
		return folderStage(s).Look(ctx, batch)
	case linePersonScrub:
		return scrubStage(s).Look(ctx, batch)
	}
	id, err := tableOfBatch(batch)
	if err != nil {
		return batch, err
	}
	return catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (retention.Batch, error) {
		return lookAtRows(ctx, tx, id, batch)
	})
}

// personApplier keeps what Check found for Act.
type personApplier struct {
	*Lake
	run  retention.Run
	work *personWork
	// loose and replaced are read once the rows are done.
	loose    *looseSearch
	replaced map[int64]bool
}

func (s personStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a := &personApplier{Lake: s.Lake, run: run}
	folders, foldersErr := folderStage(s).Open(ctx, run)
	scrub, scrubErr := scrubStage(s).Open(ctx, run)
	lines := map[string]retention.Applier{
		retention.ErasureRule: {Check: a.checkRows, Act: a.eraseRows},
		linePersonFiles:       {Check: a.checkFiles, Act: a.eraseFiles},
		linePersonFolders:     folders,
		linePersonScrub: {Check: scrub.Check, Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			if err := forgetReplaced(ctx, run); err != nil {
				return batch, err
			}
			// What another program has left in the free pages must keep the requests open too, if the scrub has to wait.
			if err := s.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.NoteErasure(ctx) }); err != nil {
				return batch, err
			}
			return scrub.Act(ctx, batch)
		}},
	}
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return lines[batch.Rule].Check(ctx, batch)
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return lines[batch.Rule].Act(ctx, batch)
		},
	}, errors.Join(foldersErr, scrubErr, s.remember(ctx, run))
}

func (a *personApplier) checkRows(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	id, err := tableOfBatch(batch)
	if err := errors.Join(err, a.verifyDataPath(ctx, a.run)); err != nil {
		return batch, err
	}
	search, err := a.newPersonSearch(ctx, a.run, retention.Search{People: a.run.Erasing})
	if err != nil {
		return batch, err
	}
	a.work, err = search.planTable(ctx, id, filesOf(batch))
	if err != nil || a.work == nil {
		return batch.With(nil), err
	}
	if err := a.work.unread.err(); err != nil {
		a.run.Failf("erasure", "%v", err)
	}
	return batch.With(a.work.within(batch)), nil
}

// eraseRows decides again if a writer changes one of the files meanwhile.
func (a *personApplier) eraseRows(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a.inventory = nil
	a.loose = nil
	isRetry := false
	acted, err := retry.Value(ctx, whileTouched, func() (retention.Batch, error) {
		if isRetry {
			checked, err := a.checkRows(ctx, batch)
			batch = checked.Only(retention.Due)
			if err != nil || len(batch.Items) == 0 {
				return batch, err
			}
		}
		isRetry = true
		return batch, a.work.commit(ctx)
	})
	switch {
	case errors.Is(err, catalog.ErrTouched):
		warnOfWriters(a.run, "The erasure in table "+batch.Scope)
		return batch.With(nil), nil
	case err != nil:
		return batch, err
	}
	return acted, nil
}
