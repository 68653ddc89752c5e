package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// checksTable has a row for each asset check of each run, with a copy of the check's event. Such a row goes with its run:
// Dagster asks the run for the status of a check that has no result, and some versions fail if the run is gone.
const checksTable = "asset_check_executions"

func (l eventLog) checks() sqlrows.Table {
	return sqlrows.Table{DB: l.DB, Name: checksTable, Key: "id"}
}

// checkIndex is read once, since nothing indexes the table by run.
type checkIndex struct {
	// file is the log that has the table.
	file string
	ids  map[string]sqlrows.IDs
	// newest says, by run, of which check the run has the newest execution or the newest result.
	newest map[string]string
}

type assetCheck struct {
	name string
	of   assetPartition
}

type checkExecution struct {
	id          int64
	run, status string
	check       assetCheck
}

func (s *store) readChecks(ctx context.Context) (checkIndex, error) {
	index := checkIndex{ids: map[string]sqlrows.IDs{}, newest: map[string]string{}}
	executions, results := map[assetCheck]string{}, map[assetCheck]string{}
	err := s.eachSharedLog(ctx, func(log eventLog) error {
		return log.eachExecution(ctx, func(e checkExecution) {
			index.file = log.file
			index.ids[e.run] = append(index.ids[e.run], e.id)
			executions[e.check] = e.run
			if e.status != "PLANNED" {
				results[e.check] = e.run
			}
		})
	})
	for _, newest := range []map[assetCheck]string{executions, results} {
		for check, run := range newest {
			index.newest[run] = max(index.newest[run], fmt.Sprintf("newest execution or result of check %q on %s", check.name, check.of))
		}
	}
	return index, err
}

// eachExecution visits them in id order.
func (l eventLog) eachExecution(ctx context.Context, visit func(checkExecution)) error {
	if found, err := l.Has(ctx, checksTable); !found {
		return err
	}
	fields := func(e *checkExecution) []any {
		return []any{&e.id, &e.run, &e.status, &e.check.name, &e.check.of.asset, &e.check.of.partition}
	}
	for after := int64(-1); ; {
		page, err := sqlrows.All(ctx, l.DB, fields, fmt.Sprintf(
			"SELECT id, COALESCE(run_id, ''), COALESCE(execution_status, ''), COALESCE(check_name, ''), COALESCE(asset_key, ''), COALESCE(%s, '') "+
				"FROM %s WHERE id > %d ORDER BY id LIMIT %d", l.Dialect.Quote("partition"), checksTable, after, sqlrows.RangeSize))
		if err != nil {
			return fmt.Errorf("read %s: %w", checksTable, err)
		}
		for _, e := range page {
			visit(e)
		}
		if len(page) < sqlrows.RangeSize {
			return nil
		}
		after = page[len(page)-1].id
	}
}

// archivedCheck is the Record.Data of a row of asset_check_executions.
type archivedCheck struct {
	File         string      `json:"file,omitempty"`
	Check        sqlrows.Row `json:"check_execution"`
	PersonalTags runTags     `json:"personal_tags,omitempty"`
}

func checkRecordID(run string, id int64) retention.ID {
	return retention.ID(fmt.Sprintf("check/%d@%s", id, run))
}

// eachChunkOfChecks visits the ids of some runs' executions, at most a transaction's worth at a time.
func (s *store) eachChunkOfChecks(ctx context.Context, index checkIndex, runs []string, visit func(eventLog, sqlrows.IDs) error) error {
	var all sqlrows.IDs
	for _, run := range runs {
		all = append(all, index.ids[run]...)
	}
	slices.Sort(all)
	for ids := range slices.Chunk(all, sqlrows.RangeSize) {
		if err := s.withLog(ctx, index.file, func(log eventLog) error { return visit(log, ids) }); err != nil {
			return err
		}
	}
	return nil
}

// eachCheckRecord visits the executions of some runs as an archive has them. Like a run's record, they have no time.
func (s *store) eachCheckRecord(ctx context.Context, index checkIndex, runs []string, visit func(retention.Record) error) error {
	personalTags, err := s.personalTagsOf(ctx, runs)
	if err != nil {
		return err
	}
	return s.eachChunkOfChecks(ctx, index, runs, func(log eventLog, ids sqlrows.IDs) error {
		return log.checks().EachRow(ctx, "id", ids, isTime, func(id int64, whole sqlrows.Row) error {
			run := whole.Text("run_id")
			if !slices.Contains(runs, run) { // SQLite has given the id to a new row
				return nil
			}
			data := storekit.Encode(archivedCheck{File: log.file, Check: whole, PersonalTags: personalTags[run]})
			return visit(retention.Record{ID: checkRecordID(run, id), Name: retention.ID(runPrefix + run), Data: data})
		})
	})
}

func (s *store) deleteChecks(ctx context.Context, index checkIndex, runs []string) error {
	return s.eachChunkOfChecks(ctx, index, runs, func(log eventLog, ids sqlrows.IDs) error {
		list, args := log.List(runs...)
		return log.Write(ctx, "DELETE FROM "+checksTable+" WHERE "+log.Dialect.Among("id", ids)+" AND run_id IN "+list, args...)
	})
}

func (s *store) restoreChecks(ctx context.Context, checks []archivedCheck) (total retention.Restored, err error) {
	for file, own := range storekit.GroupBy(checks, func(c archivedCheck) string { return c.File }) {
		err := s.withLog(ctx, file, func(log eventLog) error {
			restored, err := restoreRows(ctx, log.checks(), storekit.Map(own, func(c archivedCheck) sqlrows.Row { return c.Check }))
			total = sumOf(total, restored)
			return err
		})
		if err != nil {
			return total, err
		}
	}
	return total, nil
}
