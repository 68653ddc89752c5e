package parquetfile

import (
	"strconv"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// Children are the fields directly below one, with the levels that only structure a list or a map.
func (f *Field) Children() []*Field { return f.children }

// Leaves are the fields at or below one that have values.
func (f *Field) Leaves() []*Field { return leavesOf([]*Field{f}) }

// IsBytes reports whether a leaf has plain bytes, as some writers store a text.
func (f *Field) IsBytes() bool { return f.spelling.kind == blob }

// IsText reports whether a leaf has texts or UUIDs.
func (f *Field) IsText() bool { return f.spelling.kind == text || f.spelling.kind == identifier }

// Spell is Text without an allocation for the commonest types. The result is the value itself, or lies in the buffer.
func (f *Field) Spell(buffer, raw []byte) []byte {
	switch f.spelling.kind {
	case text:
		return raw
	case signed:
		return strconv.AppendInt(buffer[:0], signedOf(raw), 10)
	}
	spelt, _ := f.Text(raw)
	return append(buffer[:0], spelt...)
}

// Search adds the positions of the rows in which a leaf has a value that matches. It asks once for each entry of a dictionary.
func (f *File) Search(leaf *Field, matches func(raw []byte) bool, rows *roaring64.Bitmap) error {
	c := f.Cursor(leaf)
	var inDictionary []bool
	group := 0
	position := int64(-1)
	for c.Next() {
		if c.repetition == 0 {
			position++
		}
		if c.group != group {
			group = c.group
			inDictionary = inDictionary[:0]
			for i := range c.reader.dictionary.len() {
				inDictionary = append(inDictionary, matches(c.reader.dictionary.at(i)))
			}
		}
		var isMatch bool
		switch p := &c.reader.page; {
		case c.IsNull():
		case p.usesDictionary():
			isMatch = inDictionary[p.indexes[c.value-1]]
		default:
			isMatch = matches(c.raw)
		}
		if isMatch {
			rows.Add(uint64(position))
		}
	}
	if c.err != nil || position+1 != f.Rows() {
		return c.Err()
	}
	return nil
}

// RowCursor reads a leaf's values a row at a time. A row can have several, where the leaf is in a list.
type RowCursor struct {
	// cursor stands on the first entry that has not been used, which is of the row at position.
	cursor   *Cursor
	position int64
}

// RowCursor starts at the first row.
func (f *File) RowCursor(leaf *Field) *RowCursor {
	r := &RowCursor{cursor: f.Cursor(leaf)}
	r.cursor.Next()
	return r
}

// At visits a row's values, without the nulls. The positions must rise.
func (r *RowCursor) At(position int64, visit func(raw []byte)) error {
	c := r.cursor
	for !c.isOver && r.position <= position {
		if r.position == position && !c.IsNull() {
			visit(c.raw)
		}
		if !c.Next() || c.repetition == 0 {
			r.position++
		}
	}
	if c.err != nil || r.position <= position {
		return c.Err()
	}
	return nil
}
