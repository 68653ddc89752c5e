package ducklake

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// snapshotRules says what keeps a snapshot, and so the files and rows in it. It asks the same functions as the plan does.
type snapshotRules struct {
	history
	expiry Expiry
	minAge retention.Duration
	run    retention.Run
	// minimums leave out those on live rows.
	minimums retention.Minimums
	// spared names the keep rule of each snapshot that has one, by its index.
	spared map[int]string
	// kept are the snapshots that a rule or a minimum keeps, and pinned those of them that no time frees. Both leave out the newest.
	kept, pinned []int64
	held         heldSnapshots
}

func newSnapshotRules(h history, job Job, run retention.Run) snapshotRules {
	r := snapshotRules{history: h, expiry: *job.Expire, minAge: job.MinAge, run: run, spared: keep.Spared(job.Expire.Keep, h.snapshots, timeOf, run.Now)}
	r.minimums = historyMinimums(run)
	for i, s := range h.snapshots[:len(h.snapshots)-1] {
		keepers := r.keepersAt(i)
		if len(keepers) > 0 {
			r.kept = append(r.kept, s.ID)
		}
		if retention.FreeAt(keepers, run.Now).IsZero() {
			r.pinned = append(r.pinned, s.ID)
		}
	}
	r.held = resolveHolds(run.Holds, h.tables).withPeople(h.people).onSnapshots(h.snapshots)
	return r
}

// keepersAt are all that stand in the way of expiring the snapshot at an index, apart from holds.
func (r snapshotRules) keepersAt(i int) (keepers []retention.Keeper) {
	s := r.snapshots[i]
	if s == r.newest() {
		return append(r.windows(s.Time), retention.Keeper{Kind: retention.ByRule, Name: "the newest snapshot is never expired"})
	}
	times := timesOfSnapshot(r.snapshots, i)
	rule := r.spared[i]
	switch rule {
	case "":
	case keep.TimeTravel: // a query reads it up to the time of the next
		until := retention.Latest(r.expiry.Keep.TimeTravel.After(times.Deleted), r.run.Now.Add(time.Nanosecond))
		keepers = append(keepers, retention.Keeper{Kind: retention.ByRule, Name: keyTimeTravel, Until: until})
	default:
		keepers = append(keepers, retention.Keeper{Kind: retention.ByRule, Name: "snapshots." + rule})
	}
	return slices.Concat(keepers, r.windows(s.Time), r.minimums.Keepers(times, r.run.Now))
}

// windows are the ages that a snapshot of a time has yet to reach.
func (r snapshotRules) windows(made time.Time) []retention.Keeper {
	keepers := r.expiry.OlderThan.Keepers(r.run, keyOlderThan, made)
	if !r.minAge.IsZero() {
		keepers = append(keepers, keep.Cutoff{Age: &r.minAge}.Keepers(r.run, keyMinAge, made)...)
	}
	return keepers
}

// keepersOfSpan are those of the last snapshot in a span that has any, and of the last that no time frees.
func (r snapshotRules) keepersOfSpan(span catalog.Span) (keepers []retention.Keeper) {
	for _, ids := range [][]int64{r.pinned, r.kept} {
		if id, found := span.LastOf(ids); found {
			i, _ := r.find(id)
			keepers = append(keepers, r.keepersAt(i)...)
		}
	}
	return keepers
}

// lifeOfStored is that of data which the snapshots of one span can read, in a file or table that those of another have.
func (r snapshotRules) lifeOfStored(readable, stored catalog.Span) life {
	l := life{surely: r.held.periodOf(readable), atMost: r.lifeOf(stored).atMost}
	if l.surely.isEmpty() && readable.Begin < readable.End {
		l.surely = r.lifeOf(readable).surely
	}
	return l
}

// maxHoldsNamed bounds what is said of one file, which can be in the snapshots of thousands of holds.
const maxHoldsNamed = 5

// applyHolds takes the same two spans. A held snapshot that can read the data is one of its names. Any other only shares a place with it.
func (r snapshotRules) applyHolds(f *retention.Finding, readable, stored catalog.Span) {
	for _, s := range r.held.within(r.held.named, readable, maxHoldsNamed) {
		if !s.hold.Covers(f.Names...) {
			f.Names = append(f.Names, r.held.name(s.end-1))
		}
	}
	var told []string
	addNeighbours := func(span catalog.Span, place string) {
		for _, s := range r.held.within(r.held.kept, span, maxHoldsNamed) {
			if !slices.Contains(told, s.hold.Name) && !s.hold.Covers(f.Names...) {
				told = append(told, s.hold.Name)
				f.Keepers = append(f.Keepers, retention.Neighbour(s.hold.Name, place))
			}
		}
	}
	addNeighbours(readable, "snapshot")
	addNeighbours(stored, "file")
}

// timesOfSnapshot bounds the clocks of the rows in the snapshot at an index, which is not the newest.
// None was written after it, and any of them can have been deleted by the next.
//
// In a lake, keep_at_least is how long time travel reaches a row, unless it covers the live rows of a rule.
// So every minimum binds all that can end time travel or destroy what is left of it: expiry, the deletion queue and the
// option that makes DuckDB expire. Compaction keeps every snapshot's rows, and an orphan was never in a snapshot.
func timesOfSnapshot(all []catalog.Snapshot, i int) retention.Times {
	made := all[i].Time
	return retention.Times{Created: made, LastActivity: made, Deleted: retention.Latest(made, all[i+1].Time)}
}
