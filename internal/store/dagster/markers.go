package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// A hold's marker is a row in kvs, Dagster's table of keys and values, which it only ever reads by key.
const markerPrefix = "keeptil/hold/"

func markerKey(hold retention.Hold) string { return markerPrefix + hold.ID }

func (s *store) markers(ctx context.Context) ([]retention.Marker, error) {
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		return nil, err
	}
	return sqlrows.All(ctx, s.runs, func(m *retention.Marker) []any { return []any{&m.ID, &m.Name} },
		fmt.Sprintf("SELECT substr(%s, %d), COALESCE(value, '') FROM kvs WHERE %[1]s LIKE '%[3]s%%'", s.runs.Dialect.Quote("key"), len(markerPrefix)+1, markerPrefix))
}

// addMarkers writes those that are missing, all together.
func (s *store) addMarkers(ctx context.Context, run retention.Run, holds retention.Holds) error {
	markers, err := s.markers(ctx)
	if err != nil {
		return err
	}
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		run.Warnf("no_marker", "A keeptil with another state will not see these holds, since this Dagster has no table kvs for their markers. Run `dagster instance migrate`, or prune with this state only.")
		return err
	}
	marked := map[string]bool{}
	for _, marker := range markers {
		marked[marker.ID] = true
	}
	var rows [][]any
	for _, hold := range holds.All() {
		if !marked[hold.ID] {
			rows = append(rows, []any{markerKey(hold), hold.Name})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return s.runs.Transact(ctx, func(tx sqldb.Querier) error {
		return s.runs.Dialect.Insert(ctx, tx, "kvs", []string{"key", "value"}, rows)
	})
}

func (s *store) removeMarkers(ctx context.Context, holds retention.Holds) error {
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		return err
	}
	return s.runs.Transact(ctx, func(tx sqldb.Querier) error {
		for keys := range slices.Chunk(storekit.Map(holds.All(), markerKey), sqlrows.MaxValues) {
			list, args := s.runs.List(keys...)
			if _, err := tx.ExecContext(ctx, "DELETE FROM kvs WHERE "+s.runs.Dialect.Quote("key")+" IN "+list, args...); err != nil {
				return err
			}
		}
		return nil
	})
}
