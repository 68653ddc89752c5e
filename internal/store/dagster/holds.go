package dagster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// A hold's marker is a row in kvs, Dagster's table of keys and values, which it only ever reads by key.
const markerPrefix = "keeptil/hold/"

// Resolve counts the rows of the runs that match. A run's id never changes, so there is nothing to pin.
func (s *store) Resolve(ctx context.Context, _ retention.Run, hold retention.Hold) (retention.Match, error) {
	var match retention.Match
	if !hold.Match.MayMatchUnder(runPrefix) {
		return match, retention.Usagef("a Dagster hold matches %sRUN_ID, which %q never can; write %q", runPrefix, hold.Match, runPrefix+hold.Match.String())
	}
	files, err := s.files()
	for _, file := range files {
		if run, own := ownerOf(file); own && !hold.Match.Match(runPrefix+run) {
			continue
		}
		if err := s.withLog(ctx, file, func(log *database) error { return log.countHeld(ctx, hold, &match.Tally) }); err != nil {
			return match, err
		}
	}
	return match, err
}

func (d *database) countHeld(ctx context.Context, hold retention.Hold, tally *retention.Tally) error {
	runs := []string{strings.TrimPrefix(hold.Match.Prefix(), runPrefix)}
	if !hold.Match.IsLiteral() {
		all, err := column[string](ctx, d, "SELECT COALESCE(run_id, '') FROM event_logs GROUP BY run_id")
		if err != nil {
			return err
		}
		runs = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(all))), func(run string) bool { return !hold.Match.Match(runPrefix + run) })
	}
	for runs := range slices.Chunk(runs, maxValues) {
		list, args := d.list(runs)
		if runs[0] == "" {
			list += " OR run_id IS NULL"
		}
		err := d.read(ctx, func(q sqldb.Querier) error {
			return d.eachRow(ctx, q, func(r row) {
				if hold.Spans(r.at) && hold.Match.Match(r.name()) {
					tally.Count(retention.Item{Bytes: &r.bytes})
				}
			}, "run_id IN "+list, args...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *store) Markers(ctx context.Context) ([]retention.Marker, error) {
	if found, err := s.runs.has(ctx, "kvs"); !found {
		return nil, err
	}
	return query(ctx, s.runs, func(m *retention.Marker) []any { return []any{&m.ID, &m.Name} },
		fmt.Sprintf("SELECT substr(%s, %d), COALESCE(value, '') FROM kvs WHERE %[1]s LIKE '%[3]s%%'", s.runs.Dialect.Quote("key"), len(markerPrefix)+1, markerPrefix))
}

func (s *store) Enforce(ctx context.Context, run retention.Run, hold retention.Hold) error {
	markers, err := s.Markers(ctx)
	if err != nil || slices.ContainsFunc(markers, func(m retention.Marker) bool { return m.ID == hold.ID }) {
		return err
	}
	if found, err := s.runs.has(ctx, "kvs"); !found {
		run.Warnf("no_marker", "this Dagster has no table kvs to carry a marker, so holds bind only a keeptil that has this state")
		return err
	}
	values, args := s.runs.list([]string{markerPrefix + hold.ID, hold.Name})
	return s.runs.exec(ctx, "INSERT INTO kvs ("+s.runs.Dialect.Quote("key")+", value) VALUES "+values, args...)
}

func (s *store) Lift(ctx context.Context, _ retention.Run, hold retention.Hold) error {
	if found, err := s.runs.has(ctx, "kvs"); !found {
		return err
	}
	key, args := s.runs.list([]string{markerPrefix + hold.ID})
	return s.runs.exec(ctx, "DELETE FROM kvs WHERE "+s.runs.Dialect.Quote("key")+" IN "+key, args...)
}
