package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Each part of a merged segment expires when it would have by itself. While some are due and others are not,
// the segment is trimmed: it is written again without those that are due. So merging adds no wait to any chain.
// A merged segment's item counts its parts, so that a store's limits mean what they would without merging.

// mergedItemOf decides a merged segment whose oldest part is past its keep.
func (d *segmentDecider) mergedItemOf(ctx context.Context, segment archive.Listed) (retention.Item, error) {
	_, obliged := d.keepingSegment(segment, d.run.Now)
	if !obliged && segment.Archive.PastKeep(segment.ArchivedAt, d.run.Now) {
		item, err := d.itemOf(ctx, segment)
		// One that has held records too is trimmed.
		if err != nil || item.Version != rewriteFirst {
			item.Count = segment.Manifest.Merged.Parts
			return item, err
		}
	}
	item := retention.Item{ID: retention.ID(segment.Segment), Time: segment.FirstArchivedAt(), Bytes: &segment.Bytes}
	minimum, obliged := d.keepingAllParts(segment)
	if obliged {
		item.Count = segment.Manifest.Merged.Parts
		return item.Block(minimum.Reason()), nil
	}
	t, err := d.planTrim(ctx, segment)
	switch {
	case errors.Is(err, archive.ErrNoKey):
		return item.Block("identity_file of archive " + segment.Archive.Name + " has no key for this merged segment, so it waits for its newest part"), nil
	case archive.Unreadable(err):
		return item.Block("this merged segment is damaged, so it waits for its newest part"), nil
	case err != nil:
		return item, err
	case t.obstacle != "":
		return item.Block(t.obstacle), nil
	case t.records == 0 && t.hold != "":
		return item.Hold(t.hold), nil
	case t.records == 0:
		return item.Block(t.obligation), nil
	case segment.Archive.Versioning(ctx).MayLock() && !segment.Archive.PastKeep(segment.ArchivedAt, d.run.Now):
		return item.Block("the bucket of archive " + segment.Archive.Name + " may lock a new file, so this merged segment waits for its newest part"), nil
	}
	item.Version = rewriteFirst
	item.Count = t.parts
	// The parts are compressed together, so this is their share of the whole.
	item.Bytes = new(segment.Bytes * t.records / segment.Manifest.Records)
	return item, nil
}

// keepingAllParts saves reading a segment in which an obligation still covers even the oldest record.
func (d *segmentDecider) keepingAllParts(segment archive.Listed) (retention.Minimum, bool) {
	m := segment.Manifest
	if m.Untimed > 0 {
		return retention.Minimum{}, false
	}
	oldest := archive.Listed{Entry: segment.Entry, Manifest: &archive.Manifest{Origin: m.Origin, Records: 1, To: m.From}}
	oldest.ArchivedAt = segment.FirstArchivedAt()
	return d.keepingSegment(oldest, d.run.Now)
}

// trim is what can go of a merged segment.
type trim struct {
	holding archive.Holding
	// over has the times of archiving, in microseconds, of the parts that are past their keep and their obligations.
	over map[int64]bool
	// parts and records count what goes.
	parts, records int64
	// hold and obligation tell of something that keeps records past their keep. obstacle keeps them all.
	hold, obligation, obstacle string
}

func (t *trim) drops(record retention.Record) bool {
	if !t.over[record.ArchivedAt.UnixMicro()] {
		return false
	}
	_, held := t.holding.Covering(record)
	return !held
}

func (d *segmentDecider) planTrim(ctx context.Context, segment archive.Listed) (*trim, error) {
	holding, err := d.holdingOf(ctx, segment)
	if err != nil {
		return nil, err
	}
	parts, err := segment.Parts(ctx)
	if err != nil {
		return nil, err
	}
	t := &trim{holding: holding, over: map[int64]bool{}, obstacle: segment.RewriteObstacle()}
	for _, part := range parts {
		if !segment.Archive.PastKeep(part.ArchivedAt, d.run.Now) {
			continue
		}
		minimum, obliged := d.keepingSegment(part, d.run.Now)
		if obliged {
			t.obligation = minimum.Reason()
			continue
		}
		t.over[part.ArchivedAt.UnixMicro()] = true
		t.parts++
		t.records += part.Manifest.Records
	}
	if _, concerned := holding.Concerned(segment); !concerned {
		return t, nil
	}
	return t, t.countWithHolds(ctx, segment)
}

// countWithHolds counts again what goes, without the held records.
func (t *trim) countWithHolds(ctx context.Context, segment archive.Listed) error {
	t.parts = 0
	t.records = 0
	var last time.Time
	return segment.Each(ctx, func(record retention.Record) error {
		if !t.over[record.ArchivedAt.UnixMicro()] {
			return nil
		}
		hold, held := t.holding.Covering(record)
		if held {
			t.hold = hold.Name
			return nil
		}
		t.obstacle = cmp.Or(t.obstacle, t.holding.DoubtOn(t.holding.Names(record)))
		t.records++
		if !record.ArchivedAt.Equal(last) {
			t.parts++
		}
		last = record.ArchivedAt
		return ctx.Err()
	})
}

// keepUnexpired writes what must stay of a merged segment to a new one.
func (d *segmentDecider) keepUnexpired(ctx context.Context, segment archive.Listed) error {
	t, err := d.planTrim(ctx, segment)
	if err != nil {
		return err
	}
	if t.obstacle != "" {
		return fmt.Errorf("segment %s stays: %s", segment.Segment, t.obstacle)
	}
	saved, err := d.savedByEarlierTrims(ctx, segment)
	if err != nil {
		return err
	}
	filter := segment.Manifest.Filter
	if t.hold != "" && !strings.Contains(filter, heldFilter) {
		filter = strings.TrimPrefix(filter+"; "+heldFilter, "; ")
	}
	_, err = d.RewriteSegment(ctx, segment, segment.Manifest.Origin, filter, func(record retention.Record) (retention.Record, bool) {
		return record, !t.drops(record) && (len(saved) == 0 || !saved[copyOf(record)])
	})
	return err
}

// recordCopy tells one line of a merged segment from all others.
type recordCopy struct {
	id         retention.ID
	data       [sha256.Size]byte
	archivedAt int64
}

func copyOf(record retention.Record) recordCopy {
	return recordCopy{id: record.ID, data: sha256.Sum256(record.Data), archivedAt: record.ArchivedAt.UnixMicro()}
}

// rewritesOf returns the recorded segments that were written to take one's place.
func (d *segmentDecider) rewritesOf(ctx context.Context, segment archive.Listed) (archive.Catalog, error) {
	successors, err := d.successors(ctx, archive.OldSegment{Archive: segment.Archive, Entry: segment.Entry})
	return storekit.Filter(successors, func(other archive.Listed) bool {
		return other.Manifest.Replaces != nil && other.Manifest.Replaces.Segment == segment.Segment
	}), err
}

// savedByEarlierTrims has the records that a run wrote again before it died, or failed to delete the segment.
// They expire from there. To write them once more would double the copies with each such run.
func (d *segmentDecider) savedByEarlierTrims(ctx context.Context, segment archive.Listed) (map[recordCopy]bool, error) {
	successors, err := d.rewritesOf(ctx, segment)
	if err != nil {
		return nil, err
	}
	known, err := d.knownAmong(ctx, segment.Archive.Name, namesOf(successors)...)
	if err != nil {
		return nil, err
	}
	saved := map[recordCopy]bool{}
	for _, successor := range successors {
		err := checkAgainstLog(successor, known[successor.Segment]).Each(ctx, func(record retention.Record) error {
			saved[copyOf(record)] = true
			return ctx.Err()
		})
		if archive.Unreadable(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	return saved, nil
}
