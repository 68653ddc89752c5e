package ducklake

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// orphanStage deletes the files under the data path that the catalog does not name.
type orphanStage struct{ *Lake }

func (s orphanStage) Info() retention.StageInfo {
	return s.info(StageOrphans, retention.Delete, func() string {
		if !s.job.Orphans.IsSet() {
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
func (inv *inventory) isOrphan(folders *folders, object blob.Object) bool {
	place := inv.storage.root.At(object.Key)
	_, named := inv.files[sweep.DigestOf(place)]
	return !named && mayBeOrphan(object) && (byDuckLake(object.Key) || folders.inSchema(object.Key)) && !inv.others.name(place)
}

// decide selects no file that is young, or no orphan.
func (s orphanStage) decide(rules *fileRules, folders *folders, file blob.Object) (_ retention.Item, selected bool) {
	if !s.job.Orphans.Passed(file.Modified, rules.run.Now) || !rules.isOrphan(folders, file) {
		return retention.Item{}, false
	}
	item := sweep.Item(retention.ID(s.storage.root.At(file.Key).String()), file)
	return storekit.Decide(rules.run, rules.orphan(folders, file), item)
}

// prepare verifies the data path, and reads what tells an orphan from the other files that the catalog does not name.
func (s orphanStage) prepare(ctx context.Context, run retention.Run, applying bool) (*fileRules, *folders, error) {
	inv, err := s.verifiedInventory(ctx, run.Now, applying)
	if err != nil {
		return nil, nil, err
	}
	rules, err := inv.readFileRules(ctx, run)
	if err != nil {
		return nil, nil, err
	}
	folders, err := inv.readFolders(ctx)
	return rules, folders, err
}

func (s orphanStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageOrphans, batchSize, emit, func(out *storekit.Batcher) error {
		rules, folders, err := s.prepare(ctx, run, false)
		if err != nil {
			return err
		}
		// The other lakes are read after the listing, so that they are seen to name all that they had committed by then.
		if slices.ContainsFunc(rules.strays, mayBeOrphan) {
			if err := rules.readOthers(ctx, run); err != nil {
				return err
			}
		}
		s.storage.Versioning(ctx, s.storage.root).Warn(run)
		out.Batch = s.marked(ctx, out.Batch)
		out.Batch.Covered = rules.listed
		for _, file := range rules.strays {
			s.foresee(rules, folders, file)
			item, selected := s.decide(rules, folders, file)
			if !selected {
				continue
			}
			if item.Status == retention.Due {
				s.noteDue(s.storage.root.At(file.Key))
			}
			if err := out.Add(item); err != nil {
				return err
			}
		}
		if s.freesBytes(ctx) {
			s.reportFreed(run)
		}
		return nil
	})
}

func (s orphanStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.storage.files().Look(ctx, batch)
}

func (s orphanStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	var rules *fileRules
	var folders *folders
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (_ retention.Batch, err error) {
			if folders == nil {
				rules, folders, err = s.prepare(ctx, run, true)
				if err != nil {
					return batch, err
				}
			}
			unchanged, err := s.storage.files().Unchanged(ctx, batch)
			if err := errors.Join(err, rules.update(ctx)); err != nil {
				return batch, err
			}
			var items []retention.Item
			for _, planned := range batch.Items {
				item, selected := s.decide(rules, folders, unchanged[planned.ID])
				if selected && item.ID == planned.ID {
					items = append(items, item)
				}
			}
			return s.marked(ctx, batch.With(items)), nil
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			if err := rules.recordDeletes(ctx, batch); err != nil {
				return batch, err
			}
			return batch, rules.deleteFiles(ctx, s.storage.files().Places(batch))
		},
	}, s.remember(ctx, run)
}
