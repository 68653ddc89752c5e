package dagster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

const tagsTable = "asset_event_tags"

// remove deletes the items' rows and their tags in one transaction, and returns the rows that stayed.
func (d *database) remove(ctx context.Context, r *rule, ps parts, guard guard) (left []row, err error) {
	tagged, err := d.has(ctx, tagsTable)
	if err != nil {
		return nil, err
	}
	ids := ps.ids()
	// This stays out of the transaction, whose first read fixes what MySQL lets the guard see.
	withOutputs, err := d.runsWithOutputs(ctx, r, ids)
	if err != nil {
		return nil, err
	}
	var latest time.Time
	for _, p := range ps {
		latest = later(latest, p.latest)
	}
	err = d.transact(ctx, func(tx sqldb.Querier) error {
		result, err := tx.ExecContext(ctx, d.deletion(r, ids, latest))
		if err != nil {
			return err
		}
		deleted, err := result.RowsAffected()
		if err == nil && deleted != int64(len(ids)) {
			left, err = d.rowsIn(ctx, tx, d.Dialect.Among("id", ids), 0)
		}
		if err == nil && tagged {
			err = d.removeTags(ctx, tx, slices.DeleteFunc(ids, idsOf(left).has))
		}
		if err != nil {
			return err
		}
		return guard(tx, withOutputs)
	})
	if err != nil {
		return nil, fmt.Errorf("delete from event_logs: %w", err)
	}
	return left, nil
}

// runsWithOutputs returns the runs that have a STEP_OUTPUT among the ids.
func (d *database) runsWithOutputs(ctx context.Context, r *rule, ids idSet) ([]string, error) {
	if !slices.Contains(r.types, stepOutput) {
		return nil, nil
	}
	return column[string](ctx, d, fmt.Sprintf("SELECT DISTINCT COALESCE(run_id, '') FROM event_logs WHERE %s AND dagster_event_type = '%s'",
		d.Dialect.Among("id", ids), stepOutput))
}

// deletion repeats what SQL can of the condition, for a row that changed after it was checked.
// Its texts are constants from the allow-list.
func (d *database) deletion(r *rule, ids idSet, latest time.Time) string {
	kind := "dagster_event_type IS NULL"
	if r.types != nil {
		kind = "dagster_event_type IN ('" + strings.Join(names(r.types), "', '") + "')"
	}
	bound := latest.UTC().Format("'2006-01-02 15:04:05.999999'")
	from, age := "FROM event_logs", d.Dialect.Quote("timestamp")+" <= "+bound
	switch d.Dialect {
	case sqldb.MySQL: // any other path would lock rows that are not ours, and the gap where Dagster inserts
		from = "event_logs FROM event_logs FORCE INDEX (PRIMARY)"
	case sqldb.SQLite:
		age = "julianday(timestamp) <= julianday(" + bound + ")"
	case sqldb.Postgres, sqldb.DuckDB:
	}
	return fmt.Sprintf("DELETE %s WHERE %s AND %s AND %s", from, d.Dialect.Among("id", ids), kind, age)
}

// removeTags does what a foreign key did in older schemas. Few events have tags, so it first asks which.
func (d *database) removeTags(ctx context.Context, tx sqldb.Querier, events idSet) error {
	if len(events) == 0 {
		return nil
	}
	tagged, err := sqldb.Column[int64](ctx, tx, fmt.Sprintf("SELECT DISTINCT event_id FROM %s WHERE event_id BETWEEN %d AND %d",
		tagsTable, events[0], events[len(events)-1]))
	if tagged = slices.DeleteFunc(tagged, func(id int64) bool { return !events.has(id) }); err != nil || len(tagged) == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, "DELETE FROM "+tagsTable+" WHERE "+d.Dialect.Among("event_id", tagged))
	return err
}
