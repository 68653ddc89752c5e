package session

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A merge has four steps, and the state says at each of them which side counts.
//
//  1. The state notes the new segment's name. The sources count.
//  2. The new segment is written and read back.
//  3. One transaction logs it, adds it to the state and forgets the sources. From here the new segment counts.
//  4. The sources are deleted, and the state forgets the merge.
//
// After a crash, readers leave out the side that does not count, and the next run deletes it.
// That run first marks a merge that is not recorded as abandoned. So a run that was only
// paused fails at step 3, and the two runs can never delete one side each.

func sidesOf(merge state.Merge) (counted, spare []string) {
	if merge.Status == state.MergeRecorded {
		return []string{merge.Segment}, merge.Sources
	}
	return merge.Sources, []string{merge.Segment}
}

func (s *Session) beginMerge(ctx context.Context, name string, sources archive.Catalog) (state.Merge, error) {
	merge := state.Merge{Archive: sources[0].Archive.Name, Segment: name, Identity: s.Identity, Sources: namesOf(sources)}
	return merge, s.State.Write(ctx, func(tx state.Tx) error {
		if err := tx.Verify(ctx, s.Claims...); err != nil {
			return err
		}
		return tx.BeginMerge(ctx, merge)
	})
}

// writeMerged takes a merge to the end of step 3.
func (s *Session) writeMerged(ctx context.Context, sources archive.Catalog) error {
	merge, err := s.beginMerge(ctx, sources.MergedName(), sources)
	if err != nil {
		return err
	}
	m, err := sources.Merge(ctx, merge.Segment, s.Run.ID)
	if err != nil {
		return fmt.Errorf("merge %d segments: %w", len(sources), err)
	}
	record := s.segmentRecord(merge.Archive, *m, s.Config.Name)
	record.Facts["merges"] = strconv.Itoa(len(sources))
	record.Facts["merges_sha256"] = digestOf(sources)
	return s.State.Write(ctx, func(tx state.Tx) error {
		if err := tx.RecordMerge(ctx, merge); err != nil {
			return err
		}
		if _, err := s.Append(ctx, tx, record, nil); err != nil {
			return err
		}
		if err := tx.ForgetSegments(ctx, merge.Archive, merge.Sources); err != nil {
			return err
		}
		return AddSegment(ctx, tx, merge.Archive, *m, s.Config.Name)
	})
}

// digestOf ties a merge to the records that the log has of its sources.
func digestOf(sources archive.Catalog) string {
	sum := sha256.New()
	for _, source := range sources {
		sum.Write([]byte(source.Manifest.SHA256 + "  " + source.Segment + "\n"))
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (s *Session) ownMerges(ctx context.Context) (merges []state.Merge, err error) {
	err = s.State.Read(ctx, func(tx state.Tx) error {
		merges, err = tx.Merges(ctx)
		return err
	})
	return storekit.Filter(merges, func(merge state.Merge) bool { return merge.Identity == s.Identity && s.hasArchive(merge.Archive) }), err
}

// finishMerges ends the store's merges, whichever step they are at. It needs the lease.
func (s *Session) finishMerges(ctx context.Context) error {
	merges, err := s.ownMerges(ctx)
	if err != nil || len(merges) == 0 {
		return err
	}
	err = s.State.Write(ctx, func(tx state.Tx) error {
		if err := tx.Verify(ctx, s.Claims...); err != nil {
			return err
		}
		return tx.AbandonMerges(ctx, s.Identity)
	})
	if err != nil {
		return err
	}
	merges, err = s.ownMerges(ctx)
	for _, merge := range merges {
		if merge.Status != state.MergeWriting { // else another run has begun it since
			err = errors.Join(err, s.finishMerge(ctx, merge))
		}
	}
	return err
}

// finishMerge leaves the spare side where the other is not intact, since it may be the only copy.
// It is then read, searched and expired like any segment that the state does not know.
func (s *Session) finishMerge(ctx context.Context, merge state.Merge) error {
	a, err := s.archive(ctx, merge.Archive)
	if err != nil {
		return err
	}
	counted, spare := sidesOf(merge)
	if merge.Status != state.MergeRecorded {
		halfWritten, err := a.HalfWritten(ctx, merge.Segment)
		if err != nil {
			return err
		}
		spare = append(spare, halfWritten...)
	}
	isIntact, err := s.areIntact(ctx, a, counted)
	if err == nil && isIntact {
		err = deleteSpare(ctx, a, spare)
	}
	if err != nil {
		return err
	}
	return s.State.Write(ctx, func(tx state.Tx) error { return tx.EndMerge(ctx, merge) })
}

func (s *Session) areIntact(ctx context.Context, a *archive.Archive, names []string) (bool, error) {
	known, err := s.knownAmong(ctx, a.Name, names...)
	if err != nil || len(known) < len(names) {
		return false, err
	}
	for _, segment := range known {
		err := s.checkSegment(ctx, segment)
		if err != nil && archive.Unreadable(err) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

func deleteSpare(ctx context.Context, a *archive.Archive, names []string) error {
	if err := a.Delete(ctx, names); err != nil {
		return err
	}
	left, err := a.Find(ctx, names)
	if err == nil && len(left) > 0 {
		return fmt.Errorf("archive %s accepted a delete, but %d segments are still there", a.Name, len(left))
	}
	return err
}

// settleMerges stops nothing else, since a merge that is not finished has lost no record.
func (s *Session) settleMerges(ctx context.Context) {
	if err := s.finishMerges(ctx); err != nil {
		s.Run.Warnf("unfinished_merge", "Some records will stay in the archive twice, since an earlier merge could not be finished (%v). Check that keeptil may read and delete there.", err)
	}
}
