package state

import (
	"context"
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
}

// AddSegment remembers a verified segment.
func (t Tx) AddSegment(ctx context.Context, s Segment) error {
	return t.exec(ctx, `INSERT INTO segments VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		s.Archive, s.Name, s.Store, s.Identity, []byte(s.Scope), s.FirstSeq, s.LastSeq, s.SHA256, s.ArchivedAt.UnixMicro())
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
	return sqldb.All(ctx, t.q, func(s *Segment) []any {
		return []any{&s.Archive, &s.Name, &s.Store, &s.Identity, &s.Scope, &s.FirstSeq, &s.LastSeq, &s.SHA256, micros{&s.ArchivedAt}}
	}, `SELECT archive, segment, store, identity, scope, first_seq, last_seq, sha256, archived_at FROM segments WHERE `+condition, args...)
}

// SegmentOwner is an Archive, Store and Identity that some segment has.
type SegmentOwner struct {
	Segment
	// HasHoldCopies is set if holds wrote some of those segments, and HasOthers if rules did.
	HasHoldCopies, HasOthers bool
}

// SegmentOwners returns each owner once.
func (t Tx) SegmentOwners(ctx context.Context) ([]SegmentOwner, error) {
	return sqldb.All(ctx, t.q, func(s *SegmentOwner) []any {
		return []any{&s.Archive, &s.Store, &s.Identity, &s.HasHoldCopies, &s.HasOthers}
	},
		`SELECT archive, store, identity, count(*) FILTER (WHERE `+isHoldCopy+`) > 0, count(*) FILTER (WHERE NOT `+isHoldCopy+`) > 0
		FROM segments GROUP BY archive, store, identity`)
}

// RenameSegmentOwner follows a store's new name.
func (t Tx) RenameSegmentOwner(ctx context.Context, identity, was, is string) error {
	return t.exec(ctx, `UPDATE segments SET store = $1 WHERE identity = $2 AND store = $3`, is, identity, was)
}

// ForgetSegments is for segments that expire.
func (t Tx) ForgetSegments(ctx context.Context, archive string, names []string) error {
	for _, name := range names {
		if err := t.exec(ctx, `DELETE FROM segments WHERE archive = $1 AND segment = $2`, archive, name); err != nil {
			return err
		}
	}
	return nil
}
