package ducklake

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// fileDates says when a file's clocks started, in Unix seconds. A clock that has not started is 0.
type fileDates struct {
	ID int64 `json:"id"`
	// Table is 0 where it is not known.
	Table int64 `json:"table,omitempty"`
	// Begin is the first snapshot that had the file, or 0 where that is not known.
	Begin int64 `json:"begin,omitempty"`
	// Written is the latest time at which any of its rows can have been written.
	Written int64 `json:"written,omitempty"`
	// Deleted is when the first of its rows was deleted, and Left when the whole file left its table.
	Deleted int64 `json:"deleted,omitempty"`
	Left    int64 `json:"left,omitempty"`
	// These are set for a time that is only the latest possible one.
	DeletedInexact bool `json:"deleted_inexact,omitempty"`
	LeftInexact    bool `json:"left_inexact,omitempty"`
	// LeftAfter is the earliest that an inexact Left can be, where that is known.
	LeftAfter int64 `json:"left_after,omitempty"`
	// Replaced is set for a file whose content a commit moved to another file, as a merge does.
	Replaced bool `json:"replaced,omitempty"`
	// Purged is set for a file that an erasure replaced. What only it has was due, and no minimum keeps that.
	Purged bool `json:"purged,omitempty"`
	// PassedOn is set for a file that a compaction ended before any of its rows was deleted. Only a lake that erases tells.
	PassedOn bool `json:"passed_on,omitempty"`
}

func fromUnix(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0).UTC()
}

// history dates a lake's files from its snapshots, and from what keeptil remembers of those that have expired.
type history struct {
	timeline
	// unbrokenSince is the oldest snapshot after which none has expired.
	unbrokenSince catalog.Snapshot
	// tables are the catalog's, and ends has the snapshot that dropped each, or Current.
	tables catalog.Tables
	ends   map[int64]int64
	// merges are the times of the snapshots that merged files, in order.
	merges []time.Time
	// knowsDeletions is set once those in the catalog have been read.
	deletions      deletions
	knowsDeletions bool
	remembered
	// people is only read for the rules on snapshots.
	people heldPeople
}

func (l *Lake) readHistory(ctx context.Context, tx catalog.Tx, run retention.Run, snapshots []catalog.Snapshot) (h history, err error) {
	h = history{unbrokenSince: firstAfterGaps(snapshots), ends: map[int64]int64{}}
	h.timeline, err = loadTimeline(ctx, run.Memos, snapshots)
	if err != nil {
		return h, err
	}
	h.tables, err = tx.Tables(ctx)
	if err != nil {
		return h, err
	}
	for _, table := range h.tables {
		h.ends[table.ID] = table.End
	}
	h.merges, err = tx.MergeTimes(ctx)
	if err != nil {
		return h, err
	}
	h.deletions, err = loadDeletions(ctx, run.Memos)
	if err != nil {
		return h, err
	}
	if err := l.readDeletions(ctx, tx, &h); err != nil {
		return h, err
	}
	h.remembered, err = loadRemembered(ctx, run.Memos)
	return h, err
}

// readHistoryOf is readHistory in a transaction of its own.
func (l *Lake) readHistoryOf(ctx context.Context, run retention.Run, snapshots []catalog.Snapshot) (history, error) {
	return catalog.Get(ctx, l.catalog, func(tx catalog.Tx, ctx context.Context) (history, error) {
		return l.readHistory(ctx, tx, run, snapshots)
	})
}

func (h history) newest() catalog.Snapshot { return h.snapshots[len(h.snapshots)-1] }

// find returns the index of a snapshot, or of the next one if it has expired.
func (h history) find(id int64) (index int, found bool) {
	return slices.BinarySearchFunc(h.snapshots, id, byID)
}

// timeOf gives a snapshot's time. For one that has expired and is not remembered, it gives that of the next, which is the latest that it can be.
func (h history) timeOf(id int64) (at time.Time, exact bool) {
	i, exact := h.find(id)
	if remembered, known := h.deletions.expired[id]; known && !exact {
		return remembered, true
	}
	return h.snapshots[min(i, len(h.snapshots)-1)].Time, exact
}

// within cuts a span off where its table was dropped.
func (h history) within(table int64, span catalog.Span) catalog.Span {
	span.End = min(span.End, cmp.Or(h.ends[table], catalog.Current))
	return span
}

// datesOfStored dates a file that the catalog has, as of a snapshot: a clock that started later is left at 0.
func (h history) datesOfStored(f catalog.Stored, asOf int64) fileDates {
	end := h.within(f.TableID, f.Span).End
	firstDelete := min(f.FirstDelete, end)
	d := h.files[f.ID]
	// A catalog that was restored from a backup gives its ids out again, and then a memo is of another file.
	if d.Table != f.TableID || firstDelete == catalog.Current || end == catalog.Current && d.Left != 0 {
		d = fileDates{ID: f.ID, Table: f.TableID}
	}
	d.Begin = f.Begin
	d.Purged = false // the memo of an erasure that was not committed
	if d.Deleted == 0 && firstDelete <= asOf {
		at, exact := h.timeOf(firstDelete)
		// A delete file goes with its last snapshot. So if the snapshot before this one has expired, there can have been an earlier delete.
		_, seesEarlier := h.find(firstDelete - 1)
		d.Deleted = at.Unix()
		d.DeletedInexact = !exact || !seesEarlier
	}
	at, exact := h.timeOf(end)
	if end <= asOf && (d.Left == 0 || exact && at.Unix() != d.Left) {
		written, _ := h.timeOf(end - 1)
		d.Written = written.Unix()
		d.Left = at.Unix()
		d.LeftInexact = !exact
		d.PassedOn = firstDelete == end && h.isCompaction(end)
	}
	return d
}

// datesOfQueued dates a file in the deletion queue. The queue itself only tells when the file entered it, which can be years after it left its table.
func (h history) datesOfQueued(id int64, path string, since time.Time) fileDates {
	d := h.files[id]
	if d.Left != 0 {
		return d
	}
	d.ID = id
	d.Replaced = !d.Purged && h.wasQueuedByCommit(path, since)
	d.Left = since.Unix()
	d.LeftInexact = !d.Replaced && !d.Purged
	if d.LeftInexact {
		d.LeftAfter = h.earliestDeparture(since)
	}
	if d.LeftInexact && !isDeleteFile(path) {
		// Another program's expiry queued it, so all of its snapshots are gone.
		d.Left = min(d.Left, h.unbrokenSince.Time.Unix())
	}
	d.Written = d.Left
	if d.Deleted == 0 {
		d.Deleted, d.DeletedInexact = d.Left, d.LeftInexact
	}
	return d
}

// wasQueuedByCommit tells the files of a merge, and a delete file that a later delete replaced, from those of an expiry.
// A commit gives its snapshot and its rows in the queue the same time.
func (h history) wasQueuedByCommit(path string, since time.Time) bool {
	_, byMerge := slices.BinarySearchFunc(h.merges, since, time.Time.Compare)
	_, byAny := slices.BinarySearchFunc(h.snapshots, since, func(s catalog.Snapshot, at time.Time) int { return s.Time.Compare(at) })
	noneHasExpired := h.unbrokenSince.ID == 0
	return byMerge || byAny && isDeleteFile(path) || noneHasExpired
}

func firstAfterGaps(all []catalog.Snapshot) catalog.Snapshot {
	first := len(all) - 1
	for first > 0 && all[first-1].ID == all[first].ID-1 {
		first--
	}
	return all[first]
}

// isDeleteFile reports whether a file only has the positions of deleted rows, and none of a table's values.
func isDeleteFile(path string) bool {
	return strings.HasSuffix(path, "-delete.parquet") || strings.HasSuffix(path, ".puffin")
}
