package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// A hold's marker is a row in kvs, Dagster's table of keys and values, which it only ever reads by key.
const markerPrefix = "keeptil/hold/"

func checkHold(_ context.Context, _ retention.Run, hold retention.Hold) error {
	if !hold.Match.MayMatchUnder(runPrefix) {
		return retention.Usagef("a Dagster hold matches %sRUN_ID, which %q never can; write %q", runPrefix, hold.Match, runPrefix+hold.Match.String())
	}
	return nil
}

func (s *store) markers(ctx context.Context) ([]retention.Marker, error) {
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		return nil, err
	}
	return sqlrows.All(ctx, s.runs, func(m *retention.Marker) []any { return []any{&m.ID, &m.Name} },
		fmt.Sprintf("SELECT substr(%s, %d), COALESCE(value, '') FROM kvs WHERE %[1]s LIKE '%[3]s%%'", s.runs.Dialect.Quote("key"), len(markerPrefix)+1, markerPrefix))
}

func (s *store) addMarker(ctx context.Context, run retention.Run, hold retention.Hold) error {
	markers, err := s.markers(ctx)
	if err != nil || slices.ContainsFunc(markers, func(m retention.Marker) bool { return m.ID == hold.ID }) {
		return err
	}
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		run.Warnf("no_marker", "this Dagster has no table kvs to carry a marker, so holds bind only a keeptil that has this state")
		return err
	}
	values, args := s.runs.List(markerPrefix+hold.ID, hold.Name)
	return s.runs.Write(ctx, "INSERT INTO kvs ("+s.runs.Dialect.Quote("key")+", value) VALUES "+values, args...)
}

func (s *store) removeMarker(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	if found, err := s.runs.Has(ctx, "kvs"); !found {
		return err
	}
	key, args := s.runs.List(markerPrefix + hold.ID)
	return s.runs.Write(ctx, "DELETE FROM kvs WHERE "+s.runs.Dialect.Quote("key")+" IN "+key, args...)
}
