package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// runRemoval deletes one batch of runs, in several short transactions.
//
// The record goes last. After a crash the run is therefore still listed, with fewer events, and the next plan finds it.
type runRemoval struct {
	*runApplier
	records runRecords
	// going loses each run that must be spared after all.
	going map[string]runData
}

// act decides once more, since archiving the batch may have taken long.
func (a *runApplier) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	checked, err := a.decideAgain(ctx, batch)
	if err != nil {
		return batch, err
	}
	due := checked.Only(retention.Due)
	r, err := a.newRemoval(ctx, due)
	if err == nil {
		err = r.remove(ctx, runIDsOf(due))
	}
	return due.Keep(func(item retention.Item) bool { return r.isGoing(runOfItem(item)) }), err
}

func (a *runApplier) newRemoval(ctx context.Context, due retention.Batch) (r runRemoval, err error) {
	r = runRemoval{runApplier: a, going: map[string]runData{}}
	for _, item := range due.Items {
		r.going[runOfItem(item)], err = runDataOf(item)
		if err != nil {
			return r, err
		}
	}
	r.records, err = a.runRecords(ctx)
	return r, err
}

func (r runRemoval) isGoing(run string) bool {
	_, going := r.going[run]
	return going
}

func (r runRemoval) remove(ctx context.Context, runs []string) error {
	err := r.eachPageOf(ctx, runs, func(log eventLog, rows []row) error { return r.deleteEvents(ctx, log, rows) }, func(failed fileError) error {
		r.leaveOut(r.run, failed)
		owner, _ := ownerOf(failed.file)
		delete(r.going, owner)
		return nil
	})
	if err == nil {
		err = r.deleteChecks(ctx, r.judge.checks, storekit.Filter(runs, r.isGoing))
	}
	if err == nil {
		err = r.sparingProtected(func() error { return r.deleteRecords(ctx, storekit.Filter(runs, r.isGoing)) })
	}
	if err != nil {
		return err
	}
	for _, run := range storekit.Filter(runs, r.isGoing) {
		if err := r.unlessLeftOut(r.run, r.removeFileOf(ctx, run)); err != nil {
			return err
		}
	}
	return nil
}

// sparingProtected repeats a transaction without the runs for which it was rolled back.
func (r runRemoval) sparingProtected(transaction func() error) error {
	for {
		err := transaction()
		protected, rolledBack := errors.AsType[protectedRunsError](err)
		if !rolledBack {
			return err
		}
		for _, run := range protected {
			delete(r.going, run)
		}
	}
}

// deleteEvents deletes one page, with its tags.
func (r runRemoval) deleteEvents(ctx context.Context, log eventLog, page []row) error {
	for _, event := range page {
		if !r.going[event.run].includes(log.file, event.id) {
			delete(r.going, event.run)
		}
	}
	tagged, err := log.Has(ctx, tagsTable)
	if err == nil && len(page) == sqlrows.RangeSize { // one large run can be many pages
		err = r.replicas.Wait(ctx)
	}
	if err != nil {
		return err
	}
	return r.sparingProtected(func() error {
		rows := filter(page, func(event row) bool { return r.isGoing(event.run) })
		if len(rows) == 0 {
			return nil
		}
		err := log.Delete(ctx, idsOf(rows), "TRUE", func(tx sqldb.Querier, remaining sqlrows.IDs) error {
			if len(remaining) > 0 {
				return fmt.Errorf("the database kept row %d, as a trigger can make it do", remaining[0])
			}
			if tagged {
				if err := log.tags().DeleteChildren(ctx, tx, "event_id", idsOf(rows)); err != nil {
					return err
				}
			}
			return r.refuseNeeded(ctx, log.DB, tx, runsOf(rows))
		})
		if err == nil {
			r.freed[log.file] += *itemOf(log.file, rows).Bytes
		}
		return err
	})
}

// deleteRecords deletes the runs' rows and their tags. It goes by their ids, since MySQL compares text without regard to case.
func (r runRemoval) deleteRecords(ctx context.Context, runs []string) error {
	if len(runs) == 0 {
		return nil
	}
	ids, err := r.idsIn(ctx, runsTable, runs)
	var tags sqlrows.IDs
	if err == nil && r.records.tagged {
		tags, err = r.idsIn(ctx, runTagsTable, runs)
	}
	if err != nil || len(ids) == 0 {
		return err
	}
	return r.runTable(runsTable).Delete(ctx, ids, "status IN ('SUCCESS', 'FAILURE', 'CANCELED')", func(tx sqldb.Querier, _ sqlrows.IDs) error {
		if len(tags) > 0 { // SQLite does not cascade on our connections
			if _, err := tx.ExecContext(ctx, "DELETE FROM run_tags WHERE "+r.runs.Dialect.Among("id", tags)); err != nil {
				return err
			}
		}
		return r.refuseNeeded(ctx, r.runs, tx, runs)
	})
}

func (r runRemoval) idsIn(ctx context.Context, table string, runs []string) (ids sqlrows.IDs, err error) {
	list, args := r.runs.List(runs...)
	err = r.runs.Each(ctx, func(rows *sql.Rows) error {
		var id int64
		var run string
		err := rows.Scan(&id, &run)
		if slices.Contains(runs, run) {
			ids = append(ids, id)
		}
		return err
	}, "SELECT id, run_id FROM "+table+" WHERE run_id IN "+list+" ORDER BY id", args...)
	return ids, err
}

// refuseNeeded comes just before a commit in a database. It fails if one of the runs has been resumed, or has a retry that stays.
func (r runRemoval) refuseNeeded(ctx context.Context, db *sqlrows.DB, tx sqldb.Querier, runs []string) error {
	read := r.readRuns
	if db == r.runs { // a second connection might wait for this one
		read = func(_ context.Context, work func(runRecords) error) error { return work(r.records.through(tx)) }
	}
	index := &r.judge.index
	if err := index.update(ctx, read); err != nil {
		return err
	}
	var u usage
	err := read(ctx, func(records runRecords) (err error) {
		u.statuses, err = records.statusesOf(ctx, index.withDescendants(runs))
		return err
	})
	if err != nil {
		return err
	}
	stays := func(run string) bool {
		_, recorded := u.statuses[run]
		return u.isUnfinished(run) || recorded && !r.isGoing(run)
	}
	needed := storekit.Filter(runs, func(run string) bool { return stays(run) || slices.ContainsFunc(index.descendantsOf(run), stays) })
	if len(needed) > 0 {
		return protectedRunsError(needed)
	}
	return nil
}
