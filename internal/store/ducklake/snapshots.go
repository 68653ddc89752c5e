package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// snapshotStage expires snapshots, oldest first. It touches no file.
type snapshotStage struct{ *Lake }

const snapshotPrefix = "snapshot/"

func snapshotName(id int64) string { return snapshotPrefix + strconv.FormatInt(id, 10) }

// SnapshotID reads the id of an item of the snapshots stage. It is -1 for any other.
func SnapshotID(item retention.Item) int64 {
	id, err := strconv.ParseInt(strings.TrimPrefix(string(item.ID), snapshotPrefix), 10, 64)
	if err != nil {
		return -1
	}
	return id
}

// lastBatch is the Data of the batch that also sweeps what was dead before.
var lastBatch = json.RawMessage(`{"last":true}`)

func (s snapshotStage) Info() retention.StageInfo {
	return s.info(StageSnapshots, retention.Unlink, func() string { return s.job.Expire.String() })
}

// selection is the snapshots that the rule selects, out of all. saved counts those that each keep rule spared.
type selection struct {
	all    []catalog.Snapshot
	chosen []*catalog.Snapshot
	saved  map[string]int
	held   heldSnapshots
	people heldPeople
}

func (s snapshotStage) decide(ctx context.Context, run retention.Run) (v selection, err error) {
	v.all, err = s.catalog.SnapshotsInTurn(ctx)
	if err != nil {
		return v, err
	}
	tables, err := catalog.Get(ctx, s.catalog, catalog.Tx.Tables)
	if err == nil && run.HeldPeople.Len() > 0 && (s.job.Expire.OlderThan.IsSet() || len(s.job.Expire.Versions) > 0) {
		v.people, err = catalog.Get(ctx, s.catalog, func(tx catalog.Tx, ctx context.Context) (heldPeople, error) { return s.readHeldPeople(ctx, tx, run) })
	}
	v.chosen, v.saved = s.job.Expire.choose(v.all, run.Now)
	v.held = resolveHolds(run.Holds, tables).withPeople(v.people).onSnapshots(v.all)
	return v, err
}

// withStatus marks a chosen snapshot's item as held or blocked, if it is.
func (s snapshotStage) withStatus(run retention.Run, v *selection, snapshot catalog.Snapshot, item retention.Item) retention.Item {
	by, held := v.held.keeping(snapshot.ID)
	if held {
		return item.Hold(by.hold.Name)
	}
	if len(run.Minimums) > 0 {
		i, _ := slices.BinarySearchFunc(v.all, snapshot.ID, byID)
		m, kept := historyMinimums(run).Keeping(timesOfSnapshot(v.all, i), run.Now)
		if kept {
			return item.Block(m.Reason())
		}
	}
	cannotHarmWriters := s.job.Direct && s.catalog.GuardsWriters()
	if !cannotHarmWriters && s.job.isUnderMinAge(run, snapshot.Time) {
		return item.Block(s.job.minAgeReason())
	}
	return item
}

// remaining are the snapshots that are left once those of a selection that are due have expired.
func (s snapshotStage) remaining(run retention.Run, v selection) (ids sqlrows.IDs) {
	chosen := v.chosen
	for _, snapshot := range v.all {
		isChosen := len(chosen) > 0 && chosen[0].ID == snapshot.ID
		if isChosen {
			chosen = chosen[1:]
		}
		if !isChosen || s.withStatus(run, &v, snapshot, retention.Item{}).Status != retention.Due {
			ids = append(ids, snapshot.ID)
		}
	}
	return ids
}

func (s snapshotStage) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scan(StageSnapshots, longBatchSize, emit, func(out *storekit.Batcher) error {
		v, err := s.decide(ctx, run)
		if err != nil {
			return err
		}
		s.advise(run, v)
		out.Batch.Covered = int64(len(v.all))
		remaining := s.remaining(run, v)
		if len(remaining) < len(v.all) {
			s.afterExpiry = remaining
		}
		err = s.takeInventoryDuring(ctx, run.Now, len(v.all), func() error {
			s.lookAhead(run, v)
			return s.addItems(run, v, out)
		})
		if err != nil {
			return err
		}
		erases, err := s.expiryErases(ctx, s.afterExpiry)
		s.plansErasure = s.plansErasure || erases
		return err
	})
}

func (s snapshotStage) addItems(run retention.Run, v selection, out *storekit.Batcher) error {
	var noBytes int64
	for i, snapshot := range v.chosen {
		if i == len(v.chosen)-1 {
			out.Batch.Data = lastBatch
		}
		item := retention.Item{ID: retention.ID(snapshotName(snapshot.ID)), Time: snapshot.Time, Bytes: &noBytes}
		if err := out.Add(s.withStatus(run, &v, *snapshot, item)); err != nil {
			return err
		}
	}
	return nil
}

func (s snapshotStage) advise(run retention.Run, v selection) {
	expiry := s.job.Expire
	for _, rule := range slices.Sorted(maps.Keys(v.saved)) {
		run.Infof("spared", "%s spares %d of the snapshots that are old enough to go", rule, v.saved[rule])
	}
	sparing := expiry.Keep.String()
	if sparing != "" && !expiry.OlderThan.IsSet() {
		run.Warnf("nothing_expires", "No snapshot will expire, since %s only spares snapshots. Add older_than: 0s to expire all the others.", sparing)
	}
	newest := v.all[len(v.all)-1].ID
	for _, id := range expiry.Versions {
		if _, known := slices.BinarySearchFunc(v.all, id, byID); !known {
			run.Warnf("unknown_snapshot", "Snapshot %d will be skipped, since the lake does not have it. Check the id with `keeptil ducklake snapshots`.", id)
		} else if id == newest {
			run.Warnf("newest_snapshot", "Snapshot %d will stay, since the newest is never expired. Try again after the lake's next commit.", id)
		}
	}
}

func byID(s catalog.Snapshot, id int64) int { return int(s.ID - id) }

// Look returns the snapshots that the catalog still has.
func (s snapshotStage) Look(ctx context.Context, batch retention.Batch) (left retention.Batch, err error) {
	span := catalog.Span{Begin: SnapshotID(batch.Items[0]), End: SnapshotID(batch.Items[len(batch.Items)-1]) + 1}
	err = s.catalog.Read(ctx, func(tx catalog.Tx) error {
		// Usually all of the span is there or none of it, and a count shows that.
		count, err := tx.CountSnapshots(ctx, span)
		switch {
		case err != nil || count == span.End-span.Begin:
			left = batch
			return err
		case count == 0:
			left = batch.With(nil)
			return nil
		}
		there, err := tx.SnapshotsIn(ctx, span)
		left = batch.Keep(func(item retention.Item) bool {
			_, found := slices.BinarySearchFunc(there, SnapshotID(item), byID)
			return found
		})
		return err
	})
	return left, err
}

// prepare saves what the catalog is about to forget, while its server maps its pages. It reports whether the expiry calls for a scrub.
func (s snapshotStage) prepare(ctx context.Context, run retention.Run, v selection, timeline timeline) (erases bool, err error) {
	var mapping errgroup.Group
	if len(v.chosen) > longBatchSize {
		mapping.Go(func() error { return s.catalog.MapPages(ctx) })
	}
	defer func() { err = errors.Join(err, mapping.Wait()) }()
	last, _ := slices.BinarySearchFunc(v.all, v.chosen[len(v.chosen)-1].ID, byID)
	if err := s.rememberBeforeExpiry(ctx, run, v.all, v.all[last+1].ID); err != nil {
		return false, err
	}
	remaining := s.remaining(run, v)
	erases, err = s.expiryErases(ctx, remaining)
	return erases, errors.Join(err, timeline.saveBeforeExpiry(ctx, run.Memos, remaining))
}

func (s snapshotStage) Open(ctx context.Context, run retention.Run) (retention.Applier, error) {
	if err := s.remember(ctx, run); err != nil {
		return retention.Applier{}, err
	}
	// Deciding once will do: new snapshots can only make the keep rules spare fewer old ones.
	v, err := s.decide(ctx, run)
	if err != nil {
		return retention.Applier{}, err
	}
	timeline, err := loadTimeline(ctx, run.Memos, v.all)
	heldRows := v.held.onDeadRows(timeline.expiredSpans())
	v.people.addDeadRows(heldRows, v.held)
	var after int64
	prepared, erases := false, false
	return retention.Applier{
		Check: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			batch, err := s.Look(ctx, batch)
			items := batch.Items[:0]
			for _, planned := range batch.Items {
				i, chosen := slices.BinarySearchFunc(v.chosen, SnapshotID(planned), func(s *catalog.Snapshot, id int64) int { return byID(*s, id) })
				if chosen && v.chosen[i].Time.Equal(planned.Time) {
					items = append(items, s.withStatus(run, &v, *v.chosen[i], planned))
				}
			}
			return batch.With(items), err
		},
		Act: func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
			expiry := catalog.Expiry{Thorough: batch.Data != nil, After: after, Held: heldRows, Now: run.Clock()}
			for _, item := range batch.Items {
				expiry.Snapshots = append(expiry.Snapshots, SnapshotID(item))
				if item.Time.After(run.Now.Add(-catalog.TombstoneAge)) {
					expiry.Recent = append(expiry.Recent, SnapshotID(item))
				}
			}
			if !prepared {
				var err error
				erases, err = s.prepare(ctx, run, v, timeline)
				if err != nil {
					return batch, err
				}
				prepared = true
			}
			err := s.catalog.Write(ctx, func(tx catalog.Tx) error {
				if err := s.noteExpiry(ctx, tx, len(expiry.Snapshots), erases); err != nil {
					return err
				}
				return tx.Expire(ctx, expiry)
			})
			if err == nil {
				after = expiry.Snapshots[len(expiry.Snapshots)-1]
			}
			return batch, err
		},
	}, err
}
