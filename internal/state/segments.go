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
	rows, err := sqldb.All(ctx, t.q, func(s *Segment) []any {
		return []any{&s.Archive, &s.Name, &s.Store, &s.Identity, &s.Scope, &s.FirstSeq, &s.LastSeq, &s.SHA256, micros{&s.ArchivedAt}}
	}, `SELECT archive, segment, store, identity, scope, first_seq, last_seq, sha256, archived_at FROM segments WHERE archive = $1`, archive)
	segments := make(map[string]Segment, len(rows))
	for _, s := range rows {
		segments[s.Name] = s
	}
	return segments, err
}

// SegmentOwners returns each Archive, Store and Identity that some segment has.
func (t Tx) SegmentOwners(ctx context.Context) ([]Segment, error) {
	return sqldb.All(ctx, t.q, func(s *Segment) []any { return []any{&s.Archive, &s.Store, &s.Identity} },
		`SELECT DISTINCT archive, store, identity FROM segments`)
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
