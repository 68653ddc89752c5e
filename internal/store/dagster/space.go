package dagster

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// space is what event_logs takes on disk with its indexes; in a SQLite instance, what its files take.
type space struct {
	Bytes int64 `json:"bytes"`
	// Dead is the part of it that holds no live row. On a server it is an estimate.
	Dead int64 `json:"dead_bytes"`
	// DeadRows wait for PostgreSQL's VACUUM.
	DeadRows int64 `json:"dead_rows,omitempty"`
}

// spaceQueries read only statistics. PostgreSQL does not count the room that VACUUM has
// freed, so that is the heap less its live rows, each with 28 bytes of overhead.
var spaceQueries = map[sqldb.Dialect]string{
	sqldb.Postgres: `SELECT pg_total_relation_size(c.oid), greatest(0, COALESCE(
			pg_relation_size(c.oid) - greatest(pg_stat_get_live_tuples(c.oid), c.reltuples - pg_stat_get_dead_tuples(c.oid))
				* (SELECT sum(avg_width * (1 - null_frac)) + 28 FROM pg_stats WHERE schemaname = n.nspname AND tablename = c.relname),
			pg_relation_size(c.oid)::float8 * pg_stat_get_dead_tuples(c.oid) / greatest(1, pg_stat_get_live_tuples(c.oid) + pg_stat_get_dead_tuples(c.oid))
		))::bigint, pg_stat_get_dead_tuples(c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = 'event_logs'::regclass`,
	sqldb.MySQL: `SELECT COALESCE(data_length + index_length + data_free, 0), COALESCE(data_free, 0), 0
		FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'event_logs'`,
	sqldb.SQLite: `SELECT page_count * page_size, freelist_count * page_size, 0 FROM pragma_page_count, pragma_page_size, pragma_freelist_count`,
}

func (d *database) space(ctx context.Context) (s space, err error) {
	err = d.read(ctx, func(q sqldb.Querier) error {
		return q.QueryRowContext(ctx, spaceQueries[d.Dialect]).Scan(&s.Bytes, &s.Dead, &s.DeadRows)
	})
	if err != nil {
		return s, fmt.Errorf("read the size of event_logs: %w", err)
	}
	return s, nil
}

func (s *space) add(other space) {
	s.Bytes += other.Bytes
	s.Dead += other.Dead
	s.DeadRows += other.DeadRows
}

func (s *space) report(run retention.Run, c *Config) {
	text := fmt.Sprintf("event_logs takes %s, of which about %s is dead space", size(s.Bytes), size(s.Dead))
	if s.DeadRows > 0 {
		text += fmt.Sprintf(" (dead rows: %d)", s.DeadRows)
	}
	if c.Reclaim == "" {
		text += "; deleting rows does not shrink it unless the policy sets reclaim"
	}
	note(run, retention.Info, "space", text, *s)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
