package ducklake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
	"github.com/keeptil/keeptil/internal/store/ducklake/where"
)

// rowQuery is the Data of a batch of rows: enough to tell later, under any policy, whether they are gone.
type rowQuery struct {
	Table int64            `json:"table"`
	Time  timeColumn       `json:"time"`
	Where *where.Condition `json:"where,omitempty"`
	// Before is the time from which on rows stay.
	Before time.Time `json:"before"`
	// Snapshot is the plan's. The columns have the names that they had there, and no row that came later is selected.
	Snapshot int64 `json:"snapshot"`
}

// rowSelector finds a query's rows. The plan and Inspect both go by it.
type rowSelector struct {
	rowQuery
	files *purge.Table
	time  catalog.Column
	test  where.Test
}

func (l *Lake) newRowSelector(ctx context.Context, tx catalog.Tx, table catalog.Table, query rowQuery) (*rowSelector, error) {
	layout, err := tx.Layout(ctx, table)
	if err != nil {
		return nil, err
	}
	s := &rowSelector{rowQuery: query, files: purge.NewTable(layout, l.storage)}
	columns := layout.Columns.At(query.Snapshot)
	s.time, err = columns.Find(query.Time.Column)
	if err == nil {
		err = query.Time.As.check(s.time)
	}
	if err == nil {
		s.test, err = query.Where.Bind(columns)
	}
	if err != nil {
		return nil, unfitRuleError{fmt.Errorf("table %s: %w", table.FullName(), err)}
	}
	return s, nil
}

// unfitRuleError says that a rule does not suit the lake as it is, which is no reason to stop the others.
type unfitRuleError struct{ error }

// columns are those that the selector reads, the time first.
func (s *rowSelector) columns() catalog.Columns {
	return append(catalog.Columns{s.time}, s.test.Columns...)
}

// outline is what a file's statistics tell of its rows, deleted ones included.
type outline struct {
	// oldest and newest bound the times if hasTimes is set.
	oldest, newest time.Time
	hasTimes       bool
	// isEmpty is set if no row has both a time and the condition, and isFull if every row has.
	isEmpty, isFull bool
}

// mayHaveRowsBefore is false if the statistics rule that out.
func (o outline) mayHaveRowsBefore(at time.Time) bool {
	return !o.isEmpty && (!o.hasTimes || o.oldest.Before(at))
}

// readOutlines has an entry for each of the files that has statistics, or with nil for all. The zero outline tells nothing.
func (s *rowSelector) readOutlines(ctx context.Context, tx catalog.Tx, files []int64) (map[int64]outline, error) {
	var ids []int64
	for _, column := range s.columns() {
		ids = append(ids, column.ID)
	}
	statistics := map[int64][]catalog.FileStatistics{}
	err := tx.EachFileStatistics(ctx, s.Table, ids, files, func(one catalog.FileStatistics) { statistics[one.File] = append(statistics[one.File], one) })
	outlines := make(map[int64]outline, len(statistics))
	for id, ofFile := range statistics {
		outlines[id] = s.outlineOf(ofFile)
	}
	return outlines, err
}

func (s *rowSelector) outlineOf(statistics []catalog.FileStatistics) (o outline) {
	of := func(column catalog.Column) (_ catalog.FileStatistics, hasNoNulls bool) {
		at := slices.IndexFunc(statistics, func(one catalog.FileStatistics) bool { return one.Column == column.ID })
		if at < 0 {
			return catalog.FileStatistics{Rows: 1}, false
		}
		return statistics[at], statistics[at].Nulls.Valid && statistics[at].Nulls.Int64 == 0
	}
	times, hasNoNulls := of(s.time)
	var hasOldest, hasNewest bool
	o.oldest, hasOldest = s.Time.As.read(times.Min)
	o.newest, hasNewest = s.Time.As.read(times.Max)
	o.hasTimes = hasOldest && hasNewest && s.Time.As != isoText // texts in different zones do not sort by time
	o.isEmpty = times.IsAllNull()
	// The condition is settled where each of its columns has one value in the whole file, as a partition's has.
	var values []sql.NullString
	for _, column := range s.test.Columns {
		one, hasNoNulls := of(column)
		isConstant := hasNoNulls && one.Min.Valid && one.Min == one.Max && scalar.ClassOf(column.Type) != scalar.Float // bounds leave out NaN
		if !isConstant && !one.IsAllNull() {
			return o
		}
		values = append(values, one.Min)
	}
	holds, err := s.test.Holds(values)
	o.isEmpty = o.isEmpty || err == nil && !holds
	o.isFull = holds && hasNoNulls && o.hasTimes
	return o
}

// timeIn reads the time column where its reader stands.
func (s *rowSelector) timeIn(reader *purge.ColumnReader) (_ time.Time, isTime bool) {
	if at, isTime := reader.Time(); isTime {
		return at, true
	}
	return s.Time.As.read(reader.Text())
}

// eachInFile visits the rows of a file that are older than Before and meet the condition, deleted ones included.
func (s *rowSelector) eachInFile(ctx context.Context, source *purge.Source, visit func(position int64, at time.Time)) error {
	var readers []*purge.ColumnReader
	for _, column := range s.columns() {
		reader, err := source.Column(ctx, column)
		if err != nil {
			return err
		}
		readers = append(readers, reader)
	}
	values := make([]sql.NullString, len(s.test.Columns))
	for position := range source.Rows {
		if err := readers[0].MoveTo(position); err != nil {
			return err
		}
		at, isTime := s.timeIn(readers[0])
		if !isTime || !at.Before(s.Before) {
			continue
		}
		for i, reader := range readers[1:] {
			if err := reader.MoveTo(position); err != nil {
				return err
			}
			values[i] = reader.Text()
		}
		holds, err := s.test.Holds(values)
		if err != nil {
			return err
		}
		if holds {
			visit(position, at)
		}
	}
	return ctx.Err()
}

// fileRows are the live rows that a selector finds in one file.
type fileRows struct {
	purge.Selection
	count  int64
	newest time.Time
}

func (s *rowSelector) selectInFile(ctx context.Context, f catalog.FileState, o outline) (fileRows, error) {
	rows := fileRows{Selection: purge.Selection{File: f}}
	switch {
	case f.End != catalog.Current || !o.mayHaveRowsBefore(s.Before):
		return rows, nil
	case o.isFull && o.newest.Before(s.Before):
		rows.count, rows.newest = f.LiveRows(), o.newest
		return rows, nil
	}
	source := s.files.Source(f)
	defer source.Close()
	deletes, err := source.Deletes(ctx)
	if err != nil {
		return rows, err
	}
	deleted := deletes.All()
	rows.Rows = roaring64.New()
	err = s.eachInFile(ctx, source, func(position int64, at time.Time) {
		if deleted.Contains(uint64(position)) {
			return
		}
		rows.Rows.Add(uint64(position))
		if rows.count == 0 || at.After(rows.newest) {
			rows.newest = at
		}
		rows.count++
	})
	return rows, err
}

// eachInlined visits the inlined rows that are older than Before and meet the condition, the dead ones too.
// Their Values are those of more, which are top-level columns.
func (s *rowSelector) eachInlined(ctx context.Context, tx catalog.Tx, table catalog.InlinedTable, more catalog.Columns, visit func(catalog.InlinedRow, time.Time) error) error {
	wanted := append(s.columns(), more...)
	values := make([]sql.NullString, len(wanted))
	// The table has the columns of its own version of the schema, under their names of that time.
	var stored catalog.Columns
	var places []int
	for i, column := range wanted {
		values[i] = column.Default
		at := slices.IndexFunc(table.Columns, func(c catalog.Column) bool { return c.ID == column.ID })
		if at >= 0 {
			stored, places = append(stored, table.Columns[at]), append(places, i)
		}
	}
	return tx.EachInlinedRow(ctx, table, stored, func(row catalog.InlinedRow) error {
		for i, place := range places {
			values[place] = row.Values[i]
		}
		at, isTime := s.Time.As.read(values[0])
		if !isTime || !at.Before(s.Before) || row.Begin > s.Snapshot {
			return nil
		}
		holds, err := s.test.Holds(values[1:])
		if err != nil || !holds {
			return err
		}
		row.Values = values[len(values)-len(more):]
		return visit(row, at)
	})
}

// inlinedRows are the live rows that a selector finds in one inlined table.
type inlinedRows struct {
	table  catalog.InlinedTable
	rows   []catalog.InlinedRow
	newest time.Time
}

func (s *rowSelector) selectInlined(ctx context.Context, tx catalog.Tx) (all []inlinedRows, err error) {
	for _, table := range s.files.Inlined {
		found := inlinedRows{table: table}
		err := s.eachInlined(ctx, tx, table, nil, func(row catalog.InlinedRow, at time.Time) error {
			if row.End != catalog.Current {
				return nil
			}
			if len(found.rows) == 0 || at.After(found.newest) {
				found.newest = at
			}
			found.rows = append(found.rows, row)
			return nil
		})
		if err != nil {
			return nil, err
		}
		all = append(all, found)
	}
	return all, nil
}
