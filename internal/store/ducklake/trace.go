package ducklake

import (
	"context"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// trace finds a table's files in batches: by their ids while the catalog or the memos know them, and else by their folder.
func (l *Lake) trace(ctx context.Context, run retention.Run, name string, _ []retention.Record) (retention.Selector, error) {
	byName := retention.SelectByName(l.Stages(), name)
	fullName, isTable := strings.CutPrefix(name, tablePrefix)
	if !isTable {
		return func(stage string, batch retention.Batch) retention.Batch {
			if stage == sweep.StageVersions {
				return batch.Keep(func(item retention.Item) bool { return batch.Scope+string(item.ID) == name })
			}
			if stage == StageFiles {
				return batch.Keep(func(item retention.Item) bool { return string(item.ID) == name })
			}
			return byName(stage, batch)
		}, nil
	}
	memos, err := loadRemembered(ctx, run.Memos)
	if err != nil {
		return nil, err
	}
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return nil, err
	}
	tableOf := map[int64]int64{}
	for id, dates := range memos.files {
		tableOf[id] = dates.Table
	}
	err = l.catalog.EachStored(ctx, func(f catalog.Stored) error {
		tableOf[f.ID] = f.TableID
		return nil
	})
	if err != nil {
		return nil, err
	}
	owners := l.newOwners(retention.Holds{}, memos.withForgotten(tables), nil)
	asked := owners.named(name)
	// A table that nothing remembers is looked for where DuckLake puts one of its name.
	usualFolder, _ := l.storage.locate(catalog.Path{Text: strings.Replace(fullName, ".", "/", 1) + "/", Relative: true})

	isItsFile := func(item retention.Item) bool {
		for _, id := range rowsOf(item) {
			if tableOf[id] != 0 {
				return asked[tableOf[id]]
			}
		}
		place := placeOf(item.ID)
		around, isSure := owners.around(place)
		if len(asked) == 0 {
			return !isSure && usualFolder.Contains(place)
		}
		return slices.ContainsFunc(around, func(id int64) bool { return asked[id] })
	}
	return func(stage string, batch retention.Batch) retention.Batch {
		if stage == sweep.StageVersions {
			return batch.Keep(func(item retention.Item) bool {
				return isItsFile(retention.Item{ID: retention.ID(batch.Scope) + item.ID})
			})
		}
		if stage == StageFiles || stage == StageOrphans {
			return batch.Keep(isItsFile)
		}
		return byName(stage, batch)
	}, nil
}
