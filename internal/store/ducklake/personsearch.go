package ducklake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// personSearch finds some people's rows, with all that keeps them. Find, the plan and the erasure all go by it.
type personSearch struct {
	lake     *Lake
	run      retention.Run
	people   sought
	withData bool

	tables personalTables
	// unfit says what is wrong with the entries that cannot be searched.
	unfit       error
	history     history
	held        heldSnapshots
	lastInserts map[int64]int64
}

func (l *Lake) newPersonSearch(ctx context.Context, run retention.Run, search retention.Search) (*personSearch, error) {
	s := &personSearch{lake: l, run: run, people: newSought(search.People), withData: search.WithData}
	return s, l.catalog.Read(ctx, func(tx catalog.Tx) error {
		snapshots, err := tx.Snapshots(ctx)
		if err != nil {
			return err
		}
		s.history, err = l.readHistory(ctx, tx, run, snapshots)
		if err != nil {
			return err
		}
		s.held = resolveHolds(run.Holds, s.history.tables).onSnapshots(snapshots)
		s.lastInserts, err = tx.LastInserts(ctx)
		if err != nil {
			return err
		}
		s.tables, s.unfit, err = l.readPersonalTables(ctx, tx)
		return err
	})
}

// personRow is one stored version of a person's row.
type personRow struct {
	retention.Hit
	change rowChange
	// A row is at a position in a file, or has an id and a first snapshot in an inlined table.
	file     *catalog.FileState
	inlined  *catalog.InlinedTable
	position int64
	begin    int64
}

// tableVisitor gets what a search finds in a table, one call at a time.
type tableVisitor struct {
	row func(personRow) error
	// statistics gets a hit if they have a value of a row that is gone.
	statistics func(retention.Hit) error
	// unread gets each file that could not be searched to its end.
	unread func(catalog.FileState, error)
}

// tableSearch is a search of one table, on one view of the catalog.
type tableSearch struct {
	*personSearch
	table    *personalTable
	minimums tableMinimums
	files    []catalog.FileState
}

// searchTable looks at the inlined rows, the statistics and some files, or with nil all. It returns nil for a table that has gone.
func (s *personSearch) searchTable(ctx context.Context, id int64, files []int64, visitor tableVisitor) (t *tableSearch, err error) {
	// A flush moves rows from the catalog to a file, so both must come from one view.
	err = s.lake.catalog.Read(ctx, func(tx catalog.Tx) error {
		tables, _, err := s.lake.readPersonalTables(ctx, tx)
		table := tables.withID(id)
		if err != nil || table == nil {
			return err
		}
		t = &tableSearch{personSearch: s, table: table, minimums: minimumsOn(s.run, table.Layout)}
		if files == nil {
			files, err = tx.FileIDs(ctx, id, -1)
		}
		if err != nil {
			return err
		}
		t.files, err = tx.FileStates(ctx, table.Layout.Table, files)
		if err != nil {
			return err
		}
		return errors.Join(t.searchInlined(ctx, tx, visitor), t.searchStatistics(ctx, tx, visitor))
	})
	if err != nil || t == nil {
		return nil, err
	}
	return t, t.searchFiles(ctx, visitor)
}

func (t *tableSearch) reading() rowReading {
	return rowReading{more: t.minimums.columns(), asJSON: t.withData}
}

func (t *tableSearch) searchInlined(ctx context.Context, tx catalog.Tx, visitor tableVisitor) error {
	for _, inlined := range t.table.Inlined {
		err := t.table.eachInlined(ctx, tx, inlined, t.people.People, t.reading(), func(stored storedRow, span catalog.Span) error {
			row := t.rowOf(stored, t.table.within(span), span.Begin, "")
			row.inlined = &inlined
			row.begin = span.Begin
			return visitor.row(row)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tableSearch) searchStatistics(ctx context.Context, tx catalog.Tx, visitor tableVisitor) error {
	bounds, err := tx.TableBounds(ctx, t.table.id())
	by := t.table.readTrace(t.people.People, func(column catalog.Column) []string { return bounds[t.table.Columns.Element(column).ID] })
	if err != nil || len(by) == 0 {
		return err
	}
	isStale, err := tx.HasStaleStatistics(ctx, t.table.Layout)
	if err != nil || !isStale {
		return err
	}
	return visitor.statistics(t.traceHit(t.table, by, "a bound in the table's statistics"))
}

// traceHit is a person's value that is left of rows which are gone.
func (s *personSearch) traceHit(t *personalTable, by []retention.PersonValue, what string) retention.Hit {
	hit := retention.Hit{Whose: retention.Whose{By: by}, Place: placeOfTraces(t.name()), Data: fmt.Appendf(nil, "%q", what)}
	hit.Standing = retention.Unreferenced
	hit.Names = slices.Concat(s.held.names[t.id()], retention.PersonNames(by, time.Time{}))
	return hit
}

func (t *tableSearch) searchFiles(ctx context.Context, visitor tableVisitor) error {
	addresses := make([]string, len(t.files))
	for i, f := range t.files {
		addresses[i] = t.lake.addressOf(f.Path)
	}
	var mutex sync.Mutex
	var stopped error
	visit := func(row personRow) error {
		mutex.Lock()
		defer mutex.Unlock()
		if stopped == nil {
			stopped = visitor.row(row)
		}
		return stopped
	}
	return overlap.Each(len(t.files), filesAtOnce(), func(i int) error {
		f := &t.files[i]
		err := t.searchFile(ctx, f, addresses[i], visit)
		mutex.Lock()
		defer mutex.Unlock()
		if err != nil && stopped == nil && ctx.Err() == nil && !t.table.isGone(*f, err) {
			visitor.unread(*f, err)
		}
		return errors.Join(stopped, ctx.Err())
	})
}

// isGone is true of a file that only old snapshots have, and that storage has lost. A lake goes on working without it.
func (t *personalTable) isGone(f catalog.FileState, err error) bool {
	return t.within(f.Span).End != catalog.Current && errors.Is(err, errNoDataFile)
}

var errNoDataFile = errors.New("storage does not have it")

// noteMissing tells a missing data file from a missing delete file.
func noteMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errNoDataFile
	}
	return err
}

func (t *tableSearch) searchFile(ctx context.Context, f *catalog.FileState, address string, visit func(personRow) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	source := t.table.Sparse(*f)
	if t.withData {
		source = t.table.Source(*f)
	}
	defer source.Close()
	positions, err := t.table.positionsIn(ctx, source, t.people)
	if err != nil || positions.IsEmpty() {
		return noteMissing(err)
	}
	spans, err := t.table.spansIn(ctx, source, positions)
	if err != nil {
		return err
	}
	lastInsert := max(f.Begin, t.lastInserts[f.ID], f.PartialMax)
	return t.table.eachAt(ctx, source, positions, t.reading(), func(stored storedRow) error {
		row := t.rowOf(stored, spans.at(stored.position), lastInsert, address)
		row.file = f
		return visit(row)
	})
}

// rowOf takes the snapshots that read a row, the last that can have written it, and its file's address if it has one.
func (t *tableSearch) rowOf(stored storedRow, span catalog.Span, lastInsert int64, address string) personRow {
	row := personRow{position: stored.position}
	row.Whose, row.change = t.table.read(t.people.People, stored.cells)
	row.Place = placeOfRows(t.table.name())
	row.Standing = retention.Live
	if span.End != catalog.Current {
		row.Place = placeOfHistory(t.table.name())
		row.Standing = retention.Expired
	}
	if row.change.isEmpty() {
		row.Standing = retention.Gone
	}
	if t.withData {
		row.Data = slices.Clone(stored.json)
	}
	row.Names = t.namesOf(stored.cells, span, address)
	if row.change.deletes && len(t.run.Minimums) > 0 {
		row.Keepers = t.minimumsOf(stored.cells, span, lastInsert)
	}
	return row
}

// namesOf gives the names by which a hold can reach a row: its table's, its file's, its person's, and those of the held snapshots that read it.
func (t *tableSearch) namesOf(row cells, span catalog.Span, address string) retention.Names {
	names := slices.Clip(t.held.names[t.table.id()])
	if t.run.Holds.Len() == 0 {
		return names
	}
	whose, _ := t.table.read(t.run.HeldPeople, row)
	names = append(names, retention.PersonNames(whose.By, time.Time{})...)
	if address != "" {
		names = append(names, retention.Name{Text: address})
	}
	// A snapshot also stands in for the expired ones after it, so it can be current for longer than the row was.
	current := t.history.lifeOf(span).atMost
	current.until = retention.Latest(current.until, t.held.periodOf(span).until)
	current.until = retention.Latest(current.until, current.from.Add(time.Nanosecond))
	names = current.on(names)
	for _, named := range t.held.within(t.held.named, span, maxHoldsNamed) {
		names = append(names, t.held.name(named.end-1))
	}
	return names
}

func (t *tableSearch) minimumsOf(row cells, span catalog.Span, lastInsert int64) (keepers []retention.Keeper) {
	now := t.run.Now
	_, written := t.history.bounds(min(lastInsert, span.End))
	_, deleted := t.history.bounds(span.End)
	written = retention.Earliest(written, now)
	first, _ := t.history.find(span.Begin)
	end, _ := t.history.find(span.End)
	if first < end || span.End > t.history.newest().ID {
		times := retention.Times{Created: written, LastActivity: written, Deleted: retention.Earliest(deleted, now)}
		keepers = t.minimums.onHistory.Keepers(times, now)
	}
	if span.End != catalog.Current {
		return keepers
	}
	for _, m := range t.minimums.onLiveRows {
		keepers = append(keepers, m.keepers(row, written, now)...)
	}
	return keepers
}

// unreadError names a file without the people's values, which its folders can have.
func unreadError(people retention.People, address string, err error) error {
	return errors.New(people.Redact(unescape(fmt.Sprintf("the file %s cannot be searched: ", address)) + unescape(err.Error())))
}
