package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// protectedRunsError is the error that rolls a delete back. It has the runs that a protection has come to cover since the check.
type protectedRunsError []string

func (runs protectedRunsError) Error() string {
	return fmt.Sprintf("%d runs have become protected", len(runs))
}

// guard is called in a delete's transaction, after the delete. withOutputs are the runs that lost a STEP_OUTPUT.
type guard func(tx sqldb.Querier, withOutputs []string) error

// guard returns one that reads the run records once more, just before the commit. A condition in the delete
// itself would see them as they were before it waited for its locks, and in SQLite not at all: they are in another file.
func (a *applier) guard(ctx context.Context, log *database, ps parts) (guard, error) {
	records, err := a.runRecords(ctx)
	if err != nil {
		return nil, err
	}
	return func(tx sqldb.Querier, withOutputs []string) error {
		check := func(q sqldb.Querier) error { return a.refuseProtected(ctx, records.through(q), ps.runs(), withOutputs) }
		switch {
		case !a.Protect.UnfinishedRuns && !a.Protect.Retries:
			return nil
		case log == a.runs: // behind a pooler, a second connection might wait for this one
			return check(tx)
		}
		return a.runs.read(ctx, check)
	}, nil
}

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
	c := circumstances{statuses: statuses, ancestors: a.ancestry.ancestors}
	protected := slices.DeleteFunc(runs, func(run string) bool {
		keptWhole := a.Protect.UnfinishedRuns && c.isUnfinished(run)
		keepsOutputs := a.Protect.Retries && c.feedsRetry(run) && slices.Contains(withOutputs, run)
		return !keptWhole && !keepsOutputs
	})
	if len(protected) > 0 {
		return protectedRunsError(protected)
	}
	return nil
}
