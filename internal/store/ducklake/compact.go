package ducklake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Compaction is the work that writes Parquet, which is handed to DuckDB. It runs in the order of these fields:
// a flush writes deleted rows out too, and a merge leaves alone files that have deletes.
type Compaction struct {
	Flush   bool
	Rewrite *Rewrite
	Merge   *Merge
	// Schema and Table narrow it.
	Schema, Table string
	// OnResult, if set, sees what DuckDB reports.
	OnResult func(Compacted)
}

// Rewrite copies files without their deleted rows.
type Rewrite struct {
	// Threshold is the share of deleted rows from which a file is rewritten. Left out, the lake's option decides.
	Threshold *float64
}

// Merge joins small files. A zero field is left to DuckDB.
type Merge struct{ MaxCompactedFiles, MinFileSize, MaxFileSize int64 }

// Compacted is a row of DuckDB's answer.
type Compacted struct {
	Schema         string `json:"schema_name"`
	Table          string `json:"table_name"`
	FilesProcessed *int64 `json:"files_processed,omitempty"`
	FilesCreated   *int64 `json:"files_created,omitempty"`
	RowsFlushed    *int64 `json:"rows_flushed,omitempty"`
}

// defaultTargetFileSize is DuckLake's.
const defaultTargetFileSize = 512 << 20

func (c Compaction) erases() bool {
	return c.Flush && c.Rewrite != nil && c.Rewrite.Threshold != nil && *c.Rewrite.Threshold == 0
}

func (c Compaction) String() string {
	var steps []string
	if c.Flush {
		steps = append(steps, "flush inlined rows")
	}
	if c.Rewrite != nil {
		steps = append(steps, "rewrite files without their deleted rows")
	}
	if c.Merge != nil {
		steps = append(steps, "merge small files")
	}
	return "have DuckDB " + strings.Join(steps, ", then ") + "; the old files go after their snapshots and the grace"
}

// compactStage takes one table at a time, so that a held table can be left out.
type compactStage struct{ *Lake }

// tableWork is an item's Data: enough to tell later, under any policy, whether the work was done.
type tableWork struct {
	Table    int64           `json:"table"`
	Names    Compacted       `json:"names"`
	Snapshot int64           `json:"snapshot"`
	Erase    bool            `json:"erase,omitempty"`
	Before   catalog.Backlog `json:"before"`
}

// TableOf names the table of an item of the compact stage.
func TableOf(item retention.Item) Compacted { return workOf(item).Names }

func workOf(item retention.Item) (work tableWork) {
	_ = json.Unmarshal(item.Data, &work) // any other item has no table
	return work
}

func (s compactStage) Info() retention.StageInfo {
	return s.info(StageCompact, retention.Rewrite, func() string { return s.job.Compact.String() })
}

// decide returns an item for each chosen table that has work, and the number of chosen tables.
func (s compactStage) decide(ctx context.Context, run retention.Run, chosen func(catalog.Table) bool) (items []retention.Item, covered int64, err error) {
	job := s.job.Compact
	err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
		all, err := tx.Tables(ctx)
		if err != nil {
			return err
		}
		newest, err := tx.Newest(ctx)
		var snapshots []catalog.Snapshot
		if err == nil && run.Holds.Len() > 0 {
			snapshots, err = tx.Snapshots(ctx)
		}
		held := resolveHolds(run.Holds, all).onTables(all, snapshots)
		for _, table := range all.Live() {
			if err != nil || !chosen(table) {
				continue
			}
			covered++
			work := tableWork{Table: table.ID, Names: Compacted{Schema: table.Schema, Table: table.Name}, Snapshot: newest, Erase: job.erases()}
			work.Before, err = tx.Backlog(ctx, table.ID, newest, s.mergeBelow(table))
			if job.hasWork(work.Before) {
				items = append(items, s.item(table, work, held[table.ID]))
			}
		}
		return err
	})
	return items, covered, err
}

func (c Compaction) hasWork(b catalog.Backlog) bool {
	if b.Mergeable > 0 || c.Rewrite != nil && b.DeleteFiles+b.InlinedDeletes > 0 {
		return true
	}
	// Erasing alone is no reason to flush rows that nobody deleted.
	return c.erases() && b.Deleted() || c.Flush && !c.erases() && b.InlinedRows+b.InlinedDeletes > 0
}

func (s compactStage) mergeBelow(table catalog.Table) int64 {
	if s.job.Compact.Merge == nil {
		return 0
	}
	option, _ := s.options.For("target_file_size", table)
	target, _ := strconv.ParseInt(option, 10, 64) // DuckDB has the last word on what it merges
	return cmp.Or(s.job.Compact.Merge.MaxFileSize, target, defaultTargetFileSize)
}

func (s compactStage) item(table catalog.Table, work tableWork, hold string) retention.Item {
	item := retention.Item{ID: retention.ID(tablePrefix + table.FullName()), Bytes: new(int64(0)), Data: storekit.Encode(work)}
	switch {
	case hold != "":
		return item.Hold(hold)
	case !s.autoCompacts(table):
		return item.Block("the lake's auto_compact option is off for the table")
	case !duckDBReaches(table):
		return item.Block("DuckDB would take the address of the table's folder for a local path")
	}
	return item
}

func (l *Lake) autoCompacts(table catalog.Table) bool {
	value, set := l.options.For("auto_compact", table)
	return !set || value == "true"
}

func (s compactStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageCompact, 1, emit, func(out *storekit.Batcher) error {
		chosen, err := s.chooseTables(ctx, s.job.Compact.Schema, s.job.Compact.Table)
		if err != nil {
			return err
		}
		items, covered, err := s.decide(ctx, run, chosen)
		out.Batch.Covered = covered
		var missing error
		if len(items) > 0 {
			_, missing = FindDuckDB(ctx, s.config.DuckDB)
		}
		if missing != nil {
			run.Warnf("no_duckdb", "compaction is left undone: %v", missing)
		}
		for i := 0; err == nil && i < len(items); i++ {
			if missing != nil && items[i].Status == retention.Due {
				items[i] = items[i].Block("needs the duckdb program with the DuckLake extension")
			}
			err = out.Add(items[i])
		}
		return err
	})
}

// Look counts a table as done when its files have changed and, for an erasure, none of the deleted rows is left in it.
func (s compactStage) Look(ctx context.Context, batch retention.Batch) (left retention.Batch, err error) {
	var work tableWork
	if err := json.Unmarshal(batch.Items[0].Data, &work); err != nil {
		return batch, err
	}
	err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
		now, err := tx.Backlog(ctx, work.Table, work.Snapshot, 0)
		work.Before.Mergeable = 0 // it was not counted again
		if now == work.Before || work.Erase && now.Deleted() {
			left = batch
		}
		return err
	})
	return left, err
}

func (s compactStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	var table catalog.Table
	var work tableWork
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			if err := json.Unmarshal(batch.Items[0].Data, &work); err != nil {
				return batch, err
			}
			items, _, err := s.decide(ctx, run, func(t catalog.Table) bool {
				planned := t.ID == work.Table && retention.ID(tablePrefix+t.FullName()) == batch.Items[0].ID
				if planned {
					table = t
				}
				return planned
			})
			return batch.With(items), err
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			worked, err := s.delegate(ctx, run, table)
			switch {
			case errors.Is(err, catalog.ErrTouched):
				run.Warnf("table_busy", "table %s is left for the next run, since writers changed it during each of %d tries", table.FullName(), compactionTries)
				return batch.With(nil), nil
			case err != nil:
				return batch, fmt.Errorf("table %s: %w", table.FullName(), err)
			case !worked && (!work.Erase || !work.Before.Deleted()):
				return batch.With(nil), nil // DuckDB found nothing worth doing
			}
			return batch, nil
		},
	}, s.remember(ctx, run)
}
