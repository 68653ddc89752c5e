package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// fileStage deletes the files in the deletion queue once their grace is over.
// An item's ID is the file's address, and its Data lists the ids of its rows in the queue.
type fileStage struct{ *Lake }

func (s fileStage) Info() retention.StageInfo {
	return s.info(StageFiles, retention.Delete, func() string {
		if !s.job.Cleanup.isSet() {
			return "delete nothing, since older_than is left out and the lake's delete_older_than is empty"
		}
		return "delete the entries of the deletion queue " + s.job.Cleanup.String()
	})
}

// graceOver takes a grace of zero as no wait at all, so that one run can expire and delete.
func (s fileStage) graceOver(run retention.Run, u usage) bool {
	grace := s.job.Cleanup
	return grace.Age != nil && grace.Age.IsZero() || grace.passed(time.UnixMicro(u.queued()), run.Now)
}

// judge decides on a queued file whose grace is over.
func (s fileStage) judge(c *census, holds fileHolds, item retention.Item, m mention) retention.Item {
	switch {
	case m.unreachable != nil:
		return item.Block(m.unreachable.Error())
	case c.files[digestOf(m.place)].needed():
		return item.Block("another table or snapshot still uses the file")
	case strings.HasSuffix(m.place.Key, "/") || m.place.Key == s.config.Catalog.File,
		m.outside && !slices.Contains([]string{".parquet", ".puffin"}, strings.ToLower(path.Ext(m.place.Key))):
		return item.Block("not a Parquet file")
	case m.outside && !inAny(s.owned, m.place):
		return item.Block("outside the data path, so it may be someone else's; if its folder is the lake's, name that in owned_paths or --owned-path")
	}
	return holds.apply(c.others.spareQueued(item, m.place), m.place)
}

func (s fileStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scan(StageFiles, batchSize, func(out *storekit.Batcher) error {
		c, err := s.takeCensus(ctx, run.Now)
		if err == nil {
			err = c.verify(ctx, run.Now)
		}
		if err != nil {
			return err
		}
		if c.anyIs(func(u usage) bool { return u.queued() != 0 && s.graceOver(run, u) }) {
			if err := c.readOthers(ctx, run); err != nil {
				return err
			}
		}
		guard, err := c.guardQueue(ctx, run)
		if err != nil {
			return err
		}
		emit := out.Emit
		out.Emit = func(batch retention.Batch) error {
			batch, err := guard.apply(ctx, batch)
			if err != nil {
				return err
			}
			return emit(batch)
		}
		s.storage.warnIfVersioned(ctx, run)
		out.Batch.Covered = int64(len(c.files))
		holds := s.fileHolds(run.Holds, c.tables)
		var waiting retention.Tally
		err = c.eachMention(ctx, nil, run.Now, func(_ catalog.FileKind, m mention) error {
			if m.queued.IsZero() {
				return nil
			}
			u, named := c.files[digestOf(m.place)]
			item := retention.Item{ID: retention.ID(m.place.String()), Time: m.queued, Bytes: new(c.sizeOf(m))}
			if !named || !s.graceOver(run, u) {
				waiting.Count(item)
				return nil
			}
			if twice := out.Find(item.ID); twice != nil {
				addRow(twice, m.id)
				return nil
			}
			addRow(&item, m.id)
			return out.Add(s.judge(c, holds, item, m))
		})
		if waiting.Items > 0 {
			data, _ := json.Marshal(waiting)
			run.Note(retention.Note{Level: retention.Info, Topic: "in_grace", Data: data, Text: fmt.Sprintf(
				"%d more files (%s) are or will be in the deletion queue, and go when their grace is over", waiting.Items, humanize.IBytes(uint64(waiting.Bytes)))})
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
	if seen := s.lastLook; seen != nil && batch.SameItems(seen.batch) {
		s.lastLook = nil
		return seen.left, nil
	}
	return s.storage.stillThere(ctx, batch)
}

// look is what Act saw after its delete. Look takes it once, since on a bucket each file costs a request.
type look struct{ batch, left retention.Batch }

func (s fileStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.remember(ctx, run); err != nil {
		return retention.Applier{}, err
	}
	c, err := s.takeCensus(ctx, run.Now)
	if err != nil {
		return retention.Applier{}, err
	}
	c.applying = true
	guard, err := c.guardQueue(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			batch, err := s.check(ctx, run, c, batch)
			if err != nil {
				return batch, err
			}
			return guard.apply(ctx, batch)
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			deleteErr := c.deleteFiles(ctx, batch)
			// A row goes only once its file is seen to be gone, so that a failure leaks nothing.
			s.lastLook = nil
			left, err := s.storage.stillThere(ctx, batch)
			if err == nil {
				s.lastLook = &look{batch, left}
				err = s.catalog.Write(ctx, func(tx catalog.Tx) error { return tx.Unqueue(ctx, rowsOf(batch.Without(left).Items...)) })
			}
			return batch, errors.Join(deleteErr, err)
		},
	}, s.unqueueShared(ctx, run, c)
}

func (s fileStage) check(ctx context.Context, run retention.Run, c *census, batch retention.Batch) (retention.Batch, error) {
	if err := errors.Join(c.verify(ctx, run.Now), c.readOthers(ctx, run), c.refresh(ctx, run.Now)); err != nil {
		return batch, err
	}
	if len(c.files) > 2*batchSize {
		if err := s.catalog.MapQueue(ctx); err != nil {
			return batch, err
		}
	}
	queued := make(map[retention.ID]mention, len(batch.Items))
	err := s.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachQueuedOf(ctx, rowsOf(batch.Items...), func(q catalog.Queued) error {
			m := c.mention(q.FileID, q.Path)
			m.queued = q.Since
			c.note(m)
			queued[retention.ID(m.place.String())] = m
			return nil
		})
	})
	items := make([]retention.Item, 0, len(batch.Items))
	holds := s.fileHolds(run.Holds, c.tables)
	for _, item := range batch.Items {
		if m, still := queued[item.ID]; still && s.graceOver(run, c.files[digestOf(m.place)]) {
			item.Time = m.queued // the plan could only guess it for a file that was yet to be queued
			items = append(items, s.judge(c, holds, item, m))
		}
	}
	return batch.With(items), err
}

// unqueueShared takes files that are still in use out of the queue, where DuckDB's own cleanup would delete them.
// Each is queued again when its last user expires.
func (s fileStage) unqueueShared(ctx context.Context, run retention.Run, c *census) error {
	isShared := func(u usage) bool { return u.needed() && u.queued() != 0 }
	if c.verified || !c.anyIs(isShared) { // once verified, the census is too old to say that a file is still in use
		return nil
	}
	var shared []int64
	err := s.catalog.Write(ctx, func(tx catalog.Tx) error {
		shared = nil
		err := tx.EachQueued(ctx, -1, func(q catalog.Queued) error {
			if u := c.files[digestOf(c.mention(q.FileID, q.Path).place)]; u.needed() && u.queued() >= q.Since.UnixMicro() {
				shared = append(shared, q.FileID)
			}
			return nil
		})
		return errors.Join(err, tx.Unqueue(ctx, shared))
	})
	if err == nil {
		run.Infof("shared_file", "took %d files that are still in use out of the deletion queue", len(shared))
	}
	return err
}

// deleteFiles deletes, and then looks for the one race that DuckLake gives no lock for:
// a writer who commits one of these files between our check and the delete.
func (c *census) deleteFiles(ctx context.Context, batch retention.Batch) error {
	if err := errors.Join(c.storage.delete(ctx, placesOf(batch)), c.noteAdded(ctx)); err != nil {
		return err
	}
	for _, place := range placesOf(batch) {
		if c.files[digestOf(place)].needed() {
			return fmt.Errorf("a writer added %s to the lake while it was being deleted; restore the file, or remove it from its table", place)
		}
	}
	return nil
}
