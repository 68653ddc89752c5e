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
//
// Just before the commit it reads the run records once more. A condition in the delete itself would see
// them as they were before it waited for its locks, and in SQLite not at all: they are in another file.
func (a *applier) remove(ctx context.Context, log eventLog, rule *rule, plan plannedItems) (left []row, err error) {
	// These reads stay out of the transaction, whose first read fixes what MySQL lets it see.
	records, err := a.runRecords(ctx)
	if err != nil {
		return nil, err
	}
	tagged, err := log.Has(ctx, tagsTable)
	if err != nil {
		return nil, err
	}
	ids := plan.ids()
	withOutputs, err := log.runsWithOutputs(ctx, rule, ids)
	if err != nil {
		return nil, err
	}
	checkRuns := func(q sqldb.Querier) error {
		return a.refuseProtected(ctx, records.through(q), plan.runs(), withOutputs)
	}

	err = log.Delete(ctx, ids, log.stillDue(rule, plan), func(tx sqldb.Querier, remaining sqlrows.IDs) (err error) {
		if len(remaining) > 0 {
			left, err = log.rowsIn(ctx, tx, 0, log.Dialect.Among("id", remaining))
			ids = ids.Without(remaining)
		}
		if err == nil && tagged { // newer schemas have no foreign key to do this
			err = log.tags().DeleteChildren(ctx, tx, "event_id", ids)
		}
		switch {
		case err != nil || !a.Protect.UnfinishedRuns && !a.Protect.Retries:
			return err
		case log.DB == a.runs: // behind a pooler, a second connection might wait for this one
			return checkRuns(tx)
		}
		return a.inShared(a.runsPath(), a.runs.Read(ctx, checkRuns))
	})
	return left, err
}

// runsWithOutputs returns the runs that have a STEP_OUTPUT among the ids.
func (l eventLog) runsWithOutputs(ctx context.Context, r *rule, ids sqlrows.IDs) ([]string, error) {
	if !slices.Contains(r.types, stepOutput) {
		return nil, nil
	}
	return sqlrows.Column[string](ctx, l.DB, fmt.Sprintf("SELECT DISTINCT COALESCE(run_id, '') FROM event_logs WHERE %s AND dagster_event_type = '%s'",
		l.Dialect.Among("id", ids), stepOutput))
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

// refuseProtected fails if one of the runs is protected now. withOutputs are those that are losing a STEP_OUTPUT.
func (a *applier) refuseProtected(ctx context.Context, records runRecords, runs, withOutputs []string) error {
	statuses, err := records.statusesOf(ctx, runs)
	if err != nil {
		return err
	}
	if a.Protect.Retries && len(withOutputs) > 0 {
		if err := a.ancestry.update(ctx, records); err != nil {
			return err
		}
	}
	u := usage{statuses: statuses, ancestors: a.ancestry.ancestors}
	protected := slices.DeleteFunc(runs, func(run string) bool {
		keptWhole := a.Protect.UnfinishedRuns && u.isUnfinished(run)
		keepsOutputs := a.Protect.Retries && u.feedsRetry(run) && slices.Contains(withOutputs, run)
		return !keptWhole && !keepsOutputs
	})
	if len(protected) > 0 {
		return protectedRunsError(protected)
	}
	return nil
}
