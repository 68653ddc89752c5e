package sqlrows

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Space is what a table takes on disk with its indexes. In SQLite it is what the whole file takes.
type Space struct {
	Bytes int64 `json:"bytes"`
	// Dead is the part of it that holds no live row. On a server it is an estimate.
	Dead int64 `json:"dead_bytes"`
	// DeadRows wait for PostgreSQL's VACUUM.
	DeadRows int64 `json:"dead_rows,omitempty"`
}

// PostgreSQL does not count the room that VACUUM has freed, so that is the heap less its live rows, each with 28 bytes of overhead.
const (
	postgresSpace = `SELECT pg_total_relation_size(c.oid), greatest(0, COALESCE(
			pg_relation_size(c.oid) - greatest(pg_stat_get_live_tuples(c.oid), c.reltuples - pg_stat_get_dead_tuples(c.oid))
				* (SELECT sum(avg_width * (1 - null_frac)) + 28 FROM pg_stats WHERE schemaname = n.nspname AND tablename = c.relname),
			pg_relation_size(c.oid)::float8 * pg_stat_get_dead_tuples(c.oid) / greatest(1, pg_stat_get_live_tuples(c.oid) + pg_stat_get_dead_tuples(c.oid))
		))::bigint, pg_stat_get_dead_tuples(c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1::text::regclass`
	mysqlSpace = `SELECT COALESCE(data_length + index_length + data_free, 0), COALESCE(data_free, 0), 0
		FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?`
	sqliteSpace = `SELECT page_count * page_size, freelist_count * page_size, 0 FROM pragma_page_count, pragma_page_size, pragma_freelist_count`
)

// Space reads only the statistics.
func (t Table) Space(ctx context.Context) (s Space, err error) {
	err = t.Read(ctx, func(q sqldb.Querier) error {
		read := func(query string, args ...any) error {
			return q.QueryRowContext(ctx, query, args...).Scan(&s.Bytes, &s.Dead, &s.DeadRows)
		}
		switch t.Dialect {
		case sqldb.Postgres:
			return read(postgresSpace, t.quotedName())
		case sqldb.MySQL:
			return read(mysqlSpace, t.Name)
		default:
			return read(sqliteSpace)
		}
	})
	if err != nil {
		return s, fmt.Errorf("read the size of %s: %w", t.Name, err)
	}
	return s, nil
}

// Add sums up several tables or files.
func (s *Space) Add(other Space) {
	s.Bytes += other.Bytes
	s.Dead += other.Dead
	s.DeadRows += other.DeadRows
}

// Size is Bytes in words.
func (s Space) Size() string { return formatBytes(s.Bytes) }

// Report tells a plan's reader what a table takes.
func (s Space) Report(run retention.Run, table string, method ReclaimMethod) {
	text := fmt.Sprintf("%s takes %s, of which about %s is dead space", table, s.Size(), formatBytes(s.Dead))
	if s.DeadRows > 0 {
		text += fmt.Sprintf(" (dead rows: %d)", s.DeadRows)
	}
	if method == "" {
		text += "; deleting rows does not shrink it unless the policy sets reclaim"
	}
	s.note(run, "space", text)
}

func (s Space) note(run retention.Run, topic, text string) {
	figures, _ := json.Marshal(s) // JSON refuses no integer
	run.Note(retention.Note{Level: retention.Info, Topic: topic, Text: text, Data: figures})
}

func formatBytes(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
