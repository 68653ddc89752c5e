package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// attempt is a PLANNED event. A run's file and the index give the same one different ids.
type attempt struct {
	id int64
	of struct{ run, asset, partition string }
}

// unanswered returns those of some PLANNED rows that no later attempt or materialization follows.
// Dagster shows their partitions as failed or in progress.
func (s *store) unanswered(ctx context.Context, log eventLog, rows []row) (map[int64]bool, error) {
	own := log.Dialect.Among("e.id", idsOf(rows))
	indexed, err := s.central.Has(ctx, eventsTable)
	if err != nil {
		return nil, err
	}
	// A run's own file does not show what later runs did.
	askIndex := indexed && log.DB != s.central
	found, err := log.attempts(ctx, !askIndex, own)
	if err == nil && askIndex {
		found, err = s.unansweredInIndex(ctx, found, runsOf(rows))
	}
	if err != nil {
		return nil, fmt.Errorf("read the planned materializations: %w", err)
	}
	ids := map[int64]bool{}
	for _, a := range found {
		ids[a.id] = true
	}
	return ids, nil
}

// unansweredInIndex returns those of a run's own copies that are unanswered in the index.
func (s *store) unansweredInIndex(ctx context.Context, copies []attempt, runs []string) ([]attempt, error) {
	open := map[attempt]bool{}
	for runs := range slices.Chunk(runs, sqlrows.MaxValues) {
		list, args := s.central.List(runs...)
		found, err := s.centralLog().attempts(ctx, true, "e.run_id IN "+list, args...)
		if err != nil {
			return nil, err
		}
		for _, a := range found {
			open[attempt{of: a.of}] = true
		}
	}
	return slices.DeleteFunc(copies, func(a attempt) bool { return !open[attempt{of: a.of}] }), nil
}

// attempts returns the PLANNED events that meet a condition on e, or only those that are the last word.
func (l eventLog) attempts(ctx context.Context, onlyLast bool, where string, args ...any) ([]attempt, error) {
	columns, err := l.Columns(ctx, eventsTable)
	if err != nil || !slices.Contains(columns, "partition") || !slices.Contains(columns, "asset_key") {
		return nil, err // a Dagster that old plans nothing
	}
	partition := l.Dialect.Quote("partition")
	from, fence := "event_logs e", ""
	if l.Dialect == sqldb.Postgres {
		// OFFSET 0 keeps the planner from merging the subqueries, and then reading the whole index of assets for every range.
		fence = " OFFSET 0"
		from, where = "(SELECT * FROM event_logs e WHERE "+where+fence+") e", "TRUE"
	}
	where += fmt.Sprintf(" AND e.dagster_event_type = '%s' AND e.asset_key IS NOT NULL", planned)
	conditions := []string{where}
	if onlyLast {
		// Dagster has one index for events with a partition and another for all, so each case gets its own query.
		later := fmt.Sprintf(" AND NOT EXISTS (SELECT 1 FROM event_logs l WHERE %s AND l.dagster_event_type IN ('%s', '%s') AND l.id > e.id AND ",
			l.same("asset_key"), planned, materialized)
		conditions = []string{
			where + " AND e." + partition + " IS NOT NULL" + later + l.same(partition) + fence + ")",
			where + " AND e." + partition + " IS NULL" + later + "l." + partition + " IS NULL" + fence + ")",
		}
	}
	var all []attempt
	for _, condition := range conditions {
		found, err := sqlrows.All(ctx, l.DB, func(a *attempt) []any { return []any{&a.id, &a.of.run, &a.of.asset, &a.of.partition} },
			"SELECT e.id, COALESCE(e.run_id, ''), e.asset_key, COALESCE(e."+partition+", '') FROM "+from+" WHERE "+condition, args...)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// same is the condition that the later event l and the event e agree on a column, also in letter case.
func (l eventLog) same(column string) string {
	condition := fmt.Sprintf("l.%s = e.%[1]s", column)
	if l.Dialect == sqldb.MySQL {
		condition += fmt.Sprintf(" AND CAST(l.%s AS BINARY) = CAST(e.%[1]s AS BINARY)", column)
	}
	return condition
}
