package dagster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// assetPartition is one partition of an asset, or the asset itself if it has none. The asset is its key as JSON.
type assetPartition struct{ asset, partition string }

// String spells the asset as Dagster's pages do.
func (p assetPartition) String() string {
	name := p.asset
	var path []string
	if json.Unmarshal([]byte(name), &path) == nil {
		name = strings.Join(path, "/")
	}
	if p.partition == "" {
		return fmt.Sprintf("asset %q", name)
	}
	return fmt.Sprintf("asset %q, partition %q", name, p.partition)
}

// assetEvent is an event about an asset. A run's file and the index give the same one different ids.
type assetEvent struct {
	id    int64
	run   string
	of    assetPartition
	stamp time.Time
}

func (e *assetEvent) fields() []any {
	return []any{&e.id, &e.run, &e.of.asset, &e.of.partition, stampValue{&e.stamp}}
}

func (l eventLog) assetColumns() string {
	return "id, COALESCE(run_id, ''), asset_key, COALESCE(" + l.Dialect.Quote("partition") + ", ''), " + stampColumn(l.Dialect, "timestamp")
}

// knowsAssets is false for the log of a Dagster that is too old to index events by asset and partition.
func (l eventLog) knowsAssets(ctx context.Context) (bool, error) {
	columns, err := l.Columns(ctx, eventsTable)
	return slices.Contains(columns, "partition") && slices.Contains(columns, "asset_key"), err
}

// assetEvents returns the events of a type that meet a condition on e.
// Given followers, it returns only those after which their asset and partition have no event of these types.
func (l eventLog) assetEvents(ctx context.Context, kind eventType, followers []eventType, where string, args ...any) ([]assetEvent, error) {
	if known, err := l.knowsAssets(ctx); !known {
		return nil, err
	}
	partition := l.Dialect.Quote("partition")
	where = fmt.Sprintf("(%s) AND e.dagster_event_type = '%s' AND e.asset_key IS NOT NULL", where, kind)
	from := "event_logs e"
	if l.Dialect == sqldb.Postgres {
		// OFFSET 0 keeps the planner from merging the subqueries, and then reading the whole index of assets for every range.
		from = "(SELECT * FROM event_logs e WHERE " + where + " OFFSET 0) e"
		if slices.Contains(followers, kind) { // only the last of each asset and partition needs a search of the index
			from = fmt.Sprintf("(SELECT DISTINCT ON (asset_key, %s) * FROM %s ORDER BY asset_key, %[1]s, id DESC OFFSET 0) e", partition, from)
		}
		where = "TRUE"
	}
	if followers != nil {
		// Dagster has one index for events with a partition and another for all, so each case gets its own subquery.
		later := fmt.Sprintf("EXISTS (SELECT 1 FROM event_logs l WHERE %s AND l.dagster_event_type IN ('%s') AND l.id > e.id AND ",
			l.same("asset_key"), strings.Join(typeNames(followers), "', '"))
		where += fmt.Sprintf(" AND NOT CASE WHEN e.%s IS NULL THEN %sl.%[1]s IS NULL) ELSE %[2]s%s) END", partition, later, l.same(partition))
	}
	return sqlrows.All(ctx, l.DB, (*assetEvent).fields, "SELECT "+l.assetColumns()+" FROM "+from+" WHERE "+where, args...)
}

// same is the condition that the later event l and the event e agree on a column, also in letter case.
func (l eventLog) same(column string) string {
	condition := fmt.Sprintf("l.%s = e.%[1]s", column)
	if l.Dialect == sqldb.MySQL {
		condition += fmt.Sprintf(" AND CAST(l.%s AS BINARY) = CAST(e.%[1]s AS BINARY)", column)
	}
	return condition
}

// mustAskIndex is true for a run's own file, which does not show what later runs did.
func (s *store) mustAskIndex(ctx context.Context, log eventLog) (bool, error) {
	indexed, err := s.central.Has(ctx, eventsTable)
	_, own := ownerOf(log.file)
	return indexed && own, s.inIndex(err)
}
