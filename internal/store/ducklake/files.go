package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// fileStage deletes the files in the deletion queue once their grace is over.
// An item's ID is the file's address, and its Data lists the ids of its rows in the queue.
type fileStage struct{ *Lake }

func (s fileStage) Info() retention.StageInfo {
	return s.info(StageFiles, retention.Delete, func() string {
		if !s.job.Cleanup.IsSet() {
			return "delete nothing, since older_than is left out and the lake's delete_older_than is empty"
		}
		return "delete the entries of the deletion queue " + s.job.Cleanup.String()
	})
}

// grace keeps a file that entered the queue at a time.
func (l *Lake) grace(run retention.Run, queued time.Time) []retention.Keeper {
	if l.isPastGrace(run, queued) {
		return nil
	}
	return l.job.Cleanup.Keepers(run, keyGrace, queued)
}

// isPastGrace takes a grace of zero for no wait at all, so that one run can expire and delete.
func (l *Lake) isPastGrace(run retention.Run, queued time.Time) bool {
	grace := l.job.Cleanup
	return grace.Age != nil && grace.Age.IsZero() || grace.Passed(queued, run.Now)
}

func (s fileStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageFiles, longBatchSize, emit, func(out *storekit.Batcher) error {
		inv, err := s.verifiedInventory(ctx, run.Now, false)
		if err != nil {
			return err
		}
		if err := inv.rememberDataPath(ctx, run); err != nil {
			return err
		}
		if inv.anyIs(func(u usage) bool { return u.queued() != 0 && s.isPastGrace(run, u.queuedAt()) }) {
			if err := inv.readOthers(ctx, run); err != nil {
				return err
			}
		}
		rules, err := inv.readFileRules(ctx, run)
		if err != nil {
			return err
		}
		s.storage.Versioning(ctx, s.storage.root).Warn(run)
		out.Batch = s.marked(ctx, out.Batch)
		out.Batch.Covered = int64(len(inv.files))
		var waiting retention.Tally
		err = inv.eachReference(ctx, nil, run.Now, func(_ catalog.FileKind, ref reference) error {
			if ref.queued.IsZero() {
				rules.foreseeStored(ref)
				return nil
			}
			u, named := inv.files[ref.digest]
			item := retention.Item{ID: retention.ID(ref.place.String()), Time: ref.queued, Bytes: new(inv.sizeOf(ref))}
			if !named || !s.isPastGrace(run, u.queuedAt()) {
				waiting.Count(item)
				rules.foreseeQueued(ref, rules.queued(ref))
				return nil
			}
			earlier := out.Find(item.ID)
			if earlier != nil { // two tables had the file
				addRow(earlier, ref.id)
				return nil
			}
			addRow(&item, ref.id)
			f := rules.queued(ref)
			item, _ = storekit.Decide(run, f, item)
			rules.foreseeQueued(ref, f)
			s.plansErasure = s.plansErasure || item.Status == retention.Due
			if item.Status == retention.Due && u.found() {
				s.noteDue(ref.place)
			}
			return out.Add(item)
		})
		if err == nil && s.job.Orphans == nil && s.freesBytes(ctx) {
			s.reportFreed(run)
		}
		if waiting.Items > 0 {
			storekit.Notef(run, retention.Info, "in_grace", waiting, "%s will wait in the deletion queue until the grace is over", countedFiles(waiting))
		}
		return err
	})
}

func rowsOf(items ...retention.Item) (ids []int64) {
	for _, item := range items {
		for text := range strings.SplitSeq(strings.Trim(string(item.Data), "[]"), ",") {
			if id, err := strconv.ParseInt(text, 10, 64); err == nil { // an item with no rows is not in the queue, and so is left alone
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func addRow(item *retention.Item, id int64) {
	item.Data = json.RawMessage("[" + sqldb.IDList(append(rowsOf(*item), id)) + "]")
}

func (s fileStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.storage.files().Look(ctx, batch)
}

func (s fileStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.remember(ctx, run); err != nil {
		return retention.Applier{}, err
	}
	inv, err := s.takeInventory(ctx, run.Now)
	if err != nil {
		return retention.Applier{}, err
	}
	inv.applying = true
	rules, err := inv.readFileRules(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	return retention.Applier{
		Check: rules.checkQueued,
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			if err := rules.recordDeletes(ctx, batch); err != nil {
				return batch, err
			}
			return batch, inv.deleteQueued(ctx, batch)
		},
	}, s.unqueueShared(ctx, run, inv)
}

func (r *fileRules) checkQueued(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if err := errors.Join(r.verify(ctx, r.run.Now), r.update(ctx)); err != nil {
		return batch, err
	}
	if len(r.files) > longBatchSize {
		if err := r.catalog.MapQueue(ctx); err != nil {
			return batch, err
		}
	}
	references := make([]reference, 0, len(batch.Items))
	indexOf := make(map[retention.ID]int, len(batch.Items))
	var underMinimum []blob.Place
	err := r.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachQueuedOf(ctx, rowsOf(batch.Items...), func(q catalog.Queued) error {
			ref := r.queuedReference(q)
			r.note(ref)
			indexOf[retention.ID(ref.place.String())] = len(references)
			references = append(references, ref)
			if ref.unreachable == nil && len(r.minimumsOn(ref)) > 0 {
				underMinimum = append(underMinimum, ref.place)
			}
			return nil
		})
	})
	// A file's own time can show that a minimum does not cover it after all.
	found, statErr := r.storage.Stat(ctx, underMinimum)
	for place, file := range found {
		r.queuedFiles[sweep.DigestOf(place)] = storedFile{file.Size, sweep.Written(file)}
	}
	items := batch.Items[:0]
	for _, item := range batch.Items {
		i, still := indexOf[item.ID]
		if !still {
			continue
		}
		ref := references[i]
		if r.isPastGrace(r.run, r.files[ref.digest].queuedAt()) {
			item.Time = ref.queued // the plan could only guess it for a file that was yet to be queued
			item, _ = storekit.Decide(r.run, r.queued(ref), item)
			items = append(items, item)
		}
	}
	return r.marked(ctx, batch.With(items)), errors.Join(err, statErr)
}

// unqueueShared takes files that are still in use out of the queue, where DuckDB's own cleanup would delete them.
// Each is queued again when its last user expires.
func (s fileStage) unqueueShared(ctx context.Context, run retention.Run, inv *inventory) error {
	if inv.verified || !inv.anyIs(usage.isShared) { // once verified, the inventory is too old to say that a file is still in use
		return nil
	}
	var shared []int64
	err := s.catalog.Write(ctx, func(tx catalog.Tx) error {
		shared = nil
		err := tx.EachQueued(ctx, func(q catalog.Queued) error {
			u := inv.files[inv.queuedReference(q).digest]
			if u.needed() && u.queued() >= q.Since.UnixMicro() {
				shared = append(shared, q.FileID)
			}
			return nil
		})
		return errors.Join(err, tx.Unqueue(ctx, shared))
	})
	if err == nil {
		run.Infof("shared_file", "took %s out of the deletion queue, since the lake still uses them", storekit.Counted(len(shared), "file"))
	}
	return err
}

// deleteQueued takes a file out of the queue only once it is known to be gone, so that a failure leaks nothing.
func (inv *inventory) deleteQueued(ctx context.Context, batch retention.Batch) error {
	files := inv.storage.files()
	places := files.Places(batch)
	deleteErr := inv.deleteFiles(ctx, places)
	// A local delete that succeeds is proof enough. A bucket's server can say so and keep the file.
	if deleteErr != nil || slices.ContainsFunc(places, func(place blob.Place) bool { return !place.IsLocal() }) {
		left, err := files.Look(ctx, batch)
		if err != nil {
			return errors.Join(deleteErr, err)
		}
		batch = batch.Without(left)
	}
	return errors.Join(deleteErr, inv.catalog.Write(ctx, func(tx catalog.Tx) error {
		return errors.Join(tx.Unqueue(ctx, rowsOf(batch.Items...)), inv.noteErasure(ctx, tx))
	}))
}

// deleteFiles deletes, and then looks for the one race that DuckLake gives no lock for:
// a writer who commits one of these files between our check and the delete.
func (inv *inventory) deleteFiles(ctx context.Context, places []blob.Place) error {
	return errors.Join(inv.storage.Delete(ctx, places), inv.checkUnused(ctx, places))
}

// checkUnused follows a delete.
func (inv *inventory) checkUnused(ctx context.Context, places []blob.Place) error {
	if err := inv.noteAdded(ctx); err != nil {
		return err
	}
	for _, place := range places {
		if inv.files[sweep.DigestOf(place)].needed() {
			return fmt.Errorf("a writer added %s to the lake while it was being deleted; restore the file, or remove it from its table", place)
		}
	}
	return nil
}
