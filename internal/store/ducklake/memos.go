package ducklake

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// An expiry makes the catalog forget when rows were deleted, and which table a queued file was of.
// Without these memos a late run would make overdue files look new, and a dropped table look gone.
const (
	// datesPrefix starts a memo for each stretch of idsPerMemo file ids.
	datesPrefix = "dates/"
	idsPerMemo  = 25_000
	// droppedPrefix starts a memo for each dropped table.
	droppedPrefix = "dropped/"
	// droppedMemoAge is how long that memo outlasts the table's files, so that explain can tell when they went.
	droppedMemoAge = 30 * retention.Day
)

// droppedTable is a table under all of its names.
type droppedTable struct {
	Rows catalog.Tables `json:"rows"`
	// Seen is when it was last in the catalog.
	Seen time.Time `json:"seen"`
}

// remembered is the memos, read.
type remembered struct {
	files     map[int64]fileDates
	stretches []string
	dropped   map[string]droppedTable
}

func loadRemembered(ctx context.Context, memos retention.Memos) (r remembered, err error) {
	stretches, err := storekit.LoadJSON[[]fileDates](ctx, memos, datesPrefix)
	if err != nil {
		return r, err
	}
	r.files = map[int64]fileDates{}
	for key, files := range stretches {
		r.stretches = append(r.stretches, key)
		for _, dates := range files {
			r.files[dates.ID] = dates
		}
	}
	r.dropped, err = storekit.LoadJSON[droppedTable](ctx, memos, droppedPrefix)
	return r, err
}

// withForgotten adds the tables that only the memos have to those of a catalog.
func (r remembered) withForgotten(tables catalog.Tables) catalog.Tables {
	inCatalog := tables.Histories()
	all := slices.Clone(tables)
	for _, key := range slices.Sorted(maps.Keys(r.dropped)) {
		rows := r.dropped[key].Rows
		if len(rows) > 0 && inCatalog[rows[0].ID] == nil {
			all = append(all, rows...)
		}
	}
	return all
}

// rememberBeforeExpiry saves what the catalog will forget when the snapshots before one expire.
// It also removes the memos of the files that have left the queue.
func (l *Lake) rememberBeforeExpiry(ctx context.Context, run retention.Run, snapshots []catalog.Snapshot, firstKept int64) error {
	h, err := catalog.Get(ctx, l.catalog, func(tx catalog.Tx, ctx context.Context) (history, error) {
		return readHistory(ctx, tx, run, snapshots)
	})
	if err != nil {
		return err
	}
	stretches := map[int64][]fileDates{}
	hasFiles := map[int64]bool{}
	add := func(dates fileDates) {
		if dates.Deleted != 0 {
			stretches[dates.ID/idsPerMemo] = append(stretches[dates.ID/idsPerMemo], dates)
			hasFiles[dates.Table] = true
		}
	}
	if err := l.catalog.EachStored(ctx, func(f catalog.Stored) { add(h.datesOfStored(f, firstKept)) }); err != nil {
		return err
	}
	// The queue comes last, so that a file which enters it meanwhile is not missed.
	newest := snapshots[len(snapshots)-1]
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachQueued(ctx, -1, func(q catalog.Queued) error {
			dates := h.datesOfQueued(q.FileID, q.Path.Text, q.Since)
			// A commit that is newer than our list of snapshots may have queued it, and then a later run can date it exactly.
			if h.files[q.FileID].Left != 0 || !q.Since.After(newest.Time) {
				add(dates)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}

	var obsolete []string
	for _, key := range h.stretches {
		stretch, _ := strconv.ParseInt(key, 10, 64) // keeptil wrote it as a number
		if stretches[stretch] == nil {
			obsolete = append(obsolete, datesPrefix+key)
		}
	}
	for key, table := range h.dropped {
		if table.Seen.Add(droppedMemoAge).Before(run.Now) && !slices.ContainsFunc(table.Rows, func(t catalog.Table) bool { return hasFiles[t.ID] }) {
			obsolete = append(obsolete, droppedPrefix+key)
		}
	}
	err = storekit.Forget(ctx, run.Memos, obsolete...)
	for stretch, files := range stretches {
		err = errors.Join(err, storekit.SaveJSON(ctx, run.Memos, datesPrefix+strconv.FormatInt(stretch, 10), files))
	}
	for id, rows := range h.tables.Histories() {
		if h.ends[id] <= firstKept {
			err = errors.Join(err, storekit.SaveJSON(ctx, run.Memos, droppedPrefix+strconv.FormatInt(id, 10), droppedTable{Rows: rows, Seen: run.Now}))
		}
	}
	return err
}
