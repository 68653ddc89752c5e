package dagster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// protectedRunsError rolls a delete back. It has the runs that a protection has come to cover since the check.
type protectedRunsError []string

func (runs protectedRunsError) Error() string {
	return fmt.Sprintf("%d runs have become protected", len(runs))
}

// removeUnprotected returns the items that it deleted from, and their rows that stayed.
// It leaves out all of a run that has become protected, for the next plan to decide.
func (a *applier) removeUnprotected(ctx context.Context, log eventLog, rule *rule, plan plannedItems) (plannedItems, []row, error) {
	for len(plan) > 0 {
		left, err := a.remove(ctx, log, rule, plan)
		protected, rolledBack := errors.AsType[protectedRunsError](err)
		if !rolledBack {
			return plan, left, err
		}
		a.spared.Store(true)
		plan = slices.DeleteFunc(plan, func(p plannedItem) bool { return slices.Contains(protected, p.run) })
	}
	return nil, nil, nil
}

// remove deletes the items' rows and their tags in one transaction, and returns the rows that stayed.
func (a *applier) remove(ctx context.Context, log eventLog, rule *rule, plan plannedItems) (left []row, err error) {
	conclude, err := a.concluding(ctx, log, plan)
	if err != nil {
		return nil, err
	}
	ids := plan.ids()
	err = log.Delete(ctx, ids, log.stillDue(rule, plan), func(tx sqldb.Querier, remaining sqlrows.IDs) (err error) {
		if len(remaining) > 0 {
			left, err = log.rowsIn(ctx, tx, nil, log.Dialect.Among("id", remaining))
		}
		if err != nil {
			return err
		}
		return conclude(tx, ids.Without(remaining))
	})
	return left, err
}

// concluding returns the end of the transaction that deletes some items' rows. That deletes their tags too.
//
// Just before the commit it reads the run records once more. A condition in the delete itself would see
// them as they were before it waited for its locks, and in SQLite not at all: they are in another file.
func (a *applier) concluding(ctx context.Context, log eventLog, plan plannedItems) (func(tx sqldb.Querier, deleted sqlrows.IDs) error, error) {
	// These reads stay out of the transaction, whose first read fixes what MySQL lets it see.
	records, err := a.runRecords(ctx)
	if err != nil {
		return nil, err
	}
	tagged, err := log.Has(ctx, tagsTable)
	if err != nil {
		return nil, err
	}
	checkRuns := func(q sqldb.Querier) error { return a.refuseProtected(ctx, records.through(q), plan) }
	return func(tx sqldb.Querier, deleted sqlrows.IDs) (err error) {
		if tagged { // newer schemas have no foreign key to do this
			err = log.tags().DeleteChildren(ctx, tx, "event_id", deleted)
		}
		switch {
		case err != nil || !a.Protect.UnfinishedRuns && !a.Protect.Retries:
			return err
		case log.DB == a.runs: // behind a pooler, a second connection might wait for this one
			return checkRuns(tx)
		}
		return a.inShared(a.runsPath(), a.runs.Read(ctx, checkRuns))
	}, nil
}

// stillDue repeats what SQL can of a rule, for a row that changed after it was checked. Its texts are constants from the allow-list.
func (l eventLog) stillDue(r *rule, plan plannedItems) string {
	kind := "dagster_event_type IS NULL"
	if r.types != nil {
		kind = "dagster_event_type IN ('" + strings.Join(typeNames(r.types), "', '") + "')"
	}
	var latest time.Time
	for _, p := range plan {
		latest = retention.Latest(latest, p.latest)
	}
	return kind + " AND " + notAfter(l.Dialect, latest)
}

// refuseProtected fails if one of the items' runs is protected now.
func (a *applier) refuseProtected(ctx context.Context, records runRecords, plan plannedItems) error {
	statuses, err := records.statusesOf(ctx, plan.runs())
	if err != nil {
		return err
	}
	a.ancestryLock.Lock()
	defer a.ancestryLock.Unlock()
	if a.Protect.Retries && slices.ContainsFunc(plan, func(p plannedItem) bool { return p.Outputs }) {
		if err := a.ancestry.update(ctx, records); err != nil {
			return err
		}
	}
	u := usage{statuses: statuses, ancestors: a.ancestry.ancestors}
	var protected []string
	for _, p := range plan {
		if a.Protect.UnfinishedRuns && u.isUnfinished(p.run) || a.Protect.Retries && p.Outputs && u.feedsRetry(p.run) {
			protected = append(protected, p.run)
		}
	}
	if len(protected) > 0 {
		return protectedRunsError(protected)
	}
	return nil
}
