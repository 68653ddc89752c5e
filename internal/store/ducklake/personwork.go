package ducklake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// personItem is the Data of an item of people's rows. One of its fields is set. An item's ID has no path, since a folder's name can be a value.
type personItem struct {
	File       *int64           `json:"file,omitempty"`
	Inlined    string           `json:"inlined,omitempty"`
	Rows       []inlinedErasure `json:"rows,omitempty"`
	Statistics bool             `json:"statistics,omitempty"`
}

// inlinedErasure deletes one version of an inlined row, or clears some of its columns.
type inlinedErasure struct {
	RowID int64   `json:"id"`
	Begin int64   `json:"begin"`
	Clear []int64 `json:"clear,omitempty"`
}

func personItemOf(item retention.Item) (data personItem) {
	_ = json.Unmarshal(item.Data, &data) // an item that is kept has none
	return data
}

// fileErasure is what leaves one data file.
type fileErasure struct {
	file    catalog.FileState
	deletes *roaring64.Bitmap
	nulls   map[int32]*roaring64.Bitmap
	rows    int64
}

func (f *fileErasure) job() purge.Job {
	return purge.Job{File: f.file, Nulls: f.nulls, Rows: func(context.Context, *purge.Source) (*roaring64.Bitmap, error) { return f.deletes, nil }}
}

// personWork is the decision on the people's rows in one table.
type personWork struct {
	search *tableSearch
	run    retention.Run

	files      map[int64]*fileErasure
	inlined    map[string][]inlinedErasure
	statistics bool
	// kept counts the rows that stay, by the reason. keptIn has one such item for each place that has any.
	kept   map[string]retention.Item
	keptIn map[retention.ID]retention.Item
	unread unreadFiles
}

// planTable decides on some of a table's files, or with nil on all. It returns nil for a table that has gone.
func (s *personSearch) planTable(ctx context.Context, id int64, files []int64) (w *personWork, err error) {
	w = &personWork{
		run: s.run, files: map[int64]*fileErasure{}, inlined: map[string][]inlinedErasure{},
		kept: map[string]retention.Item{}, keptIn: map[retention.ID]retention.Item{},
	}
	w.search, err = s.searchTable(ctx, id, files, tableVisitor{row: w.addRow, statistics: w.addStatistics, unread: func(f catalog.FileState, err error) {
		delete(w.files, f.ID)
		w.unread.add(unreadError(s.people.People, f.Path.Text, err))
	}})
	if err != nil || w.search == nil {
		return nil, err
	}
	// Nothing tells whose the stale bounds of the other columns are, so they go too.
	_, isKept := w.keptIn[statisticsItemID]
	if !w.statistics && !isKept && len(w.files)+len(w.inlined) == 0 && !s.run.Holds.Cover(s.held.names[id]...) {
		w.statistics, err = catalog.Get(ctx, s.lake.catalog, func(tx catalog.Tx, ctx context.Context) (bool, error) {
			return tx.HasStaleStatistics(ctx, w.search.table.Layout)
		})
	}
	return w, err
}

func fileItemID(id int64) retention.ID       { return retention.ID(fmt.Sprint("file/", id)) }
func inlinedItemID(name string) retention.ID { return retention.ID("ducklake_" + name) }

const statisticsItemID = "statistics"

// isDue notes a hit that is kept.
func (w *personWork) isDue(hit retention.Hit, place retention.ID) bool {
	item, selected := personal.Decide(w.run, hit, retention.Item{Bytes: new(int64(0))})
	if selected && item.Status != retention.Due {
		w.keptIn[place] = item
		item.ID = retention.ID("rows kept by " + item.Reason)
		item.Count = w.kept[item.Reason].Count + 1
		w.kept[item.Reason] = item
	}
	return selected && item.Status == retention.Due
}

func (w *personWork) addStatistics(hit retention.Hit) error {
	w.statistics = w.isDue(hit, statisticsItemID)
	return nil
}

func (w *personWork) addRow(row personRow) error {
	if row.change.deletes {
		row.change.clears = nil
	}
	if row.inlined != nil {
		if w.isDue(row.Hit, inlinedItemID(row.inlined.Name)) {
			w.inlined[row.inlined.Name] = append(w.inlined[row.inlined.Name], inlinedErasure{RowID: row.position, Begin: row.begin, Clear: row.change.clears})
		}
		return nil
	}
	if !w.isDue(row.Hit, fileItemID(row.file.ID)) {
		return nil
	}
	f := w.files[row.file.ID]
	if f == nil {
		f = &fileErasure{file: *row.file, deletes: roaring64.New(), nulls: map[int32]*roaring64.Bitmap{}}
		w.files[row.file.ID] = f
	}
	f.rows++
	if row.change.deletes {
		f.deletes.Add(uint64(row.position))
	}
	for _, column := range row.change.clears {
		if f.nulls[int32(column)] == nil {
			f.nulls[int32(column)] = roaring64.New()
		}
		f.nulls[int32(column)].Add(uint64(row.position))
	}
	return nil
}

func (w *personWork) filesInOrder() []*fileErasure {
	return storekit.Map(slices.Sorted(maps.Keys(w.files)), func(id int64) *fileErasure { return w.files[id] })
}

// due has an item for each place that loses something. The rows have no bytes of their own, since the old files' are counted when they go.
func (w *personWork) due() (items []retention.Item) {
	add := func(id retention.ID, count int64, data personItem) {
		items = append(items, retention.Item{ID: id, Count: count, Bytes: new(int64(0)), Data: storekit.Encode(data)})
	}
	for _, f := range w.filesInOrder() {
		add(fileItemID(f.file.ID), f.rows, personItem{File: &f.file.ID})
	}
	for _, name := range slices.Sorted(maps.Keys(w.inlined)) {
		add(inlinedItemID(name), int64(len(w.inlined[name])), personItem{Inlined: name, Rows: w.inlined[name]})
	}
	// Every purge works the statistics out afresh.
	if w.statistics && len(items) == 0 {
		add(statisticsItemID, 1, personItem{Statistics: true})
	}
	return items
}

// within leaves out all that a batch does not have, and returns the batch's items as they are now.
func (w *personWork) within(batch retention.Batch) (items []retention.Item) {
	planned := map[retention.ID]retention.Item{}
	for _, item := range batch.Items {
		planned[item.ID] = item
	}
	maps.DeleteFunc(w.files, func(id int64, f *fileErasure) bool { return f.rows > planned[fileItemID(id)].Count })
	for name, rows := range w.inlined {
		isPlanned := map[[2]int64]bool{}
		for _, row := range personItemOf(planned[inlinedItemID(name)]).Rows {
			isPlanned[[2]int64{row.RowID, row.Begin}] = true
		}
		w.inlined[name] = storekit.Filter(rows, func(row inlinedErasure) bool { return isPlanned[[2]int64{row.RowID, row.Begin}] })
	}
	maps.DeleteFunc(w.inlined, func(_ string, rows []inlinedErasure) bool { return len(rows) == 0 })
	w.statistics = w.statistics && planned[statisticsItemID].Data != nil
	items = w.due()
	for _, item := range items {
		delete(planned, item.ID)
	}
	for _, item := range batch.Items {
		_, isLeftOut := planned[item.ID]
		kept, isKept := w.keptIn[item.ID]
		if isLeftOut && isKept {
			item.Status = kept.Status
			item.Reason = kept.Reason
			items = append(items, item)
		}
	}
	return items
}

// commit replaces the files. A file that fails does not stop the others.
func (w *personWork) commit(ctx context.Context) (err error) {
	s, table := w.search, w.search.table
	p := catalog.Purge{Table: table.Layout.Table, Inlined: w.inlinedPurges(), Restate: true}
	files := w.filesInOrder()
	var dates []fileDates
	var failed error
	for i, result := range table.Prepare(ctx, storekit.Map(files, (*fileErasure).job)) {
		old := files[i].file
		if result.Err != nil {
			failed = errors.Join(failed, errors.New(s.people.Redact(unescape(fmt.Sprintf("%s: %v", old.Path.Text, result.Err)))))
			continue
		}
		p.Files = append(p.Files, *result.Replacement)
		dates = append(dates, w.datesOfReplaced(old)...)
	}
	if len(p.Files)+len(p.Inlined) == 0 && !w.statistics {
		return failed
	}
	if len(dates) > 0 {
		err = s.history.saveDatesOfPurge(ctx, w.run.Memos, dates)
	}
	if err != nil {
		return errors.Join(err, table.Discard(ctx, p.Files...))
	}
	p.Now = w.run.Clock()
	if err := table.Commit(ctx, s.lake.catalog, p); err != nil {
		return err
	}
	return errors.Join(failed, noteReplaced(ctx, w.run, dates))
}

// datesOfReplaced say which table the old files were of, should they outlast the run.
func (w *personWork) datesOfReplaced(old catalog.FileState) []fileDates {
	h, table := w.search.history, w.search.table.id()
	dates := h.datesOfStored(catalog.Stored{ID: old.ID, TableID: table, Span: old.Span, FirstDelete: old.FirstDelete()}, h.newest().ID)
	dates.Purged = true
	all := []fileDates{dates}
	for _, deletes := range old.DeleteFiles {
		all = append(all, fileDates{ID: deletes.ID, Table: table, Purged: true})
	}
	return all
}

func (w *personWork) inlinedPurges() (purges []catalog.InlinedPurge) {
	for _, inlined := range w.search.table.Inlined {
		p := catalog.InlinedPurge{Table: inlined.Name}
		nulls := map[int64][]catalog.InlinedRow{}
		for _, erasure := range w.inlined[inlined.Name] {
			row := catalog.InlinedRow{RowID: erasure.RowID, Span: catalog.Span{Begin: erasure.Begin}}
			if len(erasure.Clear) == 0 {
				p.Rows = append(p.Rows, row)
			}
			for _, column := range erasure.Clear {
				nulls[column] = append(nulls[column], row)
			}
		}
		for _, column := range inlined.Columns {
			if len(nulls[column.ID]) > 0 {
				p.Nulls = append(p.Nulls, catalog.InlinedNulls{Column: column, Rows: nulls[column.ID]})
			}
		}
		if len(p.Rows)+len(p.Nulls) > 0 {
			purges = append(purges, p)
		}
	}
	return purges
}

// lookAtRows returns the items of which the catalog still has something.
func lookAtRows(ctx context.Context, tx catalog.Tx, id int64, batch retention.Batch) (left retention.Batch, err error) {
	tables, err := tx.Tables(ctx)
	names := tables.Histories()[id]
	if err != nil || len(names) == 0 {
		return batch.With(nil), err
	}
	layout, err := tx.Layout(ctx, names[len(names)-1])
	if err != nil {
		return batch, err
	}
	files, err := tx.FileStates(ctx, layout.Table, filesOf(batch))
	if err != nil {
		return batch, err
	}
	left = batch.With(nil)
	for _, item := range batch.Items {
		data := personItemOf(item)
		var isLeft bool
		switch {
		case data.File != nil:
			isLeft = slices.ContainsFunc(files, func(f catalog.FileState) bool { return f.ID == *data.File })
		case data.Statistics:
			isLeft, err = tx.HasStaleStatistics(ctx, layout)
		default:
			isLeft, err = data.hasInlinedRowsLeft(ctx, tx, layout)
		}
		if err != nil {
			return batch, err
		}
		if isLeft {
			left.Items = append(left.Items, item)
		}
	}
	return left, nil
}

// filesOf is never nil, which would stand for all files.
func filesOf(batch retention.Batch) []int64 {
	ids := []int64{}
	for _, item := range batch.Items {
		file := personItemOf(item).File
		if file != nil {
			ids = append(ids, *file)
		}
	}
	return ids
}

func (data personItem) hasInlinedRowsLeft(ctx context.Context, tx catalog.Tx, layout catalog.Layout) (isLeft bool, err error) {
	at := slices.IndexFunc(layout.Inlined, func(t catalog.InlinedTable) bool { return t.Name == data.Inlined })
	if at < 0 {
		return false, nil
	}
	erasures := map[[2]int64]inlinedErasure{}
	isCleared := map[int64]bool{}
	for _, erasure := range data.Rows {
		erasures[[2]int64{erasure.RowID, erasure.Begin}] = erasure
		for _, column := range erasure.Clear {
			isCleared[column] = true
		}
	}
	columns := storekit.Filter(layout.Inlined[at].Columns, func(c catalog.Column) bool { return isCleared[c.ID] })
	err = tx.EachInlinedRow(ctx, layout.Inlined[at], columns, func(row catalog.InlinedRow) error {
		erasure, isPlanned := erasures[[2]int64{row.RowID, row.Begin}]
		isLeft = isLeft || isPlanned && len(erasure.Clear) == 0
		for i, column := range columns {
			isLeft = isLeft || row.Values[i].Valid && slices.Contains(erasure.Clear, column.ID)
		}
		return nil
	})
	return isLeft, err
}
