package state

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// Segment is what the state remembers of a file in an archive.
type Segment struct {
	Archive, Name string
	// Store is the name that its store last had.
	Store, Identity, Scope string
	FirstSeq, LastSeq      uint64
	SHA256                 string
	ArchivedAt             time.Time
	// Parts and MergedFrom are set for a merged segment. MergedFrom is when its oldest part was archived.
	Parts      int64
	MergedFrom time.Time
}

const segmentColumns = `archive, segment, store, identity, scope, first_seq, last_seq, sha256, archived_at, parts, merged_from`

func (s *Segment) fields() []any {
	return []any{&s.Archive, &s.Name, &s.Store, &s.Identity, &s.Scope, &s.FirstSeq, &s.LastSeq, &s.SHA256, micros{&s.ArchivedAt}, &s.Parts, micros{&s.MergedFrom}}
}

// AddSegment remembers a verified segment.
func (t Tx) AddSegment(ctx context.Context, s Segment) error {
	mergedFrom := sql.NullInt64{Int64: s.MergedFrom.UnixMicro(), Valid: s.Parts > 0}
	return t.exec(ctx, `INSERT INTO segments (`+segmentColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		s.Archive, s.Name, s.Store, s.Identity, []byte(s.Scope), s.FirstSeq, s.LastSeq, s.SHA256, s.ArchivedAt.UnixMicro(), s.Parts, mergedFrom)
}

// Segments returns an archive's segments by their names.
func (t Tx) Segments(ctx context.Context, archive string) (map[string]Segment, error) {
	rows, err := t.segmentsWhere(ctx, `archive = $1`, archive)
	segments := make(map[string]Segment, len(rows))
	for _, s := range rows {
		segments[s.Name] = s
	}
	return segments, err
}

// namesAtOnce keeps a statement far below either database's limit on parameters.
const namesAtOnce = 500

// among is the condition for some of an archive's segments.
func among(archive string, names []string) (condition string, args []any) {
	args = []any{archive}
	var marks []string
	for _, name := range names {
		args = append(args, name)
		marks = append(marks, "$"+strconv.Itoa(len(args)))
	}
	return `archive = $1 AND segment IN (` + strings.Join(marks, ", ") + `)`, args
}

// SegmentsNamed returns those of some segments that the state knows, by their names.
func (t Tx) SegmentsNamed(ctx context.Context, archive string, names []string) (map[string]Segment, error) {
	segments := map[string]Segment{}
	for some := range slices.Chunk(names, namesAtOnce) {
		condition, args := among(archive, some)
		rows, err := t.segmentsWhere(ctx, condition, args...)
		if err != nil {
			return nil, err
		}
		for _, s := range rows {
			segments[s.Name] = s
		}
	}
	return segments, nil
}

// SegmentNames returns the names of an archive's segments.
func (t Tx) SegmentNames(ctx context.Context, archive string) ([]string, error) {
	return sqldb.Column[string](ctx, t.q, `SELECT segment FROM segments WHERE archive = $1`, archive)
}

// SegmentsWithSeqs returns the segments of a store's scope whose sequences overlap those from first to last, by name.
func (t Tx) SegmentsWithSeqs(ctx context.Context, archive, identity, scope string, first, last uint64) ([]Segment, error) {
	return t.segmentsWhere(ctx, `archive = $1 AND identity = $2 AND scope = $3 AND last_seq >= $4 AND first_seq <= $5 ORDER BY segment`,
		archive, identity, []byte(scope), min(first, math.MaxInt64), min(last, math.MaxInt64))
}

// MergedSegmentsAt returns an archive's merged segments that may have a part which was archived at a time.
func (t Tx) MergedSegmentsAt(ctx context.Context, archive string, at time.Time) ([]Segment, error) {
	return t.segmentsWhere(ctx, `archive = $1 AND archived_at >= $2 AND archived_at < $3 AND merged_from <= $2`,
		archive, at.UnixMicro(), at.AddDate(0, 0, 1).UnixMicro())
}

// isHoldCopy is archive.IsHoldCopy in SQL. Only a rule's folder can have an @ in its name.
const isHoldCopy = `segment LIKE '%@holds/%'`

// HoldCopies returns a store's segments that have copies of held items, oldest first.
func (t Tx) HoldCopies(ctx context.Context, identity string) ([]Segment, error) {
	return t.segmentsWhere(ctx, `identity = $1 AND `+isHoldCopy+` ORDER BY archived_at, segment`, identity)
}

// SegmentsArchivedAt returns an archive's segments that have one time. A segment that is rewritten keeps its time.
func (t Tx) SegmentsArchivedAt(ctx context.Context, archive string, at time.Time) ([]Segment, error) {
	return t.segmentsWhere(ctx, `archive = $1 AND archived_at = $2`, archive, at.UnixMicro())
}

func (t Tx) segmentsWhere(ctx context.Context, condition string, args ...any) ([]Segment, error) {
	return sqldb.All(ctx, t.q, (*Segment).fields, `SELECT `+segmentColumns+` FROM segments WHERE `+condition, args...)
}

// SegmentOwner is an Archive, Store and Identity that some segment has.
type SegmentOwner struct {
	Segment
	// HasHoldCopies is set if holds wrote some of those segments, and HasOthers if rules did.
	HasHoldCopies, HasOthers bool
	Count                    int64
}

// SegmentOwners returns each owner once.
func (t Tx) SegmentOwners(ctx context.Context) ([]SegmentOwner, error) {
	return sqldb.All(ctx, t.q, func(s *SegmentOwner) []any {
		return []any{&s.Archive, &s.Store, &s.Identity, &s.HasHoldCopies, &s.HasOthers, &s.Count}
	},
		`SELECT archive, store, identity, count(*) FILTER (WHERE `+isHoldCopy+`) > 0, count(*) FILTER (WHERE NOT `+isHoldCopy+`) > 0, count(*)
		FROM segments GROUP BY archive, store, identity`)
}

// RenameSegmentOwner follows a store's new name.
func (t Tx) RenameSegmentOwner(ctx context.Context, identity, was, is string) error {
	return t.exec(ctx, `UPDATE segments SET store = $1 WHERE identity = $2 AND store = $3`, is, identity, was)
}

// ForgetSegments is for segments that expire, or whose records are now in another.
func (t Tx) ForgetSegments(ctx context.Context, archive string, names []string) error {
	for some := range slices.Chunk(names, namesAtOnce) {
		condition, args := among(archive, some)
		if err := t.exec(ctx, `DELETE FROM segments WHERE `+condition, args...); err != nil {
			return err
		}
	}
	return nil
}
