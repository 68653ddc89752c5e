package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// mergeStage puts a day's small segments into a few large ones.
const mergeStage = ExpiryStage + ".merge"

const (
	// fewestMerged is the number of segments from which a merge is worth reading and writing their records again.
	fewestMerged = 8
	// mergedAtOnce ends a plan at the end of a day, so that a backlog does not keep the store's lease for hours.
	mergedAtOnce = 20_000
	// mergeDelay is how long after its end a day is merged. Until then, a reader of the last hour opens only small segments.
	mergeDelay = time.Hour
)

// merging has an item for each small segment, and a batch for each segment that they become. A batch's Scope is its archive.
// It keeps every record, so neither a hold nor an obligation stops it.
type merging struct{ *Session }

func mergeRule(archive string) string { return expiryRule(archive) + ".merge" }

// crowdedArchives are those in which the store has enough segments for a merge.
func (s *Session) crowdedArchives() []policy.Archive {
	return storekit.Filter(s.Policy.Archives, func(a policy.Archive) bool {
		return a.Merges && slices.ContainsFunc(s.owners, func(owner state.SegmentOwner) bool {
			return owner.Archive == a.Name && owner.Identity == s.Identity && s.owns(owner.Segment) && owner.HasOthers && owner.Count >= fewestMerged
		})
	})
}

func (m merging) Info() retention.StageInfo {
	info := retention.StageInfo{Name: mergeStage}
	for _, a := range m.crowdedArchives() {
		summary := "small segments in archive " + a.Name + ", which become a few for each day"
		info.Rules = append(info.Rules, retention.Rule{Name: mergeRule(a.Name), Action: retention.Rewrite, Summary: summary, Harmless: true})
	}
	return info
}

// mergeSize bounds a merged segment.
type mergeSize struct{ bytes, records int64 }

// mergeSizeFor is smaller where runs are frequent, since each run on a merged segment's last day writes what is left of it again.
func mergeSizeFor(a *archive.Archive, interval time.Duration) mergeSize {
	if a.Keep != nil && interval > 0 && interval < time.Hour {
		return mergeSize{bytes: 2 << 20, records: 25_000}
	}
	return mergeSize{bytes: 16 << 20, records: 250_000}
}

func (m merging) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	for _, config := range m.crowdedArchives() {
		a, err := m.archive(ctx, config.Name)
		if err != nil { // as with expiry, apply must still enforce holds and rescue data
			run.Failf("archive_unread", "%v", err)
			continue
		}
		if err := m.scanArchive(ctx, run, a, emit); err != nil {
			return err
		}
	}
	return nil
}

// scanArchive goes by the index. It takes the newest day first, so that no old day that cannot be merged holds up the new ones.
func (m merging) scanArchive(ctx context.Context, run retention.Run, a *archive.Archive, emit retention.Emit) error {
	size := mergeSizeFor(a, run.Interval)
	days, err := m.daysToMerge(ctx, run, a, size)
	if err != nil || len(days) == 0 {
		return err
	}
	obstacle := a.MergeObstacle(ctx)
	if obstacle != "" {
		run.Infof("not_merged", "the small segments in archive %s are not merged, since %s", a.Name, obstacle)
		return nil
	}
	planned := 0
	for i, day := range days {
		// Two days are more than one day adds, so a backlog always shrinks.
		if planned >= mergedAtOnce && i >= 2 {
			break
		}
		groups, err := m.groupsOf(ctx, a, day, size)
		if err != nil {
			return err
		}
		for _, group := range groups {
			// The day may have moved to a cold storage class, or be encrypted to an earlier key. Check tells of damage.
			err := group[:1].Verify(ctx)[0]
			if _, isDamaged := errors.AsType[archive.DamageError](err); err != nil && !isDamaged {
				run.Infof("not_merged", "some small segments in archive %s are not merged, since they cannot be read", a.Name)
				continue
			}
			planned += len(group)
			batch := retention.Batch{Rule: mergeRule(a.Name), Scope: a.Name, Facts: map[string]string{"archive": a.Name}}
			if err := emit(batch.With(storekit.Map(group, mergeItem))); err != nil {
				return err
			}
		}
	}
	return nil
}

func mergeItem(segment archive.Listed) retention.Item {
	return retention.Item{ID: retention.ID(segment.Segment), Time: segment.ArchivedAt, Bytes: &segment.Bytes}
}

// daysToMerge leaves out a day that is not over, and one that is about to expire.
func (m merging) daysToMerge(ctx context.Context, run retention.Run, a *archive.Archive, size mergeSize) (days []time.Time, err error) {
	err = m.State.Read(ctx, func(tx state.Tx) error {
		days, err = tx.CrowdedDays(ctx, a.Name, m.Identity, fewestMerged, size.bytes/fewestMerged)
		return err
	})
	return storekit.Filter(days, func(day time.Time) bool {
		return !day.Add(retention.Day+mergeDelay).After(run.Now) && !a.PastKeep(day, run.Now.Add(retention.Day))
	}), err
}

// groupsOf divides a day's small segments into those that are to become one.
func (m merging) groupsOf(ctx context.Context, a *archive.Archive, day time.Time, size mergeSize) ([]archive.Catalog, error) {
	var rows []state.IndexedSegment
	err := m.State.Read(ctx, func(tx state.Tx) (err error) {
		rows, err = tx.SegmentsOfDay(ctx, a.Name, day)
		return err
	})
	if err != nil {
		return nil, err
	}
	// A rewrite keeps its segment's time. Two of one time are what a killed run left, and the next finishes it.
	byTime := storekit.GroupBy(rows, func(row state.IndexedSegment) string { return archive.FolderOf(row.Name) + row.ArchivedAt.String() })
	var groups []*mergeGroup
	filling := map[archive.MergeKey]*mergeGroup{}
	for _, row := range rows {
		manifest := indexedManifest(row)
		isAlone := len(byTime[archive.FolderOf(row.Name)+row.ArchivedAt.String()]) == 1
		if manifest == nil || !isAlone || row.Identity != m.Identity || !m.owns(row.Segment) {
			continue
		}
		key, canMerge := a.MergeKeyOf(*manifest)
		if !canMerge || row.Bytes > size.bytes/fewestMerged || manifest.Records > size.records/fewestMerged {
			continue
		}
		if filling[key] == nil || !filling[key].hasRoomFor(*manifest, size) {
			filling[key] = &mergeGroup{}
			groups = append(groups, filling[key])
		}
		entry := archive.Entry{Segment: row.Name, ArchivedAt: row.ArchivedAt, Bytes: row.Bytes}
		filling[key].add(archive.Listed{Archive: a, Entry: entry, Manifest: manifest})
	}
	groups = storekit.Filter(groups, func(g *mergeGroup) bool { return len(g.segments) >= fewestMerged })
	return storekit.Map(groups, func(g *mergeGroup) archive.Catalog { return g.segments }), nil
}

type mergeGroup struct {
	segments archive.Catalog
	mergeSize
}

func (g *mergeGroup) hasRoomFor(m archive.Manifest, size mergeSize) bool {
	return g.bytes+m.Bytes <= size.bytes && g.records+m.Records <= size.records && len(g.segments) < retention.MaxBatchItems
}

func (g *mergeGroup) add(segment archive.Listed) {
	g.segments = append(g.segments, segment)
	g.bytes += segment.Manifest.Bytes
	g.records += segment.Manifest.Records
}

func (m merging) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return expiry(m).Look(ctx, batch)
}

func (m merging) Open(ctx context.Context, _ retention.Run) (retention.Applier, error) {
	for _, config := range m.crowdedArchives() {
		a, err := m.archive(ctx, config.Name)
		if err == nil {
			err = m.indexEarlierSegments(ctx, a)
		}
		if err != nil {
			return retention.Applier{}, err
		}
	}
	merger := &merger{merging: m}
	return retention.Applier{Check: merger.Check, Act: merger.Act}, nil
}

type merger struct {
	merging
	// checked are the segments that Check has read, until they are merged.
	checked archive.Catalog
}

// Check keeps the segments that are as the log has them, and can be read to their end.
func (m *merger) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	m.checked = nil
	a, err := m.archive(ctx, batch.Scope)
	if err != nil {
		return batch, err
	}
	canMerge, err := m.canMergeIn(ctx, a)
	if err != nil || !canMerge {
		return batch.With(nil), err
	}
	sources, err := m.sourcesOf(ctx, batch)
	if err != nil {
		return batch, err
	}
	var intact archive.Catalog
	for i, err := range sources.Verify(ctx) {
		if damage, ok := errors.AsType[archive.DamageError](err); ok {
			m.Run.Warnf("damaged_segment", "Segment %s of archive %s is damaged (%s), so it will not be merged. Run `keeptil archive verify` to check the others.",
				damage.Segment, damage.Archive, damage.Problem)
		} else if err == nil {
			intact = append(intact, sources[i])
		} else if !archive.Unreadable(err) {
			return batch, err
		}
	}
	if len(intact) < 2 || !areAlike(intact) {
		return batch.With(nil), nil
	}
	m.checked = intact
	return batch.With(storekit.Map(intact, mergeItem)), nil
}

// canMergeIn is false where a merge could leave both its sources and its segment.
func (m *merger) canMergeIn(ctx context.Context, a *archive.Archive) (bool, error) {
	if a.RefusesDeletes {
		m.Run.Warnf("not_merged", "The small segments in archive %s will not be merged, since keeptil may not delete there. Allow it to, or set merge: false on the archive.", a.Name)
		return false, nil
	}
	unfinished, err := m.ownMerges(ctx)
	isBehind := slices.ContainsFunc(unfinished, func(merge state.Merge) bool { return merge.Archive == a.Name })
	return a.Merges && !isBehind && a.MergeObstacle(ctx) == "", err
}

// sourcesOf returns those of a batch's segments that are there and that the state knows, oldest first.
func (m *merger) sourcesOf(ctx context.Context, batch retention.Batch) (sources archive.Catalog, err error) {
	a, entries, err := expiry(m.merging).entries(ctx, batch)
	if err != nil {
		return nil, err
	}
	listed, err := a.Describe(ctx, entries)
	if err != nil {
		return nil, err
	}
	known, err := m.knownAmong(ctx, a.Name, segmentNames(batch)...)
	for _, segment := range listed {
		row := known[segment.Segment]
		if row.Identity == m.Identity {
			sources = append(sources, checkAgainstLog(segment, row))
		}
	}
	return sources.Sorted(), err
}

// areAlike asks of the manifests what Scan asked of the index.
func areAlike(segments archive.Catalog) bool {
	first := segments[0]
	want, _ := first.Archive.MergeKeyOf(*first.Manifest)
	return !slices.ContainsFunc(segments, func(segment archive.Listed) bool {
		key, canMerge := segment.Archive.MergeKeyOf(*segment.Manifest)
		return !canMerge || key != want || !dayOf(segment.ArchivedAt).Equal(dayOf(first.ArchivedAt))
	})
}

func dayOf(at time.Time) time.Time { return at.Truncate(retention.Day) }

// Act deletes the small segments only once the merged one is verified and recorded.
func (m *merger) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	var err error
	if len(m.checked) > 0 {
		err = m.writeMerged(ctx, m.checked)
	}
	if err == nil {
		m.checked = nil // an Act that is tried again has only the deletes left
	}
	return batch, errors.Join(err, m.finishMerges(ctx))
}
