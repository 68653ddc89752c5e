package session

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// hasCopy implements retention.HasCopy.
func (s *Session) hasCopy(ctx context.Context, archiveName, segment string) bool {
	holders, err := s.holdersOf(ctx, archiveName, segment)
	isLost := func(holder state.Segment) bool { return !s.isIntact(ctx, holder) }
	return err == nil && len(holders) > 0 && !slices.ContainsFunc(holders, isLost)
}

// isIntact reads each segment once in a session.
func (s *Session) isIntact(ctx context.Context, segment state.Segment) bool {
	key := copyKey(segment.Archive, segment.Name)
	intact, checked := s.checkedCopies[key]
	if checked {
		return intact
	}
	err := s.checkSegment(ctx, segment)
	if damage, ok := errors.AsType[archive.DamageError](err); ok {
		s.Run.Warnf("damaged_segment", "Segment %s of archive %s is damaged (%s), so what the store still has of it will be copied again. Run `keeptil archive verify` to check the others.",
			damage.Segment, damage.Archive, damage.Problem)
	}
	s.checkedCopies[key] = err == nil
	return err == nil
}

// holdersOf returns a segment, or else all those that can have its records since it was rewritten or merged.
func (s *Session) holdersOf(ctx context.Context, archiveName, segment string) (holders []state.Segment, err error) {
	written := archive.TimeOf(segment)
	if written.IsZero() || !s.hasArchive(archiveName) {
		return nil, nil
	}
	err = s.State.Read(ctx, func(tx state.Tx) error {
		holders, err = tx.SegmentsArchivedAt(ctx, archiveName, written)
		holders = storekit.Filter(holders, func(known state.Segment) bool { return known.Name == segment })
		if err != nil || len(holders) > 0 {
			return err
		}
		holders, err = tx.SegmentsSince(ctx, archiveName, s.Identity, written)
		return err
	})
	return slices.DeleteFunc(holders, func(known state.Segment) bool { return archive.RuleOf(known.Name) != archive.RuleOf(segment) }), err
}
