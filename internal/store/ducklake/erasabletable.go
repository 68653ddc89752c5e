package ducklake

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// erasableTable is what one table still stores of its deleted rows and dropped columns. It is read from the catalog alone.
type erasableTable struct {
	erasureRules
	catalog.Layout
	// dropped are the table's dropped columns, by id.
	dropped map[int64]catalog.Column
	// files are in the order of their ids.
	files   []*erasableFile
	inlined []erasableInlined
	// hasStaleStatistics is set if the table's statistics may have a value of a row that is gone.
	hasStaleStatistics bool
}

// erasableFile is a data file that has lost rows, has left its table, or has a dropped column.
//
// A compaction ends a file without deleting its rows: it copies them to a successor, under the same row ids.
// Older snapshots go on reading the old file. So a row that is erased from a successor is erased from those files too, and first.
type erasableFile struct {
	catalog.FileState
	lastInsert int64
	// emptiedAt is the snapshot that deleted all the rows that it had left, or Current.
	emptiedAt int64
	// passedOn is set if a compaction ended it, or if nothing tells any more what did.
	passedOn bool
	// isSuccessor is set if it can have rows of such a file, and firstReader is then the first snapshot that can read them there.
	isSuccessor bool
	firstReader int64
	// rows has its deleted rows as far as the catalog dates them, the earliest first. columns has its dropped columns' values.
	rows    []remains
	columns map[int64]remains
	// held is set if it has rows of held people. The deleted ones among them are in heldRows, and not in rows.
	held     *heldRows
	heldRows []remains
}

// erasableInlined is one table of inlined rows.
type erasableInlined struct {
	catalog.InlinedTable
	// rows are the dead ones, by their own spans.
	rows map[catalog.Span][]catalog.InlinedRow
	// columns are the dropped ones that have values. A member of a nested column cannot be cleared here.
	columns map[catalog.Column]remains
	// heldRows are the dead rows of held people, which are not in rows.
	heldRows []remains
}

func (e erasureRules) readTable(ctx context.Context, tx catalog.Tx, table catalog.Table) (t *erasableTable, err error) {
	t = &erasableTable{erasureRules: e}
	t.Layout, err = tx.Layout(ctx, table)
	if err != nil {
		return nil, err
	}
	t.dropped = t.Columns.Lives()
	maps.DeleteFunc(t.dropped, func(_ int64, c catalog.Column) bool { return c.End >= table.End })
	if err := t.readFiles(ctx, tx); err != nil {
		return nil, err
	}
	for _, inlined := range t.Inlined {
		if err := t.readInlined(ctx, tx, inlined); err != nil {
			return nil, err
		}
	}
	t.hasStaleStatistics, err = tx.HasStaleStatistics(ctx, t.Layout)
	return t, err
}

func (t *erasableTable) readFiles(ctx context.Context, tx catalog.Tx) error {
	ids, err := tx.FilesWithDeletedRows(ctx, t.Table)
	if err != nil {
		return err
	}
	withValues, err := tx.FilesWithValues(ctx, t.Table.ID, slices.Collect(maps.Keys(t.dropped)))
	if err != nil {
		return err
	}
	states, err := tx.FileStates(ctx, t.Table, slices.AppendSeq(ids, maps.Keys(withValues)))
	if err != nil {
		return err
	}
	for _, state := range states {
		f := &erasableFile{FileState: state, lastInsert: max(state.Begin, t.lastInserts[state.ID]), emptiedAt: t.Table.End, firstReader: state.Begin}
		f.passedOn = f.End < t.Table.End && !t.isDeletion(f.End)
		if !f.passedOn {
			f.emptiedAt = min(f.End, t.Table.End)
		}
		t.files = append(t.files, f)
	}
	t.findSuccessors()
	for _, f := range t.files {
		t.dateRows(f)
		f.columns = map[int64]remains{}
		for _, id := range withValues[f.ID] {
			f.columns[id] = t.remainsOf(catalog.Span{Begin: f.Begin, End: t.dropped[id].End}, f.lastInsert)
		}
		if err := t.setHeldRowsApart(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

// predecessors are the files that passed their rows on.
func (t *erasableTable) predecessors() []*erasableFile {
	return storekit.Filter(t.files, func(f *erasableFile) bool { return f.passedOn })
}

// findSuccessors cannot tell which predecessor a file's rows came from, and so takes all that ended early enough.
func (t *erasableTable) findSuccessors() {
	all := t.predecessors()
	slices.SortFunc(all, func(a, b *erasableFile) int { return cmp.Compare(a.End, b.End) })
	// earliest has the first snapshot of any of the predecessors up to each.
	earliest := make([]int64, len(all))
	for i, p := range all {
		earliest[i] = p.Begin
		if i > 0 {
			earliest[i] = min(p.Begin, earliest[i-1])
		}
	}
	for _, f := range t.files {
		last := sort.Search(len(all), func(i int) bool { return all[i].End > f.lastInsert }) - 1
		f.isSuccessor = last >= 0 && all[last].End >= f.Begin
		if f.isSuccessor {
			f.firstReader = min(f.Begin, earliest[last])
		}
	}
}

// rowsDeletedAt are those of a file that one snapshot deleted.
func (t *erasableTable) rowsDeletedAt(f *erasableFile, snapshot int64) remains {
	return t.remainsOf(catalog.Span{Begin: f.firstReader, End: snapshot}, f.lastInsert)
}

func (t *erasableTable) dateRows(f *erasableFile) {
	snapshots := []int64{f.emptiedAt}
	for _, deletes := range f.DeleteFiles {
		snapshots = append(snapshots, deletes.Begin, max(deletes.Begin, deletes.PartialMax))
	}
	for _, deleted := range f.InlinedDeletes {
		snapshots = append(snapshots, deleted.Snapshot)
	}
	slices.Sort(snapshots)
	for _, snapshot := range slices.Compact(snapshots) {
		if snapshot != catalog.Current {
			f.rows = append(f.rows, t.rowsDeletedAt(f, snapshot))
		}
	}
	// In some formats a later delete file takes in the rows of an earlier one, and only the memos know of that.
	if len(f.rows) > 0 && f.rows[0].End == f.FirstDelete() {
		dates := t.datesOf(f)
		f.rows[0].isExact = !dates.DeletedInexact
		if dates.Deleted < f.rows[0].deleted.Unix() {
			f.rows[0].deleted = fromUnix(dates.Deleted)
		}
	}
}

func (t *erasableTable) datesOf(f *erasableFile) fileDates {
	return t.datesOfStored(catalog.Stored{ID: f.ID, TableID: t.Table.ID, Span: f.Span, FirstDelete: f.FirstDelete()}, t.newest().ID)
}

// all has every one of the file's remains.
func (f *erasableFile) all() []remains {
	return slices.AppendSeq(slices.Concat(f.rows, f.heldRows), maps.Values(f.columns))
}

// isOfUnknownFate reports whether nothing tells if the file's last rows were deleted or moved, so that they cannot be erased.
func (t *erasableTable) isOfUnknownFate(f *erasableFile) bool {
	return f.passedOn && !t.isCompaction(f.End) && f.emptiedAt == catalog.Current
}

func (t *erasableTable) readInlined(ctx context.Context, tx catalog.Tx, table catalog.InlinedTable) error {
	inlined := erasableInlined{InlinedTable: table, rows: map[catalog.Span][]catalog.InlinedRow{}, columns: map[catalog.Column]remains{}}
	written := catalog.Span{Begin: catalog.Current}
	held := t.people.inlined[table.Name]
	err := tx.EachInlinedRow(ctx, table, nil, func(row catalog.InlinedRow) error {
		span := t.within(t.Table.ID, row.Span)
		switch {
		case span.End == catalog.Current:
		case held != nil && held.versions[[2]int64{row.RowID, row.Begin}]:
			r := t.inlinedRemains(span)
			r.heldBy = held.by
			inlined.heldRows = append(inlined.heldRows, r)
		default:
			inlined.rows[span] = append(inlined.rows[span], row)
		}
		written = catalog.Span{Begin: min(written.Begin, row.Begin), End: max(written.End, row.Begin)}
		return nil
	})
	if err != nil {
		return err
	}
	for _, column := range table.Columns {
		life, isDropped := t.dropped[column.ID]
		_, parentIsDropped := t.dropped[column.Parent]
		if !isDropped || parentIsDropped {
			continue
		}
		hasValues, err := tx.HasInlinedValues(ctx, table, table.Columns.Outermost(column))
		if err != nil {
			return err
		}
		if hasValues {
			inlined.columns[column] = t.remainsOf(catalog.Span{Begin: written.Begin, End: life.End}, written.End).beside(held)
		}
	}
	t.inlined = append(t.inlined, inlined)
	return nil
}

// inlinedRemains are the inlined rows that have a span.
func (t *erasableTable) inlinedRemains(span catalog.Span) remains {
	return t.remainsOf(span, span.Begin)
}
