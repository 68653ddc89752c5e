package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// runStatus is a value of runs.status. One that we do not know counts as unfinished.
type runStatus string

func (s runStatus) retriable() bool { return s == "FAILURE" || s == "CANCELED" }
func (s runStatus) finished() bool  { return s == "SUCCESS" || s.retriable() }

// waiting is true until Dagster begins to launch the run.
func (s runStatus) waiting() bool { return s == "NOT_STARTED" || s == "QUEUED" || s == "MANAGED" }

// runRecords reads the tables runs and run_tags, through a connection or a transaction of their database.
type runRecords struct {
	sqldb.Querier
	// db is nil where the instance has no run records.
	db     *sqlrows.DB
	tagged bool
	// columns are those of runs.
	columns []string
}

func (r runRecords) through(q sqldb.Querier) runRecords {
	r.Querier = q
	return r
}

var errNoRunRecords = errors.New("the run records (the table runs, or history/runs.db) are not with the event log, so unfinished and failed runs " +
	"cannot be told from others; to prune regardless, set protect.unfinished_runs and protect.retries to false")

// runRecords returns them without a Querier, which through adds. It fails where there are no records and a protection depends on them.
func (s *store) runRecords(ctx context.Context) (runRecords, error) {
	found, err := s.runs.Has(ctx, runsTable)
	if err == nil && !found && (s.Protect.UnfinishedRuns || s.Protect.Retries) {
		return runRecords{}, foreign(errNoRunRecords)
	}
	if err != nil || !found {
		return runRecords{}, s.inShared(s.runsPath(), err)
	}
	records := runRecords{db: s.runs}
	records.columns, err = s.runs.Columns(ctx, runsTable)
	if err == nil {
		records.tagged, err = s.runs.Has(ctx, runTagsTable)
	}
	return records, s.inShared(s.runsPath(), err)
}

// readRuns skips work where there are no run records.
func (s *store) readRuns(ctx context.Context, work func(runRecords) error) error {
	records, err := s.runRecords(ctx)
	if err != nil || records.db == nil {
		return err
	}
	return s.inShared(s.runsPath(), s.runs.Read(ctx, func(q sqldb.Querier) error { return work(records.through(q)) }))
}

func runsOf(rows []row) []string {
	runs := map[string]bool{}
	for _, r := range rows {
		runs[r.run] = true
	}
	return slices.Sorted(maps.Keys(runs))
}

func (r runRecords) statusesOf(ctx context.Context, all []string) (map[string]runStatus, error) {
	statuses := map[string]runStatus{}
	for runs := range slices.Chunk(all, sqlrows.MaxValues) {
		list, args := r.db.List(runs...)
		err := sqldb.Each(ctx, r, func(rows *sql.Rows) error {
			var run, status string
			err := rows.Scan(&run, &status)
			statuses[run] = runStatus(status)
			return err
		}, "SELECT run_id, COALESCE(status, '') FROM runs WHERE run_id IN "+list, args...)
		if err != nil {
			return nil, fmt.Errorf("read the runs' statuses: %w", err)
		}
	}
	return statuses, nil
}
