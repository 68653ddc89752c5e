package session

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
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
		summary := "copies in archive " + a.Name + " whose holds have been released"
		if a.Keep != nil {
			summary = "segments in archive " + a.Name + " that were archived more than " + a.Keep.String() + " ago, and the copies of released holds"
		}
		info.Rules = append(info.Rules, retention.Rule{Name: expiryRule(a.Name), Action: retention.Delete, Summary: summary})
	}
	return info
}

func (e expiry) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	decider := e.newSegmentDecider(ctx, run)
	defer decider.report()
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
		if len(old) > 0 {
			versioning := e.archives[config.Name].Versioning(ctx)
			versioning.Warn(run)
			batch = versioning.Mark(batch)
		}
		batch.Covered = 0
		for entries := range slices.Chunk(old, expiryBatchSize) {
			items, err := decider.decide(ctx, config.Name, entries)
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

// pastKeep lists the store's segments that are old enough to go, with the hold copies once a hold has been released.
// It counts all of them as covered.
func (e expiry) pastKeep(ctx context.Context, run retention.Run, batch *retention.Batch) (old []archive.Entry, err error) {
	a, err := e.archive(ctx, batch.Scope)
	if err != nil {
		return nil, err
	}
	var known map[string]state.Segment
	err = e.State.Read(ctx, func(tx state.Tx) (err error) {
		known, err = tx.Segments(ctx, a.Name)
		return err
	})
	if err != nil {
		return nil, err
	}
	anyReleased := len(e.ended) > 0 || slices.ContainsFunc(e.OwnHolds, func(h state.Hold) bool { return !h.Active() })
	strays := map[string]int{}
	for entry, err := range a.List(ctx) {
		if err != nil {
			return nil, err
		}
		segment, written := known[entry.Segment]
		due := a.PastKeep(entry.ArchivedAt, run.Now)
		if written && e.owns(segment) || !written && entry.Store == e.Config.Name {
			batch.Covered += max(segment.Parts, 1)
			// Only its manifest tells whether a segment that the state does not know has older parts, from the same day.
			mayBeDueInPart := segment.Parts > 0 && a.PastKeep(segment.MergedFrom, run.Now) || !written && a.PastKeep(dayOf(entry.ArchivedAt), run.Now)
			if due || mayBeDueInPart || anyReleased && archive.IsHoldCopy(entry.Segment) {
				old = append(old, entry)
			}
		} else if due && !written && !e.InPolicy(entry.Store) {
			strays[entry.Store]++
		}
	}
	for _, store := range slices.Sorted(maps.Keys(strays)) {
		run.Warnf("stray_segments", "Archive %s will keep %d segments past its keep under %s/, since neither this state nor the policy knows that store. Delete them by hand if nobody needs them.",
			a.Name, strays[store], store)
	}
	return old, nil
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

// entries returns those of a batch's segments that are there.
func (e expiry) entries(ctx context.Context, batch retention.Batch) (a *archive.Archive, entries []archive.Entry, err error) {
	a, found, err := e.find(ctx, batch)
	for _, name := range segmentNames(batch) {
		if entry, there := found[name]; there {
			entries = append(entries, entry)
		}
	}
	return a, entries, err
}

func (e expiry) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if _, err := e.Policy.Archive(batch.Scope); err != nil {
		return batch, nil //nolint:nilerr // the archive has left the policy, so nothing is seen to be gone
	}
	_, found, err := e.find(ctx, batch)
	return batch.Keep(func(item retention.Item) bool { return found[string(item.ID)].Segment != "" }), err
}

func (e expiry) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	a := expirer{expiry: e, decider: e.newSegmentDecider(ctx, run)}
	return retention.Applier{Check: a.Check, Act: a.Act}, nil
}

type expirer struct {
	expiry
	decider *segmentDecider
}

func (e expirer) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a, entries, err := e.entries(ctx, batch)
	if err != nil {
		return batch, err
	}
	items, err := e.decider.decide(ctx, batch.Scope, entries)
	// More parts of a merged segment are due than were planned if a hold has ended since. The next plan has it again.
	items = storekit.Filter(items, func(item retention.Item) bool {
		return item.Count == 0 || batch.Includes(batch.With([]retention.Item{item}))
	})
	return a.Versioning(ctx).Mark(batch.With(items)), err
}

// Act deletes a segment that has held or unexpired records only once another, with just those, is verified and recorded.
func (e expirer) Act(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	a, entries, err := e.entries(ctx, batch)
	if err != nil {
		return batch, err
	}
	listed, err := a.Describe(ctx, entries)
	if err != nil {
		return batch, err
	}
	staysInPart := map[string]bool{}
	for _, item := range batch.Items {
		staysInPart[string(item.ID)] = item.Version == rewriteFirst
	}
	var going []archive.Listed
	var failures error
	for _, segment := range listed {
		var err error
		if staysInPart[segment.Segment] && segment.IsMerged() {
			err = e.decider.keepUnexpired(ctx, segment)
		} else if staysInPart[segment.Segment] {
			err = e.decider.keepHeld(ctx, segment)
		}
		if err == nil {
			going = append(going, segment)
		}
		failures = cmp.Or(failures, err)
	}
	err = errors.Join(e.recordDeletes(ctx, a, going), e.forgetVersions(ctx, going))
	if err == nil {
		err = a.Delete(ctx, namesOf(going))
	}
	return batch, errors.Join(failures, err)
}

// forgetExpired goes with an outcome, so that the state knows a segment for exactly as long as it should exist.
func forgetExpired(ctx context.Context, tx state.Tx, stage string, done retention.Batch) error {
	if stage != ExpiryStage && stage != ArchiveErasureStage {
		return nil
	}
	return tx.ForgetSegments(ctx, done.Scope, segmentNames(done))
}
