package session

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// oldErasureStage deletes the old versions of segments that have someone's records, whatever `versions.older_than` says.
const oldErasureStage = ArchiveErasureStage + ".versions"

// oldErasure has the items of archiveErasure. An old version goes whole: all its records have had their time, or are in a successor.
type oldErasure struct{ *Session }

func (e oldErasure) Info() retention.StageInfo {
	info := retention.StageInfo{Name: oldErasureStage, Erases: true}
	if slices.ContainsFunc(e.personalArchives(), isInBucket) {
		summary := "old versions of segments that have records of the people whose erasure is requested"
		info.Rules = []retention.Rule{{Name: oldErasureStage, Action: retention.Delete, Summary: summary}}
	}
	return info
}

// obstaclesTo has all that keeps an old segment from an erasure.
func (d *segmentDecider) obstaclesTo(ctx context.Context, old archive.OldSegment) ([]retention.Keeper, error) {
	keepers, err := d.needsOld(ctx, old)
	if err != nil {
		return nil, err
	}
	for i, keeper := range keepers {
		switch keeper.Kind {
		case retention.ByHold:
			keepers[i] = retention.Neighbour(keeper.Name, "old version of a segment")
		case retention.ByObligation: // it is on other records, so the person's are not held
			keepers[i] = retention.Doubt("other records in the same old version of a segment, which obligation " + keeper.Name + " keeps")
		}
	}
	for _, file := range old.Files {
		keepers = storekit.Union(keepers, old.Archive.Storage().Locks(ctx, file.Place, file.Deletable()...)...)
	}
	isLost, err := d.isLost(ctx, old)
	if isLost {
		keepers = append(keepers, retention.Doubt("the last copy of a segment that keeptil did not delete; undo that delete, or remove the old version"))
	}
	return keepers, err
}

// isLost reports whether somebody else deleted a segment before its time, so that its old version has other people's only records.
func (d *segmentDecider) isLost(ctx context.Context, old archive.OldSegment) (bool, error) {
	if old.Files[0].IsOwn || old.Archive.PastKeep(old.ArchivedAt, d.run.Now) {
		return false, nil
	}
	known, err := d.knownAmong(ctx, old.Archive.Name, old.Segment)
	if err != nil || known[old.Segment].Name == "" {
		return false, err
	}
	successors, err := d.successors(ctx, old)
	return len(successors) == 0, err
}

// oldReaders has a reader for each version of an old segment. Each asks for the obstacles once it has found someone.
func (d *segmentDecider) oldReaders(ctx context.Context, old archive.OldSegment, persons []retention.Person, byStore map[string]retention.People) (readers []*recordReader, err error) {
	obstacles := sync.OnceValues(func() ([]retention.Keeper, error) { return d.obstaclesTo(ctx, old) })
	for _, version := range old.Copies {
		reader, err := d.readerOf(ctx, version, persons, byStore)
		if err != nil || reader == nil {
			return nil, err
		}
		reader.isOld = true
		reader.obstacles = obstacles
		readers = append(readers, reader)
	}
	return readers, nil
}

func (d *segmentDecider) eachOldReader(ctx context.Context, name string, persons []retention.Person, byStore map[string]retention.People, visit func(*recordReader) error) error {
	segments, err := d.oldSegmentsIn(ctx, name)
	if err != nil {
		return err
	}
	for _, segment := range segments {
		readers, err := d.oldReaders(ctx, segment, persons, byStore)
		for _, reader := range readers {
			err = errors.Join(err, visit(reader))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *segmentEraser) decideOld(ctx context.Context, old archive.OldSegment) ([]retention.Item, error) {
	readers, err := e.oldReaders(ctx, old, e.persons, e.byStore)
	if err != nil {
		return nil, err
	}
	items, err := itemsOf(ctx, old.Entry, readers...)
	// The version goes whole, so not while a record in it may still teach an identifier.
	if slices.ContainsFunc(items, func(item retention.Item) bool { return item.Reason == personal.NotLearnt }) {
		items = storekit.Filter(items, func(item retention.Item) bool { return item.Status != retention.Due })
	}
	return items, err
}

func (e oldErasure) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	eraser := e.newSegmentEraser(ctx, run)
	for _, config := range storekit.Filter(e.personalArchives(), isInBucket) {
		segments, err := e.oldSegmentsIn(ctx, config.Name)
		if err != nil { // the store's own erasure can go on
			run.Failf("archive_unread", "%v", err)
			continue
		}
		batch := retention.Batch{Rule: oldErasureStage, Scope: config.Name, Facts: map[string]string{"archive": config.Name}}
		batcher := storekit.Batcher{Batch: batch, Size: erasureBatchSize, Emit: emit}
		for _, segment := range segments {
			items, err := eraser.decideOld(ctx, segment)
			for _, item := range items {
				err = cmp.Or(err, batcher.Add(item))
			}
			if err != nil {
				return err
			}
		}
		if err := batcher.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// find returns those of a batch's segments that have old versions.
func (e oldErasure) find(ctx context.Context, batch retention.Batch) ([]archive.OldSegment, error) {
	a, err := e.archive(ctx, batch.Scope)
	if err != nil {
		return nil, err
	}
	return e.findOld(ctx, e.LedgerOf(e.Run, a), a, segmentNames(batch))
}

// Look takes a version that is now soft-deleted for deleted. The search still keeps the request open for it.
func (e oldErasure) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if _, err := e.Policy.Archive(batch.Scope); err != nil {
		return batch, nil //nolint:nilerr // the archive has left the policy, so nothing is seen to be gone
	}
	segments, err := e.find(ctx, batch)
	isLeft := map[retention.ID]bool{}
	for _, segment := range segments {
		isLeft[retention.ID(segment.Segment)] = slices.ContainsFunc(segment.Files, func(file sweep.Old) bool { return len(file.Deletable()) > 0 })
	}
	return batch.Keep(func(item retention.Item) bool { return isLeft[item.ID] }), err
}

func (e oldErasure) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	eraser := e.newSegmentEraser(ctx, run)
	check := func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		segments, err := e.find(ctx, batch)
		if err != nil {
			return batch, err
		}
		var checked []retention.Item
		for _, segment := range segments {
			items, err := eraser.decideOld(ctx, segment)
			if err != nil {
				return batch, err
			}
			checked = append(checked, dueWithin(batch, items)...)
		}
		return batch.With(checked), nil
	}
	return retention.Applier{Check: check, Act: e.act}, nil
}

func (e oldErasure) act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	segments, err := e.find(ctx, batch)
	for _, segment := range segments {
		err = errors.Join(err, segment.Archive.Storage().DeleteOld(ctx, segment.Files))
	}
	return batch, err
}
