package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

const (
	stageFolders  = "folders"
	lineFolders   = StageFiles + "." + stageFolders
	foldersAtOnce = 4
)

// folderStage removes the partition folders that have no file left, since their names are values, as in customer=alice.
// An item is the topmost such folder, with the empty ones in it.
type folderStage struct{ *Lake }

// emptiedByPlan is the Data of a folder that the same plan takes the last file from.
var emptiedByPlan = json.RawMessage(`{"emptied":true}`)

func isPartition(name string) bool { return strings.Contains(name, "=") }

// noteDue counts a file that the plan deletes against its folder.
func (l *Lake) noteDue(place blob.Place) {
	folder, _ := path.Split(place.Key)
	if !place.IsLocal() || !isPartition(path.Base(folder)) {
		return
	}
	if l.dueIn == nil {
		l.dueIn = map[string]int{}
	}
	l.dueIn[folder]++
}

// Info has no rule for a bucket, whose folders are only the starts of its files' names.
func (s folderStage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: stageFolders, Names: func(_ retention.Batch, item retention.Item) retention.Names {
		return retention.Named(string(item.ID), item.Time)
	}}
	if !s.job.Direct && s.job.Cleanup != nil && s.storage.root.IsLocal() {
		info.Rules = []retention.Rule{{Name: lineFolders, Action: retention.Delete, Harmless: true, Summary: "remove empty partition folders, whose names are values"}}
	}
	return info
}

// emptyPartitions takes the files in due to be gone.
func (l *Lake) emptyPartitions(ctx context.Context, run retention.Run, due map[string]int) (empty []blob.Tree, err error) {
	if !l.storage.root.IsLocal() {
		return nil, nil
	}
	tables, err := l.tableFolders(ctx, run)
	if err != nil {
		return nil, err
	}
	search := blob.EmptySearch{Enters: isPartition, Leaving: due}
	for tree, err := range overlap.Map(ctx, foldersAtOnce, overlap.Values(slices.Sorted(maps.Keys(tables))), search.In) {
		if err != nil {
			return nil, err
		}
		// A folder that is no known table's can be other data, unless it has nothing at all.
		if tables[tree.Folder] || tree.IsEmpty {
			empty = append(empty, tree.EmptyParts...)
		}
	}
	holdsTable := func(tree blob.Tree) bool { return tables[tree.Folder] }
	return slices.DeleteFunc(empty, holdsTable), nil
}

// tableFolders has the local folders that are a table's, and with false those beside them, which a forgotten table can have left.
func (l *Lake) tableFolders(ctx context.Context, run retention.Run) (map[string]bool, error) {
	schemas, schemasErr := catalog.Get(ctx, l.catalog, catalog.Tx.Schemas)
	tables, tablesErr := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	dropped, err := storekit.LoadJSON[droppedTable](ctx, run.Memos, droppedPrefix)
	if err := errors.Join(schemasErr, tablesErr, err); err != nil {
		return nil, err
	}
	locate := func(dir catalog.Path) (folder string, isOurs bool) {
		place, err := l.storage.locate(dir)
		isInside := dir.Relative && !strings.Contains(dir.Text, "../") || l.storage.root.Contains(place) || sweep.InAny(l.owned, place)
		return place.AsFolder().Key, err == nil && place.IsLocal() && isInside
	}
	folders := map[string]bool{}
	for _, schema := range schemas {
		folder, isOurs := locate(schema.Dir)
		if !isOurs || schema.Dir.Text == "" {
			continue
		}
		entries, err := os.ReadDir(folder)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range storekit.Filter(entries, fs.DirEntry.IsDir) {
			folders[folder+entry.Name()+"/"] = false
		}
	}
	for _, table := range (remembered{dropped: dropped}).withForgotten(tables) {
		folder, isOurs := locate(table.Dir)
		if isOurs {
			folders[folder] = true
		}
	}
	return folders, nil
}

// emptyFolder has no times, since nothing says when the last row with its value was deleted.
func (l *Lake) emptyFolder(run retention.Run, tree blob.Tree, emptiedByUs bool) retention.Finding {
	f := retention.Finding{
		Names: retention.Named(tree.Folder, tree.Changed), Rules: l.job.rulesOnData(),
		Standing: retention.Unreferenced, Part: true, Details: []string{"it is an empty partition folder, whose name is a value"},
	}
	// A writer makes a folder, and only then puts its file there.
	if !emptiedByUs && l.job.isUnderMinAge(run, tree.Changed) {
		until := retention.Latest(l.job.MinAge.After(tree.Changed), run.Now.Add(time.Nanosecond))
		f.Keepers = []retention.Keeper{retention.Doubt(l.job.minAgeReason()).Till(until)}
	}
	return f
}

func (s folderStage) item(run retention.Run, tree blob.Tree, emptiedByUs bool) retention.Item {
	item := retention.Item{ID: retention.ID(tree.Folder), Time: tree.Changed, Bytes: new(int64(0))}
	if emptiedByUs {
		item.Data = emptiedByPlan
	}
	item, _ = storekit.Decide(run, s.emptyFolder(run, tree, emptiedByUs), item)
	return item
}

func (s folderStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(lineFolders, batchSize, emit, func(out *storekit.Batcher) error {
		empty, err := s.emptyPartitions(ctx, run, s.dueIn)
		for i := 0; err == nil && i < len(empty); i++ {
			out.Batch.Covered++
			err = out.Add(s.item(run, empty[i], empty[i].Leaving > 0))
		}
		return err
	})
}

func (s folderStage) Look(_ context.Context, batch retention.Batch) (left retention.Batch, failed error) {
	left = batch.Keep(func(item retention.Item) bool {
		_, err := os.Lstat(string(item.ID))
		if errors.Is(err, fs.ErrNotExist) {
			return false
		}
		failed = errors.Join(failed, err)
		return true
	})
	return left, failed
}

func (s folderStage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			var items []retention.Item
			for _, planned := range batch.Items {
				tree, err := blob.EmptySearch{Enters: isPartition}.In(ctx, string(planned.ID))
				if err != nil {
					return batch, err
				}
				if tree.IsEmpty {
					items = append(items, s.item(run, tree, planned.Data != nil))
				}
			}
			return batch.With(items), nil
		},
		// A folder in which a writer has put a file meanwhile stays, and is no failure.
		Act: func(_ context.Context, batch retention.Batch) (tried retention.Batch, failed error) {
			tried = batch.Keep(func(item retention.Item) bool {
				isInUse, err := blob.RemoveEmpty(string(item.ID))
				failed = errors.Join(failed, err)
				return !isInUse
			})
			return tried, failed
		},
	}, nil
}
