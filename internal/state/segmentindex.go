package state

import (
	"context"
	"database/sql"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// IndexedSegment is a segment with what the index has of it.
type IndexedSegment struct {
	Segment
	// Bytes is the size of both its files. It is 0 for a segment that is not indexed yet.
	Bytes int64
	// Summary is the rest of its manifest.
	Summary string
}

// IndexSegment adds a segment that the state knows to the index. names is the filter of its records' names, if it has one.
func (t Tx) IndexSegment(ctx context.Context, s IndexedSegment, names []byte) error {
	filter := sql.Null[[]byte]{V: names, Valid: len(names) > 0}
	return t.exec(ctx, `UPDATE segments SET bytes = $1, summary = $2, names = $3 WHERE archive = $4 AND segment = $5`,
		s.Bytes, s.Summary, filter, s.Archive, s.Name)
}

// IndexedSegments returns all of an archive's segments.
func (t Tx) IndexedSegments(ctx context.Context, archive string) ([]IndexedSegment, error) {
	return t.indexedWhere(ctx, `archive = $1`, archive)
}

// SegmentsOfDay returns an archive's segments of the UTC day that starts at a time, oldest first.
func (t Tx) SegmentsOfDay(ctx context.Context, archive string, day time.Time) ([]IndexedSegment, error) {
	return t.indexedWhere(ctx, `archive = $1 AND archived_at >= $2 AND archived_at < $3 ORDER BY archived_at, segment`,
		archive, day.UnixMicro(), day.AddDate(0, 0, 1).UnixMicro())
}

func (t Tx) indexedWhere(ctx context.Context, condition string, args ...any) ([]IndexedSegment, error) {
	return sqldb.All(ctx, t.q, func(s *IndexedSegment) []any { return append(s.fields(), &s.Bytes, &s.Summary) },
		`SELECT `+segmentColumns+`, bytes, summary FROM segments WHERE `+condition, args...)
}

// UnindexedSegments returns the newest of a store's segments that are not in the index.
func (t Tx) UnindexedSegments(ctx context.Context, archive, identity string, limit int) ([]Segment, error) {
	return t.segmentsWhere(ctx, `archive = $1 AND identity = $2 AND bytes = 0 ORDER BY archived_at DESC LIMIT $3`, archive, identity, limit)
}

// CrowdedDays returns the UTC days on which one scope of a store has at least some number of small, unmerged segments. The newest comes first.
func (t Tx) CrowdedDays(ctx context.Context, archive, identity string, segments int, smallBytes int64) ([]time.Time, error) {
	return sqldb.All(ctx, t.q, func(day *time.Time) []any { return []any{micros{day}} },
		`SELECT DISTINCT archived_at - archived_at % 86400000000 FROM segments
		WHERE archive = $1 AND identity = $2 AND parts = 0 AND bytes > 0 AND bytes <= $3 AND NOT `+isHoldCopy+`
		GROUP BY archived_at - archived_at % 86400000000, scope HAVING count(*) >= $4 ORDER BY 1 DESC`, archive, identity, smallBytes, segments)
}

// EachNameFilter visits the segments of an archive that have a filter of names. The filter is valid only until visit returns.
func (t Tx) EachNameFilter(ctx context.Context, archive string, visit func(segment string, names []byte)) error {
	return sqldb.Each(ctx, t.q, func(rows *sql.Rows) error {
		var segment string
		var names sql.RawBytes
		if err := rows.Scan(&segment, &names); err != nil {
			return err
		}
		visit(segment, names)
		return nil
	}, `SELECT segment, names FROM segments WHERE archive = $1 AND names IS NOT NULL`, archive)
}
