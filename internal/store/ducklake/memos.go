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
	// datesPrefix starts numbered memos, each with the dates of up to filesPerMemo files. Where two have a file, the later counts.
	datesPrefix  = "dates/"
	filesPerMemo = 10_000
	// departedPrefix starts a memo that earlier releases wrote for each second in which they queued files.
	// It has the earliest time at which those left their tables. The next expiry moves that into the files' dates.
	departedPrefix = "departed/"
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
	files map[int64]fileDates
	// numbers are those of the memos of dates, in order.
	numbers []int
	dropped map[string]droppedTable
	// departed has whole keys.
	departed map[string]string
}

func datesKey(number int) string { return datesPrefix + strconv.Itoa(number) }

func loadRemembered(ctx context.Context, memos retention.Memos) (r remembered, err error) {
	lists, err := storekit.LoadJSON[[]fileDates](ctx, memos, datesPrefix)
	if err != nil {
		return r, err
	}
	for key := range lists {
		number, _ := strconv.Atoi(key) // keeptil wrote it as a number
		r.numbers = append(r.numbers, number)
	}
	slices.Sort(r.numbers)
	r.files = map[int64]fileDates{}
	for _, number := range r.numbers {
		for _, dates := range lists[strconv.Itoa(number)] {
			r.files[dates.ID] = dates
		}
	}
	r.departed, err = memos.Load(ctx, departedPrefix)
	if err != nil {
		return r, err
	}
	r.dropped, err = storekit.LoadJSON[droppedTable](ctx, memos, droppedPrefix)
	return r, err
}

// earliestDeparture is the earliest that a file which was queued at a time can have left its table. It is 0 where no memo tells.
func (r remembered) earliestDeparture(queued time.Time) (earliest int64) {
	if len(r.departed) == 0 {
		return 0
	}
	for _, second := range []int64{queued.Unix(), queued.Unix() - 1} { // MySQL rounds to the nearest second
		at, err := retention.ParseTime(r.departed[departedPrefix+strconv.FormatInt(second, 10)])
		if err == nil && (earliest == 0 || at.Unix() < earliest) {
			earliest = at.Unix()
		}
	}
	return earliest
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
// Then it removes the memos that this replaces, and so forgets the files that have left the queue.
func (l *Lake) rememberBeforeExpiry(ctx context.Context, run retention.Run, snapshots []catalog.Snapshot, firstKept int64) error {
	h, err := l.readHistoryOf(ctx, run, snapshots)
	if err != nil {
		return err
	}
	hasFiles, err := l.saveDates(ctx, run, h, firstKept)
	if err != nil {
		return err
	}
	if err := l.rememberDeletions(ctx, run, h, firstKept); err != nil {
		return err
	}
	obsolete := slices.AppendSeq(storekit.Map(h.numbers, datesKey), maps.Keys(h.departed))
	for key, table := range h.dropped {
		if table.Seen.Add(droppedMemoAge).Before(run.Now) && !slices.ContainsFunc(table.Rows, func(t catalog.Table) bool { return hasFiles[t.ID] }) {
			obsolete = append(obsolete, droppedPrefix+key)
		}
	}
	err = storekit.Forget(ctx, run.Memos, obsolete...)
	for id, rows := range h.tables.Histories() {
		if h.ends[id] <= firstKept {
			err = errors.Join(err, storekit.SaveJSON(ctx, run.Memos, droppedPrefix+strconv.FormatInt(id, 10), droppedTable{Rows: rows, Seen: run.Now}))
		}
	}
	return err
}

// saveDates writes new memos for the files that have lost rows, one at a time to bound the memory. It returns those files' tables.
func (l *Lake) saveDates(ctx context.Context, run retention.Run, h history, firstKept int64) (hasFiles map[int64]bool, err error) {
	number := slices.Max(append([]int{0}, h.numbers...))
	memo := storekit.Chunker[fileDates]{MaxItems: filesPerMemo, Emit: func(files []fileDates) error {
		number++
		return storekit.SaveJSON(ctx, run.Memos, datesKey(number), files)
	}}
	hasFiles = map[int64]bool{}
	add := func(dates fileDates) error {
		if dates.Deleted == 0 {
			return nil
		}
		hasFiles[dates.Table] = true
		return memo.Add(dates, 0)
	}
	if err := l.catalog.EachStored(ctx, func(f catalog.Stored) error { return add(h.datesOfStored(f, firstKept)) }); err != nil {
		return nil, err
	}
	// The queue comes last, so that a file which enters it meanwhile is not missed.
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachQueued(ctx, func(q catalog.Queued) error {
			dates := h.datesOfQueued(q.FileID, q.Path.Text, q.Since)
			// A commit that is newer than our list of snapshots may have queued it, and then a later run can date it exactly.
			if h.files[q.FileID].Left == 0 && dates.LeftAfter == 0 && q.Since.After(h.newest().Time) {
				return nil
			}
			return add(dates)
		})
	})
	return hasFiles, memo.Finish(err)
}
