package ducklake

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// In a lake, keep_at_least is how long time travel reaches a row, whichever of the store's rules it covers.
// So every minimum binds all that can end time travel or destroy what is left of it: expiry, the deletion queue and the
// option that makes DuckDB expire. Compaction keeps every snapshot's rows, and an orphan was never in a snapshot.

// timesOfSnapshot bounds the clocks of the rows in the snapshot at an index, which is not the newest.
// None was written after it, and any of them can have been deleted by the next.
func timesOfSnapshot(all []catalog.Snapshot, i int) retention.Times {
	made := all[i].Time
	return retention.Times{Created: made, LastActivity: made, Deleted: latest(made, all[i+1].Time)}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }

// firstAfterGaps is the oldest snapshot after which none has expired.
func firstAfterGaps(all []catalog.Snapshot) catalog.Snapshot {
	first := len(all) - 1
	for first > 0 && all[first-1].ID == all[first].ID-1 {
		first--
	}
	return all[first]
}

// minimumAgainstExpiry finds a minimum that DuckDB would break by expiring snapshots of an age.
// It does not spare the last snapshot before a delete, so no age is safe for a minimum that counts from there.
func minimumAgainstExpiry(run retention.Run, age retention.Duration) (retention.Minimum, bool) {
	for _, m := range run.Minimums {
		if m.From == retention.FromDeleted || age.Before(run.Now).After(m.Length.Before(run.Now)) {
			return m, true
		}
	}
	return retention.Minimum{}, false
}

// holdsOnlyPositions reports whether a file is a delete file, which has none of a table's rows.
func holdsOnlyPositions(place blob.Place) bool {
	return strings.HasSuffix(place.Key, "-delete.parquet") || strings.HasSuffix(place.Key, ".puffin")
}

// queueGuard keeps the queued files of snapshots that expired before a minimum allowed it: by DuckDB's
// own functions, or before the obligation was written. Such a file is the last copy of its rows.
type queueGuard struct {
	*census
	run retention.Run
	// firstKept is the oldest snapshot after which none has expired. Its ID is 0 if none ever has, or if there is no minimum.
	firstKept catalog.Snapshot
	// merges are the times of the merges, in order.
	merges  []time.Time
	expired timesBySecond
}

func (c *census) guardQueue(ctx context.Context, run retention.Run) (g queueGuard, err error) {
	g = queueGuard{census: c, run: run}
	if len(run.Minimums) == 0 {
		return g, nil
	}
	snapshots, err := c.catalog.SnapshotsInTurn(ctx)
	if err != nil {
		return g, err
	}
	g.firstKept = firstAfterGaps(snapshots)
	g.merges, err = catalog.Get(ctx, c.catalog, catalog.Tx.MergeTimes)
	if err != nil {
		return g, err
	}
	slices.SortFunc(g.merges, time.Time.Compare)
	g.expired, err = loadTimesBySecond(ctx, run.Memos, expiredPrefix)
	return g, err
}

// apply blocks the due files that a minimum keeps.
func (g queueGuard) apply(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	if g.firstKept.ID == 0 {
		return batch, nil
	}
	suspects := batch.Keep(func(item retention.Item) bool {
		_, kept := g.keeping(item, item.Time)
		return kept
	})
	// A file's rows are no younger than the file, which settles most cases.
	found, err := g.storage.stat(ctx, placesOf(suspects))
	if err != nil || len(found) == 0 {
		return batch, err
	}
	items := slices.Clone(batch.Items)
	for i, item := range items {
		object, there := found[placeOf(item)]
		if !there {
			continue
		}
		if object.Modified.Unix() <= 0 { // storage gives no time
			object.Modified = item.Time
		}
		m, kept := g.keeping(item, object.Modified)
		if kept {
			items[i] = item.Block(m.Reason())
		}
	}
	return batch.With(items), nil
}

// keeping finds a minimum that may cover the rows of a queued file, which was written by some time.
func (g queueGuard) keeping(item retention.Item, written time.Time) (retention.Minimum, bool) {
	place, queued := placeOf(item), item.Time
	// A merge stamps its snapshot and its entries in the queue alike, and their rows are in the new file.
	_, merged := slices.BinarySearchFunc(g.merges, queued, time.Time.Compare)
	// A file that the plan's own expiry will queue has been judged with its snapshots.
	inQueue := g.files[digestOf(place)].unsized()
	if item.Status != retention.Due || merged || !inQueue || holdsOnlyPositions(place) {
		return retention.Minimum{}, false
	}
	left := earliest(queued, g.firstKept.Time)
	created := earliest(left, written)
	expired := g.expired.at(queued)
	if len(expired) > 0 {
		created = earliest(created, latest(expired...))
	}
	return g.run.Minimums.Keeping(retention.Times{Created: created, LastActivity: created, Deleted: left}, g.run.Now)
}
