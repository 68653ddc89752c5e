package purge

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
)

// ColumnReader reads a top-level column of a plain type, as the table sees it in one file.
type ColumnReader struct {
	// A column that the file lacks has no cursor, and one value in every row.
	cursor   *parquetfile.Cursor
	field    *parquetfile.Field
	constant sql.NullString
	// read counts the rows that the cursor has passed.
	read int64
}

// Column starts before the first row.
func (s *Source) Column(ctx context.Context, column catalog.Column) (*ColumnReader, error) {
	if err := s.Open(ctx); err != nil {
		return nil, err
	}
	field := s.field(int32(column.ID))
	if field == nil {
		constant, err := s.constantOf(column)
		return &ColumnReader{constant: constant}, err
	}
	if !field.IsScalar() {
		return nil, parquetfile.Unsupportedf("column %q is nested in it", column.Name)
	}
	return &ColumnReader{cursor: s.file.Cursor(field), field: field}, nil
}

// constantOf is the value of a column that the file lacks.
func (s *Source) constantOf(column catalog.Column) (sql.NullString, error) {
	at := slices.IndexFunc(s.mapping(), func(m catalog.NameMapping) bool { return m.FromPath && m.Column == column.ID })
	if at < 0 {
		return column.Default, nil
	}
	value, err := s.valueInPath(s.mapping()[at].Name)
	if value == nil {
		return sql.NullString{}, err
	}
	return sql.NullString{String: *value, Valid: true}, err
}

// MoveTo goes forward to a row.
func (r *ColumnReader) MoveTo(position int64) error {
	for ; r.cursor != nil && r.read <= position; r.read++ {
		if !r.cursor.Next() {
			return r.cursor.Err()
		}
	}
	return nil
}

// Text is the row's value, as statistics spell it.
func (r *ColumnReader) Text() sql.NullString {
	if r.cursor == nil || r.cursor.IsNull() {
		return r.constant
	}
	text, _ := r.field.Text(r.cursor.Raw())
	return sql.NullString{String: text, Valid: true}
}

// Time spares the way through the text, where the file has the row's value as a date or a timestamp.
func (r *ColumnReader) Time() (_ time.Time, isTime bool) {
	if r.cursor == nil || r.cursor.IsNull() {
		return time.Time{}, false
	}
	return r.field.Time(r.cursor.Raw())
}

// EachAsJSON visits some rows in order, each as an object with the top-level columns of one snapshot. The text is valid until visit returns.
func (s *Source) EachAsJSON(ctx context.Context, columns catalog.Columns, positions *roaring64.Bitmap, visit func(position, id int64, row []byte) error) error {
	idAt, err := s.rowIDs(ctx)
	if err != nil || positions.IsEmpty() {
		return err
	}
	top := columns.TopLevel()
	readers, constants := make([]*parquetfile.JSONReader, len(top)), make([][]byte, len(top))
	for i, column := range top {
		field := s.field(int32(column.ID))
		if field != nil {
			readers[i] = s.file.JSON(field, func(member *parquetfile.Field) (string, bool) { return s.nameOf(member, columns) })
			continue
		}
		constant, err := s.constantOf(column)
		if err != nil {
			return err
		}
		constants[i] = AppendJSON(nil, column, constant)
	}
	var row []byte
	for position := range int64(positions.Maximum()) + 1 {
		row = append(row[:0], '{')
		for i, column := range top {
			row = append(AppendKey(row, column), constants[i]...)
			if readers[i] == nil {
				continue
			}
			row, err = readers[i].AppendNext(row)
			if err != nil {
				return err
			}
		}
		if !positions.Contains(uint64(position)) {
			continue
		}
		id, err := idAt(position)
		if err == nil {
			err = visit(position, id, append(row, '}'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// nameOf gives a nested field the name that it has now, and leaves out one that was dropped. The parts of a variant are no columns.
func (s *Source) nameOf(member *parquetfile.Field, columns catalog.Columns) (string, bool) {
	id, has := s.ids[member]
	if s.ids == nil {
		id, has = member.ID()
	}
	at := slices.IndexFunc(columns, func(c catalog.Column) bool { return has && c.ID == int64(id) })
	if at >= 0 {
		return columns[at].Name, true
	}
	return member.Name(), !has
}

// AppendKey adds a column's name to an object that is open.
func AppendKey(object []byte, column catalog.Column) []byte {
	if object[len(object)-1] != '{' {
		object = append(object, ',')
	}
	return append(parquetfile.AppendString(object, column.Name), ':')
}

// AppendJSON appends a value that the catalog has as text. A nested one stays in DuckDB's spelling.
func AppendJSON(to []byte, column catalog.Column, text sql.NullString) []byte {
	class := scalar.ClassOf(column.Type)
	switch {
	case !text.Valid:
		return append(to, "null"...)
	case class == scalar.Boolean:
		return fmt.Append(to, slices.Contains([]string{"1", "t", "true"}, text.String))
	case (class == scalar.Exact || class == scalar.Float) && json.Valid([]byte(text.String)):
		return append(to, text.String...)
	}
	return parquetfile.AppendString(to, text.String)
}
