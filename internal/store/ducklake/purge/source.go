package purge

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// Source is a data file. It reads nothing until it is asked for something.
type Source struct {
	catalog.FileState
	table *Table
	fetch fetcher

	file *openFile
	// ids are set for an added file, whose fields have none of their own.
	ids         map[*parquetfile.Field]int32
	deleteFiles []deleteFile
	// nulls are those of the job that replaces it.
	nulls map[int32]*roaring64.Bitmap
}

// UnknownRows stands for the Rows of a file that only the deletion queue names. Open learns them.
const UnknownRows = -1

// Source must be closed.
func (t *Table) Source(f catalog.FileState) *Source {
	return &Source{FileState: f, table: t, fetch: t.fetchWhole}
}

// Close frees what was read.
func (s *Source) Close() {
	if s.file != nil {
		_ = s.file.Close() // it was only read
	}
}

// Open reads the footer, and fails if the file cannot be rewritten.
func (s *Source) Open(ctx context.Context) error { return s.openBy(ctx, s.fetch) }

func (s *Source) openBy(ctx context.Context, fetch fetcher) error {
	if s.file != nil {
		return nil
	}
	if s.Format != "parquet" {
		return parquetfile.Unsupportedf("it is in the format %q", s.Format)
	}
	file, err := open(ctx, fetch, s.Readable)
	if err != nil {
		return err
	}
	s.file = file
	if err := s.identifyFields(); err != nil {
		s.Close()
		s.file = nil
		return err
	}
	return nil
}

func (s *Source) identifyFields() error {
	if s.Rows == UnknownRows {
		s.Rows = s.file.Rows()
	}
	if s.file.Rows() != s.Rows {
		return fmt.Errorf("it has %d rows, and the catalog says %d", s.file.Rows(), s.Rows)
	}
	if !s.MappingID.Valid {
		if slices.ContainsFunc(s.file.Fields, lacksID) {
			return parquetfile.Unsupportedf("it has neither field ids nor a name mapping")
		}
		return nil
	}
	if len(s.mapping()) == 0 {
		return fmt.Errorf("the catalog lacks its name mapping %d", s.MappingID.Int64)
	}
	s.ids = map[*parquetfile.Field]int32{}
	if err := s.applyMapping(s.file.Fields, catalog.NoParent, false); err != nil {
		return err
	}
	_, err := s.columnsFromPath(nil)
	return err
}

func lacksID(field *parquetfile.Field) bool {
	_, has := field.ID()
	return !has
}

func (s *Source) mapping() []catalog.NameMapping {
	if !s.MappingID.Valid {
		return nil
	}
	return s.table.Mappings[s.MappingID.Int64]
}

// firstUnusedID is above every column's id, and below DuckLake's own.
const firstUnusedID = 2_000_000_000

// applyMapping gives ids to the members of one field. DuckLake cannot read row ids from a file with a
// name mapping, so the new file does without one. A field that is no column's gets an id that none has.
func (s *Source) applyMapping(members []*parquetfile.Field, parent int64, isCollection bool) error {
	entries := slices.DeleteFunc(slices.Clone(s.mapping()), func(m catalog.NameMapping) bool { return m.Parent != parent || m.FromPath })
	if isCollection && len(entries) != len(members) {
		return parquetfile.Unsupportedf("its name mapping does not match one of its lists or maps")
	}
	for i, member := range members {
		at := slices.IndexFunc(entries, func(m catalog.NameMapping) bool { return strings.EqualFold(m.Name, member.Name()) })
		if isCollection && at < 0 { // writers name an element, a key and a value as they please
			at = i
		}
		if at < 0 {
			s.ids[member] = firstUnusedID + int32(len(s.ids))
			continue
		}
		entry := entries[at]
		s.ids[member] = int32(entry.Column)
		inner, err := member.Members()
		if err == nil && slices.ContainsFunc(s.mapping(), func(m catalog.NameMapping) bool { return m.Parent == entry.ID }) {
			err = s.applyMapping(inner, entry.ID, member.IsCollection())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// valueInPath reads a Hive partition's value as DuckDB does. It is nil for a null.
func (s *Source) valueInPath(name string) (*string, error) {
	folders := strings.Split(s.Path.Text, "/")
	for _, folder := range folders[:len(folders)-1] {
		escaped, found := strings.CutPrefix(folder, name+"=")
		if !found {
			continue
		}
		value, err := url.PathUnescape(escaped)
		switch {
		case value == "__HIVE_DEFAULT_PARTITION__":
			return nil, nil
		case err == nil && !strings.EqualFold(value, "null"): // versions of DuckDB differ on what that means
			return &value, nil
		}
	}
	return nil, parquetfile.Unsupportedf("its folders do not plainly give column %q", name)
}

// columnsFromPath are those that the old file takes from its folders' names, for the new one to have itself.
func (s *Source) columnsFromPath(cleared map[int32]bool) (columns []parquetfile.Column, err error) {
	for _, entry := range s.mapping() {
		if !entry.FromPath {
			continue
		}
		var value *string
		if !cleared[int32(entry.Column)] {
			value, err = s.valueInPath(entry.Name)
		}
		if err != nil {
			return nil, err
		}
		name := entry.Name
		for slices.ContainsFunc(s.file.Fields, func(f *parquetfile.Field) bool { return strings.EqualFold(f.Name(), name) }) {
			name += "_"
		}
		column, err := parquetfile.Constant(name, int32(entry.Column), s.table.lives[entry.Column].Type, value)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// field finds a top-level column in the open file, or returns nil.
func (s *Source) field(id int32) *parquetfile.Field {
	if s.ids == nil {
		return s.file.Field(id)
	}
	at := slices.IndexFunc(s.file.Fields, func(f *parquetfile.Field) bool { return s.ids[f] == id })
	if at < 0 {
		return nil
	}
	return s.file.Fields[at]
}

// EachRowID visits the ids of some rows, in the order of their positions.
func (s *Source) EachRowID(ctx context.Context, positions *roaring64.Bitmap, visit func(position, id int64)) error {
	if positions.IsEmpty() {
		return nil
	}
	next, err := s.rowIDs(ctx)
	if err != nil {
		return err
	}
	for wanted := positions.Iterator(); wanted.HasNext(); {
		position := int64(wanted.Next())
		id, err := next(position)
		if err != nil {
			return err
		}
		visit(position, id)
	}
	return nil
}

// rowIDs returns a function that must be called with rising positions.
func (s *Source) rowIDs(ctx context.Context) (func(position int64) (int64, error), error) {
	if err := s.Open(ctx); err != nil {
		return nil, err
	}
	field := s.field(rowIDField)
	if field == nil && s.RowIDStart.Valid {
		return func(position int64) (int64, error) { return s.RowIDStart.Int64 + position, nil }, nil
	}
	errNoID := parquetfile.Unsupportedf("its rows have no ids")
	if field == nil || !field.IsScalar() {
		return nil, errNoID
	}
	cursor, read := s.file.Cursor(field), int64(0)
	return func(position int64) (int64, error) {
		for ; read <= position; read++ {
			if !cursor.Next() {
				return 0, cursor.Err()
			}
		}
		id, has := cursor.Int64()
		if !has {
			return 0, errNoID
		}
		return id, nil
	}, nil
}

// Everything has the positions of all the file's rows.
func (s *Source) Everything() *roaring64.Bitmap {
	all := roaring64.New()
	all.AddRange(0, uint64(s.Rows))
	return all
}

func (s *Source) readDeleteFiles(ctx context.Context) error {
	for _, f := range s.DeleteFiles[len(s.deleteFiles):] {
		read, err := s.table.readDeleteFile(ctx, f, s.Rows)
		if err != nil {
			return fmt.Errorf("delete file %d: %w", f.ID, err)
		}
		s.deleteFiles = append(s.deleteFiles, read)
	}
	return nil
}

func (s *Source) inlinedDeletes() Deletes {
	deletes := Deletes{}
	for _, deleted := range s.InlinedDeletes {
		deletes.at(deleted.Snapshot).Add(uint64(deleted.Position))
	}
	return deletes
}

// Deletes has each deleted row once, under the first snapshot that lacks it. The end of the whole file is not among them.
func (s *Source) Deletes(ctx context.Context) (Deletes, error) {
	if err := s.readDeleteFiles(ctx); err != nil {
		return nil, err
	}
	all := s.inlinedDeletes()
	for _, f := range s.deleteFiles {
		for snapshot, positions := range f.deletes {
			all.at(max(snapshot, f.Begin)).Or(positions)
		}
	}
	earlier := roaring64.New()
	for _, snapshot := range slices.Sorted(maps.Keys(all)) {
		all[snapshot].AndNot(earlier)
		earlier.Or(all[snapshot])
	}
	return all, nil
}
