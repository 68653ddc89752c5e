package ducklake

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/nested"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// filesAtOnce is how many files are searched side by side. A second is of use even on one core, to wait for storage.
func filesAtOnce() int { return min(max(runtime.GOMAXPROCS(0), 2), 8) }

// sought are some people, with a set of each identifier's values. It narrows a file's rows at one look-up for each, however many they are.
type sought struct {
	retention.People
	values map[string]map[string]bool
}

func newSought(people retention.People) sought {
	s := sought{People: people, values: map[string]map[string]bool{}}
	for _, identifier := range people.Identifiers() {
		s.values[identifier] = map[string]bool{}
		for _, value := range people.Values(identifier) {
			s.values[identifier][value] = true
		}
	}
	return s
}

func (s sought) matcher(identifier string) func(text []byte) bool {
	values := s.values[identifier]
	ignoresCase := s.IgnoresCase(identifier)
	return func(text []byte) bool {
		if ignoresCase && slices.ContainsFunc(text, mayBeCapital) {
			return values[strings.ToLower(string(text))]
		}
		return values[string(text)]
	}
}

func mayBeCapital(char byte) bool { return 'A' <= char && char <= 'Z' || char >= utf8.RuneSelf }

// positionsIn finds the rows of some people in a file, deleted ones included. It reads only the columns by which they can be found.
func (t *personalTable) positionsIn(ctx context.Context, source *purge.Source, people sought) (*roaring64.Bitmap, error) {
	positions := roaring64.New()
	for _, entry := range t.entries {
		for identifier, field := range entry.Find {
			if len(people.values[identifier]) == 0 {
				continue
			}
			for _, column := range t.fields[field] {
				if err := source.Search(ctx, column, people.matcher(identifier), positions); err != nil {
					return nil, err
				}
			}
		}
	}
	return positions, nil
}

// rowReading says what to read of each row, beyond the columns that the entries name.
type rowReading struct {
	more   catalog.Columns
	asJSON bool
}

// storedRow is one version of a row. Its cells and its JSON are valid until the next.
type storedRow struct {
	// position is in its file. An inlined row has its id there.
	position int64
	cells    cells
	json     []byte
}

// eachAt reads some rows of a file, in order.
func (t *personalTable) eachAt(ctx context.Context, source *purge.Source, positions *roaring64.Bitmap, reading rowReading, visit func(storedRow) error) error {
	if positions.IsEmpty() {
		return nil
	}
	readers := map[int64]*purge.ValueReader{}
	for _, column := range t.columns(reading.more) {
		reader, err := source.Values(ctx, column)
		if err != nil {
			return err
		}
		readers[column.ID] = reader
	}
	row := cells{}
	read := func(position, _ int64, json []byte) error {
		for id, reader := range readers {
			texts, err := reader.At(position)
			if err != nil {
				return err
			}
			row[id] = cell{texts: texts, isDefault: reader.IsDefault}
		}
		return visit(storedRow{position: position, cells: row, json: json})
	}
	if reading.asJSON {
		return source.EachAsJSON(ctx, t.exportedColumns(), positions, read)
	}
	for next := positions.Iterator(); next.HasNext(); {
		if err := read(int64(next.Next()), 0, nil); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// exportedColumns are all that the table has had. A dropped one whose name has been used again gets its id added.
func (t *personalTable) exportedColumns() catalog.Columns {
	all := t.Columns.Latest()
	for i, column := range all {
		isLater := func(other catalog.Column) bool {
			return other.Parent == column.Parent && other.ID > column.ID && strings.EqualFold(other.Name, column.Name)
		}
		if slices.ContainsFunc(all, isLater) {
			all[i].Name = fmt.Sprintf("%s (column %d)", column.Name, column.ID)
		}
	}
	return all
}

// eachInlined visits the inlined rows of some people, the dead ones too.
func (t *personalTable) eachInlined(ctx context.Context, tx catalog.Tx, table catalog.InlinedTable, people retention.People, reading rowReading,
	visit func(storedRow, catalog.Span) error,
) error {
	// The inlined table has the columns of its own version of the schema, under their names of that time.
	row := cells{}
	var read catalog.Columns
	var ids []int64
	var paths [][]string
	for _, column := range t.columns(reading.more) {
		at := slices.IndexFunc(table.Columns, func(c catalog.Column) bool { return c.ID == column.ID })
		if at < 0 {
			row[column.ID] = cell{texts: textsOf(column.Default), isDefault: true}
			continue
		}
		read = append(read, table.Columns.Outermost(table.Columns[at]))
		ids = append(ids, column.ID)
		paths = append(paths, table.Columns.Paths(column.ID)[0][1:])
	}
	if reading.asJSON {
		read = append(read, table.Columns.TopLevel()...)
	}
	return tx.EachInlinedRow(ctx, table, read, func(inlined catalog.InlinedRow) error {
		for i, id := range ids {
			texts, err := inlinedTexts(read[i], inlined.Values[i], paths[i])
			if err != nil {
				return fmt.Errorf("column %q of inlined row %d: %w", read[i].Name, inlined.RowID, err)
			}
			row[id] = cell{texts: texts}
		}
		whose, _ := t.read(people, row)
		if len(whose.By) == 0 {
			return nil
		}
		object := []byte{'{'}
		for i := len(ids); i < len(read); i++ {
			object = purge.AppendJSON(purge.AppendKey(object, read[i]), read[i], inlined.Values[i])
		}
		return visit(storedRow{position: inlined.RowID, cells: row, json: append(object, '}')}, inlined.Span)
	})
}

func textsOf(value sql.NullString) []string {
	if !value.Valid {
		return nil
	}
	return []string{value.String}
}

func inlinedTexts(column catalog.Column, value sql.NullString, members []string) ([]string, error) {
	if !value.Valid || !column.IsNested() {
		return textsOf(value), nil
	}
	parsed, err := nested.Parse(value.String)
	return parsed.At(members), err
}

// readPath tells whose value is in the name of a partition's folder, as in customer=alice.
func (t *personalTable) readPath(people retention.People, path string) []retention.PersonValue {
	if !strings.Contains(path, "=") {
		return nil
	}
	folders := strings.Split(path, "/")
	return t.readTrace(people, func(column catalog.Column) (values []string) {
		for _, folder := range folders[:len(folders)-1] {
			name, value, isPartition := strings.Cut(folder, "=")
			if isPartition && slices.Contains(t.Columns.EverNamed(unescape(name)), column.ID) {
				values = append(values, unescape(value))
			}
		}
		return values
	})
}

// unescape leaves a text as it is if it is not one that DuckDB has escaped.
func unescape(text string) string {
	plain, err := url.PathUnescape(text)
	if err != nil {
		return text
	}
	return plain
}

// rowSpans tells which snapshots read each of some rows of a file.
type rowSpans struct {
	file    catalog.Span
	deletes purge.Deletes
}

func (t *personalTable) spansIn(ctx context.Context, source *purge.Source, positions *roaring64.Bitmap) (rowSpans, error) {
	deletes, err := source.Deletes(ctx)
	for snapshot, deleted := range deletes {
		if !deleted.Intersects(positions) {
			delete(deletes, snapshot)
		}
	}
	return rowSpans{file: t.within(source.Span), deletes: deletes}, err
}

// within cuts a span off where the table was dropped.
func (t *personalTable) within(span catalog.Span) catalog.Span {
	span.End = min(span.End, t.Layout.Table.End)
	return span
}

// at starts with the file, which is too early for a row that was merged in later.
func (s rowSpans) at(position int64) catalog.Span {
	for snapshot, deleted := range s.deletes {
		if deleted.Contains(uint64(position)) {
			return catalog.Span{Begin: s.file.Begin, End: min(s.file.End, snapshot)}
		}
	}
	return s.file
}
