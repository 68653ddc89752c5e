package ducklake

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
)

// orphanStage deletes the files under the data path that the catalog does not name.
type orphanStage struct{ *Lake }

func (s orphanStage) Info() retention.StageInfo {
	return s.info(StageOrphans, retention.Delete, func() string {
		if !s.job.Orphans.isSet() {
			return "delete nothing, since older_than is left out and the lake's delete_older_than is empty"
		}
		return "delete Parquet files " + s.job.Orphans.String() + " that the catalog does not name"
	})
}

// byDuckLake reports whether a file is named as DuckLake names its own.
func byDuckLake(key string) bool { return strings.HasPrefix(path.Base(key), "ducklake-") }

// mayBeOrphan leaves alone all that a DuckLake writer cannot have left behind, such as the catalog itself.
func mayBeOrphan(object blob.Object) bool {
	return path.Ext(object.Key) == ".parquet" || path.Ext(object.Key) == ".puffin" && byDuckLake(object.Key)
}

// isOrphan reports whether a file is of a sort that the lake's writers leave where it lies, and no known lake names it.
func (c *census) isOrphan(folders *folders, object blob.Object) bool {
	place := c.storage.root.At(object.Key)
	_, named := c.files[digestOf(place)]
	return !named && mayBeOrphan(object) && (byDuckLake(object.Key) || folders.inSchema(object.Key)) && !c.others.name(place)
}

// surveyStrays reads what tells an orphan from the other files that the catalog does not name.
// It comes after the listing, so that the other lakes are seen to name all that they had committed by then.
func (c *census) surveyStrays(ctx context.Context, run retention.Run) (*folders, error) {
	if slices.ContainsFunc(c.strays, mayBeOrphan) {
		if err := c.readOthers(ctx, run); err != nil {
			return nil, err
		}
	}
	return c.surveyFolders(ctx)
}

// spareOrphan marks an orphan that may be another's, or is held.
func (c *census) spareOrphan(folders *folders, holds fileHolds, item retention.Item) retention.Item {
	place := placeOf(item)
	return holds.apply(c.others.spareOrphan(folders.apply(item, place.Key), place), place)
}

// judge returns no item for a file that is young, or no orphan.
func (s orphanStage) judge(run retention.Run, c *census, folders *folders, holds fileHolds, object blob.Object) (retention.Item, bool) {
	place := s.storage.root.At(object.Key)
	item := retention.Item{
		ID: retention.ID(place.String()), Time: object.Modified, Bytes: &object.Size,
		// To the second, which is all that S3 tells of a single object.
		Version: fmt.Sprint(object.Modified.Unix(), "-", object.Size),
	}
	if !c.isOrphan(folders, object) || !s.job.Orphans.passed(object.Modified, run.Now) {
		return item, false
	}
	if object.Modified.Unix() <= 0 {
		return item.Block("storage gives no time for the file"), true
	}
	item = c.spareOrphan(folders, holds, item)
	// A writer puts its files down before it commits, and until then they look like orphans. Only a DuckDB file's lock shows that there is no writer.
	if s.job.Direct && s.catalog.Address.Dialect == sqldb.DuckDB && !c.others.share(place) {
		return item, true
	}
	return s.job.underMinAge(run, item), true
}

func (s orphanStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scan(StageOrphans, batchSize, func(out *storekit.Batcher) error {
		c, err := s.takeCensus(ctx, run.Now)
		if err != nil {
			return err
		}
		if err := c.verify(ctx, run.Now); err != nil {
			return err
		}
		s.storage.warnIfVersioned(ctx, run)
		out.Batch.Covered = c.listed
		folders, err := c.surveyStrays(ctx, run)
		holds := s.fileHolds(run.Holds, c.tables)
		for i := 0; err == nil && i < len(c.strays); i++ {
			if item, selected := s.judge(run, c, folders, holds, c.strays[i]); selected {
				err = out.Add(item)
			}
		}
		return err
	})
}

func (s orphanStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.storage.stillThere(ctx, batch)
}

func (s orphanStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.remember(ctx, run); err != nil {
		return retention.Applier{}, err
	}
	var c *census
	var folders *folders
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (_ retention.Batch, err error) {
			if folders == nil {
				if c, err = s.takeCensus(ctx, run.Now); err != nil {
					return batch, err
				}
				c.applying = true
				if err := c.verify(ctx, run.Now); err != nil {
					return batch, err
				}
				if folders, err = c.surveyFolders(ctx); err != nil {
					return batch, err
				}
			}
			found, err := s.storage.stat(ctx, placesOf(batch))
			if err = errors.Join(err, c.readOthers(ctx, run), c.refresh(ctx, run.Now)); err != nil {
				return batch, err
			}
			var items []retention.Item
			holds := s.fileHolds(run.Holds, c.tables)
			for _, planned := range batch.Items {
				object := found[placeOf(planned)]
				if item, selected := s.judge(run, c, folders, holds, object); selected && item.Version == planned.Version && item.ID == planned.ID {
					items = append(items, item)
				}
			}
			return batch.With(items), nil
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return batch, c.deleteFiles(ctx, batch)
		},
	}, nil
}
