package purge

import (
	"context"
	"database/sql"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// storedColumn is a column, at any depth, as one file has it.
type storedColumn struct {
	leaves []*parquetfile.Field
	// A top-level column that the file lacks has one value in every row.
	constant sql.NullString
	isText   bool
}

func (s *Source) stored(ctx context.Context, column catalog.Column) (stored storedColumn, err error) {
	if err := s.Open(ctx); err != nil {
		return stored, err
	}
	outermost := s.table.Columns.Outermost(column)
	top := s.field(int32(outermost.ID))
	if top == nil && outermost == column {
		stored.constant, err = s.constantOf(column)
	}
	if top == nil {
		return stored, err
	}
	stored.isText = s.table.Columns.Element(column).Type == "varchar"
	field := s.descendant(top, int32(column.ID))
	if field != nil {
		stored.leaves = field.Leaves()
	} else if s.ids == nil && slices.ContainsFunc(top.Leaves(), lacksID) {
		return stored, parquetfile.Unsupportedf("the members of its column %q have no field ids", outermost.Name)
	}
	return stored, nil
}

func (s *Source) descendant(field *parquetfile.Field, id int32) *parquetfile.Field {
	own, has := s.ids[field]
	if s.ids == nil {
		own, has = field.ID()
	}
	if has && own == id {
		return field
	}
	for _, child := range field.Children() {
		found := s.descendant(child, id)
		if found != nil {
			return found
		}
	}
	return nil
}

// speller gives a leaf's values as the table reads them. Each is valid until the next call.
func (c storedColumn) speller(leaf *parquetfile.Field) func(raw []byte) []byte {
	if c.isText && leaf.IsBytes() {
		return func(raw []byte) []byte { return raw }
	}
	buffer := make([]byte, 0, 64)
	return func(raw []byte) []byte { return leaf.Spell(buffer, raw) }
}

// Search adds the positions of the rows in which a column, or any element of it, matches. It reads no other column.
func (s *Source) Search(ctx context.Context, column catalog.Column, matches func(text []byte) bool, rows *roaring64.Bitmap) error {
	stored, err := s.stored(ctx, column)
	if err != nil {
		return err
	}
	if stored.constant.Valid && matches([]byte(stored.constant.String)) {
		rows.Or(s.Everything())
	}
	for _, leaf := range stored.leaves {
		spell := stored.speller(leaf)
		if err := s.file.Search(leaf, func(raw []byte) bool { return matches(spell(raw)) }, rows); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// SearchText counts, for each top-level field, the rows in which some text or bytes match.
func (s *Source) SearchText(ctx context.Context, matches func(text []byte) bool, found func(column string, rows int64)) error {
	if err := s.Open(ctx); err != nil {
		return err
	}
	for _, field := range s.file.Fields {
		rows := roaring64.New()
		for _, leaf := range field.Leaves() {
			if !leaf.IsText() && !leaf.IsBytes() {
				continue
			}
			spell := storedColumn{isText: true}.speller(leaf)
			if err := s.file.Search(leaf, func(raw []byte) bool { return matches(spell(raw)) }, rows); err != nil {
				return err
			}
		}
		if !rows.IsEmpty() {
			name, _ := s.nameOf(field, s.table.Columns.Latest())
			found(name, int64(rows.GetCardinality()))
		}
	}
	return ctx.Err()
}

// ValueReader reads all the values at or below a column.
type ValueReader struct {
	// IsDefault is set for a column that was added after the file was written, which therefore stores nothing of it.
	IsDefault bool

	constant sql.NullString
	cursors  []*parquetfile.RowCursor
	spellers []func([]byte) []byte
}

// Values starts before the first row.
func (s *Source) Values(ctx context.Context, column catalog.Column) (*ValueReader, error) {
	stored, err := s.stored(ctx, column)
	r := &ValueReader{constant: stored.constant, IsDefault: stored.leaves == nil && !s.isInPath(column.ID)}
	for _, leaf := range stored.leaves {
		r.cursors = append(r.cursors, s.file.RowCursor(leaf))
		r.spellers = append(r.spellers, stored.speller(leaf))
	}
	return r, err
}

func (s *Source) isInPath(column int64) bool {
	return slices.ContainsFunc(s.mapping(), func(m catalog.NameMapping) bool { return m.FromPath && m.Column == column })
}

// At gives a row's values as text, without the nulls. The positions must rise.
func (r *ValueReader) At(position int64) (texts []string, err error) {
	if r.constant.Valid {
		return []string{r.constant.String}, nil
	}
	for i, cursor := range r.cursors {
		if err := cursor.At(position, func(raw []byte) { texts = append(texts, string(r.spellers[i](raw))) }); err != nil {
			return nil, err
		}
	}
	return texts, nil
}
