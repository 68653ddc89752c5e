package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/state"
)

// RewriteSegment writes, verifies and records a segment with what edit leaves of another. The record has the digests of both.
// Once it has returned without an error, the caller may delete the old one. There is no manifest if no record stays.
func (s *Session) RewriteSegment(ctx context.Context, old archive.Listed, origin archive.Origin, filter string, edit archive.Edit) (*archive.Manifest, error) {
	a := old.Archive
	var sameTime []state.Segment
	err := s.State.Read(ctx, func(tx state.Tx) (err error) {
		sameTime, err = tx.SegmentsArchivedAt(ctx, a.Name, old.ArchivedAt)
		return err
	})
	if err != nil {
		return nil, err
	}
	owner := s.Config.Name
	for _, known := range sameTime {
		if known.Name != old.Segment {
			continue
		}
		owner = known.Store
		// Otherwise the new segment would give changed records a place in the signed log.
		if old.Manifest == nil || old.Manifest.SHA256 != known.SHA256 {
			return nil, archive.DamageError{Archive: a.Name, Segment: old.Segment, Problem: "it is not the one in the audit log, and so is not rewritten"}
		}
	}
	m, err := earlierRewrite(ctx, old, sameTime, edit)
	if err != nil || m != nil {
		return m, err
	}
	m, err = s.writeSuccessor(ctx, old, origin, filter, edit, owner)
	if _, down := errors.AsType[archive.WriteError](err); down {
		s.ArchivesDown[a.Name] = true
	}
	if err != nil {
		return nil, fmt.Errorf("rewrite segment %s: %w", old.Segment, err)
	}
	return m, nil
}

// writeSuccessor writes and records the new segment as a merge does, so that a killed run leaves no second copy of its records.
// That of a merged segment would also expire by its name, which has the newest part's time, and so keep the older parts too long.
func (s *Session) writeSuccessor(ctx context.Context, old archive.Listed, origin archive.Origin, filter string, edit archive.Edit, owner string) (*archive.Manifest, error) {
	if err := s.undoRewritesOf(ctx, old); err != nil {
		return nil, err
	}
	merge, err := s.beginMerge(ctx, old.SuccessorName(origin), archive.Catalog{old})
	if err != nil {
		return nil, err
	}
	m, err := old.Rewrite(ctx, merge.Segment, origin, filter, edit)
	if err != nil {
		return nil, errors.Join(err, s.finishMerge(ctx, merge)) // other workers' merges may be under way
	}
	// The old segment is not spare, since it has records that the new one lacks. Only the caller may delete it.
	return m, s.State.Write(ctx, func(tx state.Tx) error {
		if err := tx.RecordMerge(ctx, merge); err != nil {
			return err
		}
		if err := tx.EndMerge(ctx, merge); err != nil || m == nil {
			return err
		}
		return s.addToLogAndState(ctx, tx, old.Archive, *m, owner)
	})
}

// undoRewritesOf deletes what a killed worker wrote for a segment. The next run could not, since the segment is gone by then.
func (s *Session) undoRewritesOf(ctx context.Context, old archive.Listed) error {
	merges, err := s.ownMerges(ctx)
	if err != nil {
		return err
	}
	for _, merge := range merges {
		if merge.Archive != old.Archive.Name || !slices.Equal(merge.Sources, []string{old.Segment}) {
			continue
		}
		var isAbandoned bool
		err := s.State.Write(ctx, func(tx state.Tx) (err error) {
			isAbandoned, err = tx.AbandonMerge(ctx, merge)
			return errors.Join(err, tx.Verify(ctx, s.Claims...))
		})
		if err == nil && isAbandoned {
			err = s.finishMerge(ctx, merge)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// earlierRewrite finds the segment that a run wrote before it died or failed to delete the old one, if that has the same records.
func earlierRewrite(ctx context.Context, old archive.Listed, candidates []state.Segment, edit archive.Edit) (*archive.Manifest, error) {
	for _, known := range candidates {
		m, err := old.Archive.Manifest(ctx, known.Name)
		same := false
		if err == nil && m.SHA256 == known.SHA256 && m.Replaces != nil && m.Replaces.Segment == old.Segment {
			same, err = old.RewrittenAs(ctx, m, edit)
		}
		if err != nil && !archive.Unreadable(err) {
			return nil, err
		}
		if same {
			return &m, nil
		}
	}
	return nil, nil
}
