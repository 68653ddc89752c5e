package session

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// rewriteFirst is the Version of a due segment that has held or unexpired records too.
const rewriteFirst = "rewrite"

// heldFilter tells a segment's readers that it no longer has all that was archived.
const heldFilter = "only the records that were under a legal hold when the others expired"

// segmentDecider says what becomes of segments, under the holds as they were when it was first asked.
type segmentDecider struct {
	*Session
	run      retention.Run
	segments func() (archive.Catalog, error)
	// all are the state's holds, on every store, by their ids.
	all      func() (map[string]state.Hold, error)
	holdings map[segmentSource]archive.Holding
	// former are the stores that have left the policy, as far as they have been needed.
	former map[string]policy.Store
	// rewritten adds up the segments that are due in part.
	rewritten archive.Split
}

// segmentSource is the store that wrote a segment. Only its name is known where there is no manifest.
type segmentSource struct{ store, kind, identity string }

func (s *Session) newSegmentDecider(ctx context.Context, run retention.Run) *segmentDecider {
	all := func() (map[string]state.Hold, error) {
		holds, err := s.Holds(ctx)
		byID := map[string]state.Hold{}
		for _, h := range holds {
			byID[h.ID] = h
		}
		return byID, err
	}
	return &segmentDecider{
		Session: s, run: run, segments: s.SegmentsOnce(ctx), all: sync.OnceValues(all),
		holdings: map[segmentSource]archive.Holding{}, former: map[string]policy.Store{},
	}
}

// holdingOf has the holds that bear on a segment. It may be of a store that had this name before, or that has another by now.
func (d *segmentDecider) holdingOf(ctx context.Context, segment archive.Listed) (archive.Holding, error) {
	source := segmentSource{store: segment.Store, kind: d.Config.Kind}
	if segment.Manifest != nil {
		source.kind = segment.Manifest.Kind
		source.identity = segment.Manifest.Identity
	}
	if holding, known := d.holdings[source]; known {
		return holding, nil
	}
	all, err := d.all()
	if err != nil {
		return archive.Holding{}, err
	}
	store, err := d.storeOf(ctx, segment)
	if err != nil {
		return archive.Holding{}, err
	}
	hasLeft := !d.InPolicy(store.Name)
	var elsewhere []state.Hold
	for _, id := range slices.Sorted(maps.Keys(all)) {
		h := all[id]
		onItsStore := h.Store == source.store || h.Identity != "" && h.Identity == source.identity
		// A hold on a person is in every store, also in one that had left before it was placed.
		if h.Active() && (h.Identity != d.Identity && onItsStore || hasLeft && isOnPerson(h.Hold)) {
			elsewhere = append(elsewhere, h)
		}
	}
	holding := archive.Holding{Holds: HoldsOf(elsewhere)}
	// A store that has left the policy may be this one under a former name and address, but not if it was of another kind.
	if source.kind == d.Config.Kind {
		holding, err = d.holdingByKind(ctx, d.run.Holds.With(holding.Holds), d.segments)
	}
	holding = d.withPersonNames(holding, store)
	if err == nil {
		d.holdings[source] = holding
	}
	return holding, err
}

// decide returns an item for each segment whose time is over.
func (d *segmentDecider) decide(ctx context.Context, name string, entries []archive.Entry) (items []retention.Item, err error) {
	a, err := d.archive(ctx, name)
	if err != nil {
		return nil, err
	}
	listed, err := a.Describe(ctx, entries)
	if err != nil {
		return nil, err
	}
	for _, segment := range listed {
		over, err := d.isOver(ctx, segment)
		if err != nil {
			return nil, err
		}
		if !over {
			continue
		}
		itemOf := d.itemOf
		if segment.IsMerged() {
			itemOf = d.mergedItemOf
		}
		item, err := itemOf(ctx, segment)
		if err != nil {
			return nil, err
		}
		// A copy that another hold has taken over is not due at all.
		if item.Status != retention.Held || !archive.IsHoldCopy(segment.Segment) {
			items = append(items, item)
		}
	}
	return items, nil
}

// isOver reports whether a segment, or a part of it, has had its time: the archive's keep, or for a hold's copies, the hold.
func (d *segmentDecider) isOver(ctx context.Context, segment archive.Listed) (bool, error) {
	pastKeep := segment.Archive.PastKeep(segment.FirstArchivedAt(), d.run.Now)
	if !archive.IsHoldCopy(segment.Segment) && !pastKeep && segment.File == "" {
		// A run that died while it deleted a trimmed segment has left the manifest.
		rewrites, err := d.rewritesOf(ctx, segment)
		return len(rewrites) > 0, err
	}
	if !archive.IsHoldCopy(segment.Segment) {
		return pastKeep, nil
	}
	// It may be the last copy of what the application has since destroyed.
	if _, obliged := d.keepingSegment(segment, d.run.Now); obliged {
		return false, nil
	}
	// Nothing says whose holds it was for. Only one that this state wrote is known to have no others.
	if segment.Manifest == nil {
		known, err := d.knownAmong(ctx, segment.Archive.Name, segment.Segment)
		return pastKeep || known[segment.Segment].Name != "", err
	}
	all, err := d.all()
	holds := storekit.Map(segment.Manifest.Holds, func(id string) state.Hold { return all[id] })
	if slices.ContainsFunc(holds, func(h state.Hold) bool { return h.ID == "" }) {
		return pastKeep, err // another state placed that hold, and nobody here knows whether it has ended
	}
	return slices.ContainsFunc(holds, func(h state.Hold) bool { return !h.Active() }), err
}

func (d *segmentDecider) itemOf(ctx context.Context, segment archive.Listed) (retention.Item, error) {
	item := retention.Item{ID: retention.ID(segment.Segment), Time: segment.ArchivedAt, Bytes: &segment.Bytes}
	holding, err := d.holdingOf(ctx, segment)
	if err != nil {
		return item, err
	}
	split, err := holding.Split(ctx, segment)
	minimum, obliged := d.keepingSegment(segment, d.run.Now)
	locks := storekit.Filter(segment.Locks(ctx), func(lock retention.Keeper) bool { return lock.Keeps(d.run.Now) })
	switch {
	case split.Held > 0 && split.Free == 0:
		return item.Hold(split.Hold), err
	case split.Obstacle != "":
		return item.Block(split.Obstacle), err
	case obliged:
		return item.Block(minimum.Reason()), err
	case len(locks) > 0:
		return item.Block(locks[0].Name), err
	case split.Held > 0:
		item.Version = rewriteFirst
		item.Bytes = nil // what is freed is known only once the held records are compressed again
		d.rewritten.Held += split.Held
		d.rewritten.Free += split.Free
	}
	return item, err
}

// report tells a plan's reader that some due segments do not go whole.
func (d *segmentDecider) report() {
	if d.rewritten.Held > 0 {
		d.run.Infof("segments_rewritten", "some due segments are written again first, so that %d held records stay and %d others go", d.rewritten.Held, d.rewritten.Free)
	}
}

// keepHeld writes a segment's held records to a new one.
func (d *segmentDecider) keepHeld(ctx context.Context, segment archive.Listed) error {
	holding, err := d.holdingOf(ctx, segment)
	if err != nil {
		return err
	}
	origin := d.origin(archive.RuleOf(segment.Segment))
	if segment.Manifest != nil {
		origin = segment.Manifest.Origin
	}
	isCopy := archive.IsHoldCopy(segment.Segment)
	holds := map[string]bool{}
	var versions []version
	err = segment.Each(ctx, func(record retention.Record) error {
		hold, held := holding.Covering(record)
		if held && isCopy {
			holds[hold.ID] = true
			versions = append(versions, versionOf(record))
		}
		return nil
	})
	if err != nil {
		return err
	}
	origin.Holds = slices.Sorted(maps.Keys(holds))
	filter := heldFilter
	if isCopy {
		filter = ""
	}
	m, err := d.RewriteSegment(ctx, segment, origin, filter, func(record retention.Record) (retention.Record, bool) {
		_, held := holding.Covering(record)
		return record, held
	})
	if err != nil || m == nil {
		return err
	}
	return d.rememberVersions(ctx, segment.Archive.Name, *m, versions)
}
