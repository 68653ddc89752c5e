package session

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// ArchiveSpread is how several workers share the stages that work on the store's archives. It splits no scan.
func (s *Session) ArchiveSpread() *retention.Spread {
	return &retention.Spread{Sharing: s.archiveSharing, OpenShare: s.openSharedRewrites}
}

func (s *Session) archiveSharing(stage string) retention.Sharing {
	if stage == ArchiveErasureStage && s.decidesEachSegmentAlone() {
		return retention.ByBatch
	}
	return retention.Unshared
}

// decidesEachSegmentAlone is false where a hold can reach a record by way of one in another segment.
// A worker that read all the segments could miss that one, while another worker is replacing it.
func (s *Session) decidesEachSegmentAlone() bool {
	isOnSegments := func(h state.Hold) bool { return h.Active() && s.bearsOnSegments(h) }
	return s.Features.NameRecords == nil || s.Run.Holds.Len() == 0 && !slices.ContainsFunc(s.signed.All, isOnSegments)
}

// openSharedRewrites leaves to the next run the segments that cannot be rewritten beside other workers.
func (s *Session) openSharedRewrites(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	applier, err := stage.Open(ctx, run)
	check := applier.Check
	applier.Check = func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		if !s.decidesEachSegmentAlone() { // a hold has been placed since the work was shared out
			return batch.With(nil), nil
		}
		merges, err := s.ownMerges(ctx)
		if err != nil {
			return batch, err
		}
		// Only a run that has the whole store can undo the rewrite of a merged segment that a killed worker began.
		return check(ctx, batch.Keep(func(item retention.Item) bool {
			return !slices.ContainsFunc(merges, func(merge state.Merge) bool { return slices.Contains(merge.Sources, string(item.ID)) })
		}))
	}
	return applier, err
}
