package ducklake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
)

// erasureWork is what is due in one table. It is part of an item's Data.
type erasureWork struct {
	// Files are in order.
	Files      []int64                `json:"files,omitempty"`
	Inlined    map[string]inlinedWork `json:"inlined,omitempty"`
	Statistics bool                   `json:"statistics,omitempty"`
}

type inlinedWork struct {
	// Rows are the spans of the rows that go.
	Rows    []catalog.Span `json:"rows,omitempty"`
	Columns []string       `json:"columns,omitempty"`
}

func (w erasureWork) isEmpty() bool { return len(w.Files)+len(w.Inlined) == 0 && !w.Statistics }

func (w erasureWork) has(file int64) bool {
	_, found := slices.BinarySearch(w.Files, file)
	return found
}

// within leaves out all that a plan did not have.
func (w erasureWork) within(planned erasureWork) erasureWork {
	both := erasureWork{Files: storekit.Filter(w.Files, planned.has), Inlined: map[string]inlinedWork{}, Statistics: w.Statistics && !planned.isEmpty()}
	for name, work := range w.Inlined {
		spans := map[catalog.Span]bool{}
		for _, span := range planned.Inlined[name].Rows {
			spans[span] = true
		}
		work.Rows = storekit.Filter(work.Rows, func(span catalog.Span) bool { return spans[span] })
		work.Columns = storekit.Filter(work.Columns, func(column string) bool { return slices.Contains(planned.Inlined[name].Columns, column) })
		if len(work.Rows)+len(work.Columns) > 0 {
			both.Inlined[name] = work
		}
	}
	return both
}

// erasurePlan is the decision on one table.
type erasurePlan struct {
	work erasureWork
	// kept are the parts that are due, and held or blocked. Each is an item of its own.
	kept []retention.Item
	// obstacle stops all of the work.
	obstacle string
}

// addressOf names a file in a plan.
func (l *Lake) addressOf(path catalog.Path) string {
	return (&inventory{Lake: l}).reference(0, path).place.String()
}

const (
	unknownFate   = "nothing tells whether its last rows were deleted or moved to another file, since snapshot %d has expired"
	nestedInlined = "inlined rows have the dropped member %q of a nested column, which only `keeptil ducklake flush-inlined-data` can move to a file"
)

func (l *Lake) planErasure(ctx context.Context, t *erasableTable) (plan erasurePlan) {
	plan.work = erasureWork{Inlined: map[string]inlinedWork{}, Statistics: t.hasStaleStatistics}
	files := purge.NewTable(t.Layout, l.storage)
	l.readFooters(ctx, files, t.toRewrite(t.isDue)...)
	for _, f := range t.files {
		if t.isAboutToExpire(t.within(t.Table.ID, f.Span)) {
			continue
		}
		item := retention.Item{ID: retention.ID(l.addressOf(f.Path)), Bytes: &f.Size}
		if !slices.ContainsFunc(f.all(), t.isDue) {
			plan.keep(t, item, f.all()...)
			if t.isOfUnknownFate(f) && t.isDue(t.rowsDeletedAt(f, f.End)) {
				plan.add(item.Block(fmt.Sprintf(unknownFate, f.End)))
			}
			continue
		}
		var obstacle error
		if !t.goesWhole(f) {
			obstacle = l.obstacleTo(ctx, files, f.FileState)
		}
		if obstacle != nil {
			plan.add(item.Block(obstacle.Error()))
		} else {
			plan.work.Files = append(plan.work.Files, f.ID)
		}
	}
	predecessors := storekit.Map(t.predecessorsIn(plan.work), func(f *erasableFile) catalog.FileState { return f.FileState })
	l.readFooters(ctx, files, predecessors...)
	for _, f := range predecessors {
		if err := l.obstacleTo(ctx, files, f); err != nil {
			plan.obstacle = fmt.Sprintf("%q may have the same rows, and %v", l.addressOf(f.Path), err)
		}
	}
	for _, inlined := range t.inlined {
		plan.addInlined(t, inlined)
	}
	return plan
}

func (p *erasurePlan) add(item retention.Item) {
	if len(p.kept) == 0 || p.kept[len(p.kept)-1].ID != item.ID {
		p.kept = append(p.kept, item)
	}
}

// keep adds an item if only a hold or an obligation stands in the way of some of its remains.
func (p *erasurePlan) keep(t *erasableTable, item retention.Item, all ...remains) {
	for _, r := range all {
		decided, selected := t.decide(r, item)
		if selected && decided.Status != retention.Due {
			p.add(decided)
			return
		}
	}
}

func (p *erasurePlan) addInlined(t *erasableTable, inlined erasableInlined) {
	var work inlinedWork
	item := retention.Item{ID: retention.ID("ducklake_" + inlined.Name), Bytes: new(int64(0))}
	spans := slices.SortedFunc(maps.Keys(inlined.rows), func(a, b catalog.Span) int { return slices.Compare([]int64{a.End, a.Begin}, []int64{b.End, b.Begin}) })
	for _, span := range spans {
		r := t.inlinedRemains(span)
		switch {
		case t.isAboutToExpire(span):
		case t.isDue(r):
			work.Rows = append(work.Rows, span)
		default:
			p.keep(t, item, r)
		}
	}
	p.keep(t, item, inlined.heldRows...)
	for _, column := range inlined.Columns {
		r, isDropped := inlined.columns[column]
		switch {
		case !isDropped:
		case !t.isDue(r):
			p.keep(t, item, r)
		case column.Parent != catalog.NoParent:
			p.add(item.Block(fmt.Sprintf(nestedInlined, column.Name)))
		default:
			work.Columns = append(work.Columns, column.Name)
		}
	}
	if len(work.Rows)+len(work.Columns) > 0 {
		p.work.Inlined[inlined.Name] = work
	}
}

// goesWhole reports whether none of a file's rows stays, so that it need not be written again.
func (t *erasableTable) goesWhole(f *erasableFile) bool { return f.held == nil && t.hasEnded(f) }

// hasEnded reports whether all of a file's rows may go, but for those of held people.
func (t *erasableTable) hasEnded(f *erasableFile) bool {
	return f.emptiedAt != catalog.Current && t.mayGo(t.rowsDeletedAt(f, f.emptiedAt))
}

// losesRows reports whether the work takes rows from a file, and not only columns.
func (t *erasableTable) losesRows(work erasureWork, f *erasableFile) bool {
	return work.has(f.ID) && slices.ContainsFunc(f.rows, func(r remains) bool { return t.mayGo(t.rowsDeletedAt(f, r.End)) })
}

// predecessorsIn are the files that may have copies of the rows that the work takes from others.
func (t *erasableTable) predecessorsIn(work erasureWork) []*erasableFile {
	latest := int64(-1)
	for _, f := range t.files {
		if f.isSuccessor && t.losesRows(work, f) {
			latest = max(latest, f.lastInsert)
		}
	}
	return storekit.Filter(t.predecessors(), func(f *erasableFile) bool {
		goesAnyway := work.has(f.ID) && t.goesWhole(f)
		return f.End <= latest && !goesAnyway
	})
}

// filesIn are all that the work may replace. A successor is all that says which rows must leave its predecessors, so they come before it.
func (t *erasableTable) filesIn(work erasureWork) []*erasableFile {
	files := storekit.Filter(t.predecessorsIn(work), func(f *erasableFile) bool { return !work.has(f.ID) })
	files = append(files, storekit.Filter(t.files, func(f *erasableFile) bool { return work.has(f.ID) })...)
	slices.SortStableFunc(files, func(a, b *erasableFile) int { return cmp.Compare(a.End, b.End) })
	return files
}

// bytesIn is the size of the files that the work may replace. They stay in the deletion queue for its grace.
func (t *erasableTable) bytesIn(work erasureWork) (size int64) {
	for _, f := range t.filesIn(work) {
		size += f.Size
		for _, deletes := range f.DeleteFiles {
			size += deletes.Size
		}
	}
	return size
}

// isLeft reports whether the catalog still has any of what the work was to take.
func (w erasureWork) isLeft(ctx context.Context, tx catalog.Tx, id int64) (bool, error) {
	tables, err := tx.Tables(ctx)
	rows := tables.Histories()[id]
	if err != nil || len(rows) == 0 {
		return false, err
	}
	layout, err := tx.Layout(ctx, rows[len(rows)-1])
	if err != nil {
		return false, err
	}
	files, err := tx.FileStates(ctx, layout.Table, w.Files)
	if err != nil || len(files) > 0 {
		return true, err
	}
	for _, inlined := range layout.Inlined {
		isLeft, err := w.Inlined[inlined.Name].isLeft(ctx, tx, layout.Table, inlined)
		if err != nil || isLeft {
			return true, err
		}
	}
	if !w.Statistics {
		return false, nil
	}
	return tx.HasStaleStatistics(ctx, layout)
}

func (w inlinedWork) isLeft(ctx context.Context, tx catalog.Tx, table catalog.Table, inlined catalog.InlinedTable) (isLeft bool, err error) {
	if len(w.Rows)+len(w.Columns) == 0 {
		return false, nil
	}
	columns := storekit.Filter(inlined.Columns, func(c catalog.Column) bool { return c.Parent == catalog.NoParent && slices.Contains(w.Columns, c.Name) })
	spans := map[catalog.Span]bool{}
	for _, span := range w.Rows {
		spans[span] = true
	}
	err = tx.EachInlinedRow(ctx, inlined, columns, func(row catalog.InlinedRow) error {
		isLeft = isLeft || spans[catalog.Span{Begin: row.Begin, End: min(row.End, table.End)}]
		for _, value := range row.Values {
			isLeft = isLeft || value.Valid
		}
		return nil
	})
	return isLeft, err
}
