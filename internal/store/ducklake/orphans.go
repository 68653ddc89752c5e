package ducklake

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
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

// judge returns no item for a file that is young, or named after all.
func (s orphanStage) judge(run retention.Run, c *census, holds fileHolds, object blob.Object) (retention.Item, bool) {
	place := s.storage.root.At(object.Key)
	item := retention.Item{
		ID: retention.ID(place.String()), Time: object.Modified, Bytes: &object.Size,
		// To the second, which is all that S3 tells of a single object.
		Version: fmt.Sprint(object.Modified.Unix(), "-", object.Size),
	}
	if _, named := c.files[digestOf(place)]; named || !mayBeOrphan(object) || !s.job.Orphans.passed(object.Modified, run.Now) {
		return item, false
	}
	if object.Modified.Unix() <= 0 {
		return item.Block("storage gives no time for the file"), true
	}
	return s.job.underMinAge(run, holds.apply(item, place), "a writer puts its files down before it commits, and until then they look like orphans"), true
}

func (s orphanStage) Scan(ctx context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return s.scan(StageOrphans, batchSize, func(out *retention.Batcher) error {
		c, err := s.takeCensus(ctx, run.Now)
		if err != nil {
			return err
		}
		if err := c.verify(ctx, run.Now); err != nil {
			return err
		}
		s.storage.warnIfVersioned(ctx, run)
		out.Batch.Covered = c.listed
		folders, err := s.surveyFolders(ctx, c)
		holds := s.fileHolds(run.Holds, c.tables)
		for i := 0; err == nil && i < len(c.strays); i++ {
			if item, selected := s.judge(run, c, holds, c.strays[i]); selected {
				err = out.Add(folders.apply(item, c.strays[i].Key))
			}
		}
		return err
	})
}

func (s orphanStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.storage.stillThere(ctx, batch)
}

func (s orphanStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	var c *census
	var folders *folders
	return applier{
		check: func(ctx context.Context, batch retention.Batch) (_ retention.Batch, err error) {
			if folders == nil {
				if c, err = s.takeCensus(ctx, run.Now); err != nil {
					return batch, err
				}
				c.applying = true
				if err := c.verify(ctx, run.Now); err != nil {
					return batch, err
				}
				if folders, err = s.surveyFolders(ctx, c); err != nil {
					return batch, err
				}
			}
			found, err := s.storage.stat(ctx, placesOf(batch))
			if err = errors.Join(err, c.refresh(ctx, run.Now)); err != nil {
				return batch, err
			}
			var items []retention.Item
			holds := s.fileHolds(run.Holds, c.tables)
			for _, planned := range batch.Items {
				object := found[placeOf(planned)]
				if item, selected := s.judge(run, c, holds, object); selected && item.Version == planned.Version && item.ID == planned.ID {
					items = append(items, folders.apply(item, object.Key))
				}
			}
			return batch.With(items), nil
		},
		act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			return batch, c.deleteFiles(ctx, batch)
		},
	}, nil
}
