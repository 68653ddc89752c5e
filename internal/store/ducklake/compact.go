package ducklake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Compaction is the work that is handed to DuckDB. It runs in the order of these fields:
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
	return "have DuckDB " + strings.Join(steps, ", then ")
}

func (c Compaction) hasWork(b catalog.Backlog) bool {
	return b.Mergeable > 0 || c.Rewrite != nil && b.DeleteFiles+b.InlinedDeletes > 0 || c.Flush && b.InlinedRows+b.InlinedDeletes > 0
}

// compactStage erases, and then has DuckDB compact. It takes one table at a time, so that a held table can be left out.
type compactStage struct{ *Lake }

// tableWork is an item's Data: enough to tell later, under any policy, whether the work was done.
type tableWork struct {
	Table    int64       `json:"table"`
	Names    Compacted   `json:"names"`
	Snapshot int64       `json:"snapshot"`
	Erasure  erasureWork `json:"erasure,omitzero"`
	// Before is empty if DuckDB has nothing to do.
	Before catalog.Backlog `json:"before"`
}

// TableOf names the table of an item of the compact stage.
func TableOf(item retention.Item) Compacted { return workOf(item).Names }

func workOf(item retention.Item) (work tableWork) {
	_ = json.Unmarshal(item.Data, &work) // any other item has no table
	return work
}

func (s compactStage) Info() retention.StageInfo {
	return s.info(StageCompact, retention.Rewrite, func() string {
		var parts []string
		if s.job.Erase != nil {
			parts = append(parts, s.job.Erase.String()+"; the old files go after the grace")
		}
		if s.job.Compact != nil {
			parts = append(parts, s.job.Compact.String()+"; the old files go after their snapshots and the grace")
		}
		return strings.Join(parts, ". Then ")
	})
}

// compaction decides on one view of the catalog.
type compaction struct {
	compactStage
	tx     catalog.Tx
	run    retention.Run
	tables catalog.Tables
	newest int64
	// held names a hold for each table that DuckDB must leave alone.
	held    map[int64]string
	erasure erasureRules
	// later is only set for a scan.
	later erasureOutlook
	// planned, if set, bounds the work.
	planned *tableWork
}

func (s compactStage) read(ctx context.Context, tx catalog.Tx, run retention.Run) (c compaction, err error) {
	c = compaction{compactStage: s, tx: tx, run: run}
	c.tables, err = tx.Tables(ctx)
	if err != nil {
		return c, err
	}
	c.newest, err = tx.Newest(ctx)
	var snapshots []catalog.Snapshot
	if err == nil && run.Holds.Len() > 0 {
		snapshots, err = tx.Snapshots(ctx)
	}
	c.held = resolveHolds(run.Holds, c.tables).onTables(c.tables, snapshots)
	if err == nil && s.job.Erase != nil {
		c.erasure, err = s.readErasureRules(ctx, tx, run)
	}
	return c, err
}

// decide returns the table's item if it has work, and then those of the parts that are kept from an erasure.
func (c compaction) decide(ctx context.Context, table catalog.Table) (items []retention.Item, err error) {
	work := tableWork{Table: table.ID, Names: Compacted{Schema: table.Schema, Table: table.Name}, Snapshot: c.newest}
	item := retention.Item{ID: retention.ID(tablePrefix + table.FullName()), Bytes: new(int64(0))}
	var plan erasurePlan
	if c.job.Erase != nil {
		t, err := c.erasure.readTable(ctx, c.tx, table)
		if err != nil {
			return nil, fmt.Errorf("table %s: %w", table.FullName(), err)
		}
		plan = c.planErasure(ctx, t)
		c.foreseeErasure(t, plan)
		if c.planned != nil {
			plan.work = plan.work.within(c.planned.Erasure)
		}
		if !plan.work.isEmpty() {
			work.Erasure, item.Bytes = plan.work, new(t.bytesIn(plan.work))
		}
	}
	if c.job.Compact != nil && table.End == catalog.Current && (c.planned == nil || c.planned.Before != catalog.Backlog{}) {
		backlog, err := c.tx.Backlog(ctx, table.ID, c.newest, c.mergeBelow(table))
		if err != nil {
			return nil, err
		}
		if c.job.Compact.hasWork(backlog) {
			work.Before = backlog
		}
	}
	if work.Erasure.isEmpty() && work.Before == (catalog.Backlog{}) {
		return plan.kept, nil
	}
	return append([]retention.Item{c.status(ctx, table, item, work, plan.obstacle)}, plan.kept...), nil
}

// status lets an erasure go ahead even where DuckDB's part of the work cannot.
func (c compaction) status(ctx context.Context, table catalog.Table, item retention.Item, work tableWork, obstacle string) retention.Item {
	erases := !work.Erasure.isEmpty()
	if work.Before != (catalog.Backlog{}) {
		forDuckDB := c.statusForDuckDB(ctx, table, item)
		if forDuckDB.Status != retention.Due && erases {
			work.Before = catalog.Backlog{}
		} else {
			item = forDuckDB
		}
	}
	item.Data = storekit.Encode(work)
	switch {
	case erases && c.erasure.heldTables[table.ID] != "":
		return item.Hold(c.erasure.heldTables[table.ID])
	case item.Status == retention.Held:
	case !c.autoCompacts(table):
		return item.Block(fmt.Sprintf("the lake's auto_compact option is off for table %q", table.FullName()))
	case obstacle != "":
		return item.Block(obstacle)
	}
	return item
}

func (c compaction) statusForDuckDB(ctx context.Context, table catalog.Table, item retention.Item) retention.Item {
	switch {
	case c.held[table.ID] != "":
		return item.Hold(c.held[table.ID])
	case !duckDBReaches(table):
		return item.Block(fmt.Sprintf("DuckDB would take the table's folder %q for a local path", blob.WithoutCredentials(table.Dir.Text)))
	case c.planned == nil && !c.hasDuckDB(ctx, c.run):
		return item.Block(fmt.Sprintf("needs the program %q with the DuckLake extension", c.config.DuckDB))
	}
	return item
}

// hasDuckDB looks for the program once.
func (l *Lake) hasDuckDB(ctx context.Context, run retention.Run) bool {
	if l.foundDuckDB == nil {
		_, missing := duckDBVersion(ctx, l.config.DuckDB)
		if missing != nil {
			run.Warnf("no_duckdb", "No files will be merged, since DuckDB cannot be used (%v). Install DuckDB 1.4 or later with its DuckLake extension, and name it with the duckdb key.", missing)
		}
		l.foundDuckDB = new(missing == nil)
	}
	return *l.foundDuckDB
}

func (s compactStage) mergeBelow(table catalog.Table) int64 {
	if s.job.Compact.Merge == nil {
		return 0
	}
	option, _ := s.options.For("target_file_size", table)
	target, _ := strconv.ParseInt(option, 10, 64) // DuckDB has the last word on what it merges
	return cmp.Or(s.job.Compact.Merge.MaxFileSize, target, defaultTargetFileSize)
}

func (l *Lake) autoCompacts(table catalog.Table) bool {
	value, set := l.options.For("auto_compact", table)
	return !set || value == "true"
}

func (s compactStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageCompact, 1, emit, func(out *storekit.Batcher) error {
		narrowed := cmp.Or(s.job.Compact, &Compaction{})
		chosen, err := s.chooseTables(ctx, narrowed.Schema, narrowed.Table)
		if err != nil {
			return err
		}
		var items []retention.Item
		err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
			c, err := s.read(ctx, tx, run)
			if err == nil {
				c.later, err = c.lookAheadToErasures(ctx)
			}
			if err != nil {
				return err
			}
			for _, table := range storekit.Filter(lastNames(c.tables), chosen) {
				ofTable, err := c.decide(ctx, table)
				if err != nil {
					return err
				}
				items = append(items, ofTable...)
				if table.End == catalog.Current || len(ofTable) > 0 {
					out.Batch.Covered++
				}
			}
			return nil
		})
		for i := 0; err == nil && i < len(items); i++ {
			s.plansErasure = s.plansErasure || items[i].Status == retention.Due && !workOf(items[i]).Erasure.isEmpty()
			err = out.Add(items[i])
		}
		return err
	})
}

// Look counts an erasure as done when the catalog has none of what it was to take, and DuckDB's work when the table's files have changed.
func (s compactStage) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var work tableWork
	if err := json.Unmarshal(batch.Items[0].Data, &work); err != nil {
		return batch, err
	}
	isLeft, err := catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (bool, error) {
		if !work.Erasure.isEmpty() {
			return work.Erasure.isLeft(ctx, tx, work.Table)
		}
		now, err := tx.Backlog(ctx, work.Table, work.Snapshot, 0)
		work.Before.Mergeable = 0 // it was not counted again
		return now == work.Before, err
	})
	return batch.Keep(func(retention.Item) bool { return isLeft }), err
}

func (s compactStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	var table catalog.Table
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			var planned tableWork
			if err := json.Unmarshal(batch.Items[0].Data, &planned); err != nil {
				return batch, err
			}
			items, err := catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) ([]retention.Item, error) {
				c, err := s.read(ctx, tx, run)
				rows := c.tables.Histories()[planned.Table]
				if err != nil || len(rows) == 0 {
					return nil, err
				}
				c.planned, table = &planned, rows[len(rows)-1]
				return c.decide(ctx, table)
			})
			return batch.With(items).Keep(func(item retention.Item) bool { return item.ID == batch.Items[0].ID }), err
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			worked, err := s.act(ctx, run, table, workOf(batch.Items[0]))
			if err != nil {
				return batch, fmt.Errorf("table %s: %w", table.FullName(), err)
			}
			return batch.Keep(func(retention.Item) bool { return worked }), nil
		},
	}, s.remember(ctx, run)
}

// act reports false if DuckDB found nothing worth doing, or if writers left no time for the work.
func (s compactStage) act(ctx context.Context, run retention.Run, table catalog.Table, work tableWork) (worked bool, err error) {
	if !work.Erasure.isEmpty() {
		err = s.erase(ctx, run, table.ID, work.Erasure)
		worked = err == nil
	}
	if err == nil && work.Before != (catalog.Backlog{}) {
		var compacted bool
		compacted, err = s.delegate(ctx, run, table)
		worked = worked || compacted && err == nil
	}
	if errors.Is(err, catalog.ErrTouched) {
		warnOfWriters(run, "The compaction of table "+table.FullName())
		return worked, nil
	}
	return worked, err
}

func warnOfWriters(run retention.Run, work string) {
	run.Warnf("table_busy", "%s will be left for the next run, since writers changed the table during each of %d tries. If this repeats, run keeptil when they pause.",
		work, compactionTries)
}
