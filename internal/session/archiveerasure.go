package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// ArchiveErasureStage is the stage that takes people out of a store's segments.
const ArchiveErasureStage = retention.ErasureRule + ".archives"

// archiveErasure has an item for each segment, which counts the records that go or are cleared. A batch's Scope is its archive.
// The records that must stay are further items, whose IDs go on after the segment's name.
type archiveErasure struct{ *Session }

func (e archiveErasure) Info() retention.StageInfo {
	info := retention.StageInfo{Name: ArchiveErasureStage, Erases: true}
	if len(e.personalArchives()) > 0 {
		info.Rules = []retention.Rule{{Name: ArchiveErasureStage, Action: retention.Delete, Summary: "archived records of the people whose erasure is requested"}}
	}
	return info
}

func (e archiveErasure) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	eraser := e.newSegmentEraser(ctx, run)
	for _, config := range e.personalArchives() {
		catalog, err := e.segmentsIn(ctx, config.Name)
		if err != nil { // the store's own erasure can go on
			run.Failf("archive_unread", "%v", err)
			continue
		}
		batch := retention.Batch{Rule: ArchiveErasureStage, Scope: config.Name, Facts: map[string]string{"archive": config.Name}}
		batcher := storekit.Batcher{Batch: batch, Size: erasureBatchSize, Emit: emit}
		for _, segment := range catalog {
			items, err := eraser.decide(ctx, segment)
			if err != nil {
				return err
			}
			for _, item := range items {
				if err := batcher.Add(item); err != nil {
					return err
				}
			}
		}
		if err := batcher.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// erasureBatchSize is small, since each item is a whole segment to rewrite, and a new hold waits for the batch.
const erasureBatchSize = 10

func (e archiveErasure) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return expiry(e).Look(ctx, batch)
}

func (e archiveErasure) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	eraser := e.newSegmentEraser(ctx, run)
	return retention.Applier{Check: eraser.Check, Act: eraser.Act}, nil
}

type segmentEraser struct {
	*segmentDecider
	persons []retention.Person
	byStore map[string]retention.People
}

func (s *Session) newSegmentEraser(ctx context.Context, run retention.Run) *segmentEraser {
	return &segmentEraser{segmentDecider: s.newSegmentDecider(ctx, run), persons: s.erasing, byStore: map[string]retention.People{}}
}

// fate is the plan's decision on one record, and its Data once it is cleared.
func (r *recordReader) fate(record retention.Record) (item retention.Item, cleared []byte, selected bool, err error) {
	hit, cleared, err := r.read(record)
	if err != nil || len(hit.By) == 0 {
		return item, nil, false, err
	}
	run := r.run
	run.Erasing = r.people
	run.Holds = r.holding.Holds
	item, selected = personal.Decide(run, hit, item)
	return item, cleared, selected, nil
}

// decide gives no items for a segment that cannot be read. The search says so, and keeps the request open.
func (e *segmentEraser) decide(ctx context.Context, segment archive.Listed) (items []retention.Item, err error) {
	reader, err := e.readerOf(ctx, segment, e.persons, e.byStore)
	if err != nil || reader == nil {
		return nil, err
	}
	return itemsOf(ctx, segment.Entry, reader)
}

// itemsOf counts the records that a segment's readers select. The item of those that are due comes first.
func itemsOf(ctx context.Context, segment archive.Entry, readers ...*recordReader) (items []retention.Item, err error) {
	byReason := map[string]retention.Item{}
	for _, reader := range readers {
		err := reader.segment.Each(ctx, func(record retention.Record) error {
			item, _, selected, err := reader.fate(record)
			if selected {
				item.Count = byReason[item.Reason].Count + 1
				byReason[item.Reason] = item
			}
			return cmp.Or(err, ctx.Err())
		})
		if archive.Unreadable(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	for i, reason := range slices.Sorted(maps.Keys(byReason)) {
		item := byReason[reason]
		item.ID = retention.ID(segment.Segment)
		item.Time = segment.ArchivedAt
		if item.Status != retention.Due {
			item.ID += retention.ID("#" + strconv.Itoa(i))
		}
		items = append(items, item)
	}
	return items, nil
}

// listed returns those of a batch's segments that are there, as the state knows them.
func (e *segmentEraser) listed(ctx context.Context, batch retention.Batch) (archive.Catalog, error) {
	a, entries, err := expiry{e.Session}.entries(ctx, batch)
	if err != nil {
		return nil, err
	}
	listed, err := a.Describe(ctx, entries)
	if err != nil {
		return nil, err
	}
	known, err := e.knownAmong(ctx, a.Name, namesOf(listed)...)
	for i, segment := range listed {
		listed[i].Owner = known[segment.Segment].Store
	}
	return listed, err
}

// Check drops a segment of which more would go than was planned, since it is rewritten whole. The next plan has it again.
func (e *segmentEraser) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	listed, err := e.listed(ctx, batch)
	if err != nil {
		return batch, err
	}
	var checked []retention.Item
	for _, segment := range listed {
		items, err := e.decide(ctx, segment)
		if err != nil {
			return batch, err
		}
		checked = append(checked, dueWithin(batch, items)...)
	}
	return batch.With(checked), nil
}

// dueWithin returns a segment's due item, unless it has grown beyond the planned one.
func dueWithin(planned retention.Batch, items []retention.Item) []retention.Item {
	if len(items) == 0 || items[0].Status != retention.Due || !planned.Includes(planned.With(items[:1])) {
		return nil
	}
	return items[:1]
}

// Act deletes a segment only once another, with all that stays of it, is verified and recorded.
func (e *segmentEraser) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	listed, err := e.listed(ctx, batch)
	if err != nil {
		return batch, err
	}
	for _, segment := range listed {
		err = errors.Join(err, e.erase(ctx, segment))
	}
	return batch, err
}

// erasedFilter tells a segment's readers that it no longer has all that was archived.
const erasedFilter = "without what was erased on request"

func (e *segmentEraser) erase(ctx context.Context, segment archive.Listed) error {
	reader, err := e.readerOf(ctx, segment, e.persons, e.byStore)
	if err != nil || reader == nil {
		return err
	}
	origin := e.origin(archive.RuleOf(segment.Segment))
	origin.Store = segment.Store
	origin.Kind = reader.store.Kind
	filter := erasedFilter
	if segment.Manifest != nil {
		origin = segment.Manifest.Origin
		earlier := strings.TrimSuffix(strings.TrimSuffix(segment.Manifest.Filter, erasedFilter), "; ")
		filter = strings.TrimPrefix(earlier+"; "+erasedFilter, "; ")
	}
	erased := map[retention.ID]bool{}
	m, err := e.RewriteSegment(ctx, segment, origin, filter, func(record retention.Record) (retention.Record, bool) {
		item, cleared, selected, err := reader.fate(record)
		if err != nil || !selected || item.Status != retention.Due {
			return record, true
		}
		erased[record.ID] = erased[record.ID] || cleared == nil
		record.Data = cleared
		return record, cleared != nil
	})
	if err != nil {
		return err
	}
	if err := errors.Join(e.carryVersions(ctx, segment, m, erased), e.forgetRestoredRecords(ctx, origin.Identity, erased)); err != nil {
		return err
	}
	if err := e.recordDeletes(ctx, segment.Archive, []archive.Listed{segment}); err != nil {
		return err
	}
	return segment.Archive.Erase(ctx, []string{segment.Segment})
}
