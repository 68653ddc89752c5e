package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

const (
	// ExpiryStage is the stage that deletes a store's old segments.
	ExpiryStage     = "archives"
	expiryBatchSize = 500
)

// expiry is the last stage of a store that has segments. As one of the store's stages
// it is bound by that store's lease, limits, holds and markers. A batch's Scope is its archive.
type expiry struct{ *Session }

func expiryRule(archive string) string { return ExpiryStage + "." + archive }

func (e expiry) Info() retention.StageInfo {
	info := retention.StageInfo{Name: ExpiryStage}
	for _, a := range e.expiring {
		info.Rules = append(info.Rules, retention.Rule{
			Name: expiryRule(a.Name), Action: retention.Delete, Summary: "segments in archive " + a.Name + " that were archived more than " + a.Keep.String() + " ago",
		})
	}
	return info
}

func (e expiry) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	for _, config := range e.expiring {
		batch := retention.Batch{Rule: expiryRule(config.Name), Scope: config.Name, Facts: map[string]string{"archive": config.Name}}
		old, err := e.pastKeep(ctx, run, &batch)
		if err != nil { // apply deletes nothing without its archive, but must still enforce holds and rescue data
			run.Failf("archive_unread", "%v", err)
			continue
		}
		if err := emit(batch); err != nil {
			return err
		}
		batch.Covered = 0
		for entries := range slices.Chunk(old, expiryBatchSize) {
			items, err := e.decide(ctx, run, config.Name, entries)
			if err != nil {
				return err
			}
			if err := emit(batch.With(items)); err != nil {
				return err
			}
		}
	}
	return nil
}

// pastKeep lists the store's segments that are old enough to go, and counts all of them as covered.
func (e expiry) pastKeep(ctx context.Context, run retention.Run, batch *retention.Batch) (old []archive.Entry, err error) {
	a, err := e.archive(ctx, batch.Scope)
	if err != nil {
		return nil, err
	}
	known, err := e.knownSegments(ctx, a.Name)
	if err != nil {
		return nil, err
	}
	strays := map[string]int{}
	for entry, err := range a.List(ctx) {
		if err != nil {
			return nil, err
		}
		segment, written := known[entry.Segment]
		due := a.PastKeep(entry.ArchivedAt, run.Now)
		if written && e.owns(segment) || !written && entry.Store == e.Config.Name {
			batch.Covered++
			if due {
				old = append(old, entry)
			}
		} else if due && !written && !e.InPolicy(entry.Store) {
			strays[entry.Store]++
		}
	}
	for _, store := range slices.Sorted(maps.Keys(strays)) {
		run.Warnf("stray_segments", "archive %s has %d segments past its keep under %s/; they stay, since this state did not write them and the policy has no such store",
			a.Name, strays[store], store)
	}
	return old, nil
}

// decide marks the segments that a hold or an obligation keeps.
func (e expiry) decide(ctx context.Context, run retention.Run, name string, entries []archive.Entry) ([]retention.Item, error) {
	a, err := e.archive(ctx, name)
	if err != nil {
		return nil, err
	}
	all, err := e.Holds(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := a.Describe(ctx, entries)
	if err != nil {
		return nil, err
	}
	items := make([]retention.Item, len(listed))
	for i, segment := range listed {
		// The segment may be of a store that had this name before, or that has another by now.
		holds := run.Holds.All()
		for _, h := range all {
			if h.Active() && h.Identity != e.Identity && (h.Store == segment.Store || segment.Manifest != nil && h.Identity == segment.Manifest.Identity) {
				holds = append(holds, h.Hold)
			}
		}
		item := retention.Item{ID: retention.ID(segment.Segment), Time: segment.ArchivedAt, Bytes: &segment.Bytes}
		items[i], err = segment.CheckHolds(ctx, item, retention.NewHolds(holds...))
		if err != nil {
			return nil, err
		}
		minimum, obliged := e.keepingSegment(segment, run.Now)
		if obliged && items[i].Status == retention.Due {
			items[i] = item.Block(minimum.Reason())
		}
	}
	return items, nil
}

func segmentNames(batch retention.Batch) []string {
	names := make([]string, len(batch.Items))
	for i, item := range batch.Items {
		names[i] = string(item.ID)
	}
	return names
}

func (e expiry) find(ctx context.Context, batch retention.Batch) (*archive.Archive, map[string]archive.Entry, error) {
	a, err := e.archive(ctx, batch.Scope)
	if err != nil {
		return nil, nil, err
	}
	found, err := a.Find(ctx, segmentNames(batch))
	return a, found, err
}

func (e expiry) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if _, err := e.Policy.Archive(batch.Scope); err != nil {
		return batch, nil //nolint:nilerr // the archive has left the policy, so nothing is seen to be gone
	}
	_, found, err := e.find(ctx, batch)
	return batch.Keep(func(item retention.Item) bool { return found[string(item.ID)].Segment != "" }), err
}

func (e expiry) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := expirer{e, run}
	return retention.Applier{Check: a.Check, Act: a.Act}, nil
}

type expirer struct {
	expiry
	run retention.Run
}

func (e expirer) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a, found, err := e.find(ctx, batch)
	if err != nil {
		return batch, err
	}
	var old []archive.Entry
	for _, name := range segmentNames(batch) {
		if entry, there := found[name]; there && a.PastKeep(entry.ArchivedAt, e.Run.Now) {
			old = append(old, entry)
		}
	}
	items, err := e.decide(ctx, e.Run, a.Name, old)
	return batch.With(items), err
}

func (e expirer) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a, err := e.archive(ctx, batch.Scope)
	if err != nil {
		return batch, err
	}
	return batch, a.Delete(ctx, segmentNames(batch))
}

// forgetExpired goes with an outcome, so that the state knows a segment for exactly as long as it should exist.
func forgetExpired(ctx context.Context, tx state.Tx, stage string, done retention.Batch) error {
	if stage != ExpiryStage {
		return nil
	}
	return tx.ForgetSegments(ctx, done.Scope, segmentNames(done))
}
