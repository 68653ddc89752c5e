package ducklake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
)

// One commit of an erasure takes so many files, or about so many bytes. That bounds what a writer's delete makes us do again.
const (
	filesInCommit = 200
	bytesInCommit = 4 << 30
)

// erase does the planned work on a table. If a writer changes one of its files meanwhile, it reads the table again and does what is left.
func (l *Lake) erase(ctx context.Context, run retention.Run, id int64, planned erasureWork) error {
	if err := l.verifyDataPath(ctx, run); err != nil {
		return err
	}
	_, err := retry.Value(ctx, whileTouched, func() (struct{}, error) {
		t, err := l.readErasable(ctx, run, id)
		if err != nil || t == nil {
			return struct{}{}, err
		}
		plan := l.planErasure(ctx, t)
		if plan.obstacle != "" {
			return struct{}{}, errors.New(plan.obstacle)
		}
		e := &eraser{lake: l, erasableTable: t, work: plan.work.within(planned), purge: purge.NewTable(t.Layout, l.storage)}
		return struct{}{}, e.erase(ctx)
	})
	return err
}

// readErasable is nil for a table that the catalog no longer has.
func (l *Lake) readErasable(ctx context.Context, run retention.Run, id int64) (*erasableTable, error) {
	return catalog.Get(ctx, l.catalog, func(tx catalog.Tx, ctx context.Context) (*erasableTable, error) {
		rules, err := l.readErasureRules(ctx, tx, run)
		rows := rules.tables.Histories()[id]
		if err != nil || len(rows) == 0 {
			return nil, err
		}
		return rules.readTable(ctx, tx, rows[len(rows)-1])
	})
}

// eraser is one try at a table's erasure.
type eraser struct {
	lake *Lake
	*erasableTable
	work  erasureWork
	purge *purge.Table
	// copies has the ids of the rows that leave successors, by the last snapshot in which a file that has a copy can have ended.
	copies map[int64]*roaring64.Bitmap
	// oldestCopy are the rows among those that were deleted first.
	oldestCopy remains
	// hasReplaced is set once this try has files to commit.
	hasReplaced bool
	// failures are those of single files, which do not stop the others.
	failures []error
}

func (e *eraser) erase(ctx context.Context) error {
	if e.work.isEmpty() {
		return nil
	}
	if len(e.predecessorsIn(e.work)) > 0 {
		if err := e.findCopies(ctx); err != nil {
			return err
		}
	}
	files := e.filesIn(e.work)
	for {
		var count int
		for size := int64(0); count < min(len(files), filesInCommit) && size < bytesInCommit; count++ {
			size += files[count].Size
		}
		isLast := count == len(files)
		if err := e.commit(ctx, files[:count], isLast); err != nil || isLast {
			return errors.Join(append(e.failures, err)...)
		}
		files = files[count:]
	}
}

func (e *eraser) findCopies(ctx context.Context) error {
	e.copies = map[int64]*roaring64.Bitmap{}
	for _, f := range e.files {
		if !f.isSuccessor || !e.losesRows(e.work, f) {
			continue
		}
		if e.oldestCopy.deleted.IsZero() || f.rows[0].deleted.Before(e.oldestCopy.deleted) {
			e.oldestCopy = f.rows[0]
		}
		if err := e.findCopiesOf(ctx, f); err != nil {
			return fmt.Errorf("%s: %w", e.lake.addressOf(f.Path), err)
		}
	}
	return nil
}

func (e *eraser) findCopiesOf(ctx context.Context, f *erasableFile) error {
	source := e.purge.Source(f.FileState)
	defer source.Close()
	deletes, err := e.deletesThatGo(ctx, f, source)
	if err != nil {
		return err
	}
	// A copy in a file that ended after the delete would be of a later version of the row.
	byEnd := map[int64][]*roaring64.Bitmap{}
	for snapshot, positions := range deletes {
		end := min(snapshot-1, f.lastInsert)
		byEnd[end] = append(byEnd[end], positions)
	}
	for end, positions := range byEnd {
		if e.copies[end] == nil {
			e.copies[end] = roaring64.New()
		}
		if err := source.EachRowID(ctx, roaring64.FastOr(positions...), func(_, id int64) { e.copies[end].Add(uint64(id)) }); err != nil {
			return err
		}
	}
	return nil
}

// deletesThatGo are all of a file's deleted rows that may go, and not only those that are due.
func (e *eraser) deletesThatGo(ctx context.Context, f *erasableFile, source *purge.Source) (purge.Deletes, error) {
	deletes, err := f.allDeletes(ctx, source)
	for snapshot, positions := range deletes {
		if f.held != nil {
			positions.AndNot(f.held.positions)
		}
		if !e.hasEnded(f) && !e.mayGo(e.rowsDeletedAt(f, snapshot)) {
			delete(deletes, snapshot)
		}
	}
	return deletes, err
}

func (e *eraser) job(f *erasableFile) purge.Job {
	isDue := e.work.has(f.ID)
	job := purge.Job{File: f.FileState, IfAny: !isDue, Clear: map[int32]bool{}}
	for id, column := range e.dropped {
		r, hasValues := f.columns[id]
		if !hasValues { // a nested column has no statistics of its own
			r = e.remainsOf(catalog.Span{Begin: f.Begin, End: column.End}, f.lastInsert)
		}
		if isDue && f.held == nil && e.mayGo(r) {
			job.Clear[int32(id)] = true
		}
	}
	job.Rows = func(ctx context.Context, source *purge.Source) (*roaring64.Bitmap, error) {
		if isDue && e.goesWhole(f) {
			return source.Everything(), nil
		}
		rows := roaring64.New()
		if isDue {
			deletes, err := e.deletesThatGo(ctx, f, source)
			if err != nil {
				return nil, err
			}
			rows = deletes.All()
		}
		ids := roaring64.New()
		for end, copies := range e.copies {
			if f.passedOn && f.End <= end {
				ids.Or(copies)
			}
		}
		if ids.IsEmpty() {
			return rows, nil
		}
		return rows, source.EachRowID(ctx, source.Everything(), func(position, id int64) {
			if ids.Contains(uint64(id)) && (f.held == nil || !f.held.positions.Contains(uint64(position))) {
				rows.Add(uint64(position))
			}
		})
	}
	return job
}

func (e *eraser) commit(ctx context.Context, files []*erasableFile, isLast bool) error {
	p := catalog.Purge{Table: e.Table, Restate: isLast}
	var dates []fileDates
	var fatal error
	for i, result := range e.purge.Prepare(ctx, storekit.Map(files, e.job)) {
		f := files[i]
		switch {
		case result.Replacement != nil:
			p.Files = append(p.Files, *result.Replacement)
			dates = append(dates, e.datesOfReplaced(f)...)
		case result.Err == nil:
		case f.passedOn && e.copies != nil || ctx.Err() != nil: // its successor must not lose the rows without it
			fatal = cmp.Or(fatal, fmt.Errorf("%s: %w", e.lake.addressOf(f.Path), result.Err))
		default:
			e.failures = append(e.failures, fmt.Errorf("%s: %w", e.lake.addressOf(f.Path), result.Err))
		}
	}
	if fatal == nil && len(dates) > 0 {
		e.hasReplaced = true
		fatal = e.saveDatesOfPurge(ctx, e.run.Memos, dates)
	}
	if fatal != nil {
		return errors.Join(fatal, e.purge.Discard(ctx, p.Files...))
	}
	if isLast {
		p.Inlined = e.inlinedPurges()
	}
	if len(p.Files)+len(p.Inlined) == 0 && (!isLast || !e.work.Statistics && !e.hasReplaced) {
		return nil
	}
	p.Now = e.run.Clock()
	return e.purge.Commit(ctx, e.lake.catalog, p)
}

// datesOfReplaced keeps the clocks of a file and its delete files running in the deletion queue.
func (e *eraser) datesOfReplaced(f *erasableFile) []fileDates {
	all := f.all()
	if f.passedOn && e.copies != nil {
		all = append(all, e.oldestCopy)
	}
	dates := e.datesOf(f)
	dates.Purged, dates.PassedOn = true, false
	if len(all) > 0 {
		oldest := slices.MinFunc(all, func(a, b remains) int { return a.deleted.Compare(b.deleted) })
		dates.Deleted, dates.DeletedInexact = oldest.deleted.Unix(), !oldest.isExact
	}
	result := []fileDates{dates}
	for _, deletes := range f.DeleteFiles {
		result = append(result, fileDates{ID: deletes.ID, Table: e.Table.ID, Purged: true})
	}
	return result
}

func (e *eraser) inlinedPurges() (purges []catalog.InlinedPurge) {
	for _, inlined := range e.inlined {
		work, has := e.work.Inlined[inlined.Name]
		if !has {
			continue
		}
		p := catalog.InlinedPurge{Table: inlined.Name, Clear: work.Columns}
		for _, span := range work.Rows {
			p.Rows = append(p.Rows, inlined.rows[span]...)
		}
		purges = append(purges, p)
	}
	return purges
}
