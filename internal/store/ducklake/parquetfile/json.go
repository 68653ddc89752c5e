package parquetfile

import (
	"encoding/json"
	"fmt"
	"strings"
)

// JSONReader puts the values of one top-level field together again, a row at a time.
// A list is an array, and a map an array of objects with a key and a value.
type JSONReader struct {
	field *Field
	// cursors stand on the first entry that has not been used.
	cursors map[*Field]*Cursor
	leaves  map[*Field][]*Field
	// nameOf gives a struct's member its name, or reports false to leave it out.
	nameOf func(*Field) (string, bool)
}

// JSON starts before the first row.
func (f *File) JSON(field *Field, nameOf func(*Field) (string, bool)) *JSONReader {
	r := &JSONReader{field: field, cursors: map[*Field]*Cursor{}, leaves: map[*Field][]*Field{}, nameOf: nameOf}
	for _, leaf := range r.leavesOf(field) {
		r.cursors[leaf] = f.Cursor(leaf)
		r.cursors[leaf].Next()
	}
	return r
}

func (r *JSONReader) leavesOf(field *Field) []*Field {
	if r.leaves[field] == nil {
		r.leaves[field] = leavesOf([]*Field{field})
	}
	return r.leaves[field]
}

// AppendNext appends the next row's value.
func (r *JSONReader) AppendNext(to []byte) ([]byte, error) {
	for _, cursor := range r.cursors {
		if cursor.isOver {
			return nil, cursor.Err()
		}
	}
	to = r.appendField(to, r.field, nil)
	for _, cursor := range r.cursors {
		if cursor.err != nil {
			return nil, cursor.err
		}
	}
	return to, nil
}

// appendField takes the field's parent if that is a list or a map.
func (r *JSONReader) appendField(to []byte, field, collection *Field) []byte {
	first := r.cursors[r.leavesOf(field)[0]]
	if first.definition < field.definition {
		for _, leaf := range r.leavesOf(field) {
			r.cursors[leaf].Next()
		}
		if field.isRepeated() {
			return append(to, "[]"...)
		}
		return append(to, "null"...)
	}
	if !field.isRepeated() {
		return r.appendValue(to, field)
	}
	for separator := byte('['); separator == '[' || !first.isOver && first.repetition == field.repetition; separator = ',' {
		to = append(to, separator)
		if collection != nil && !collection.isMap() && field.wrapsElement() {
			to = r.appendField(to, field.children[0], nil)
		} else {
			to = r.appendValue(to, field)
		}
	}
	return append(to, ']')
}

func (r *JSONReader) appendValue(to []byte, field *Field) []byte {
	if field.IsCollection() {
		return r.appendField(to, field.children[0], field)
	}
	if len(field.children) == 0 {
		to = field.appendScalar(to, r.cursors[field].raw)
		r.cursors[field].Next()
		return to
	}
	to = append(to, '{')
	for _, member := range field.children {
		name, isWanted := r.nameOf(member)
		if !isWanted {
			r.appendField(nil, member, nil)
			continue
		}
		if to[len(to)-1] != '{' {
			to = append(to, ',')
		}
		to = r.appendField(append(AppendString(to, name), ':'), member, nil)
	}
	return append(to, '}')
}

func (f *Field) appendScalar(to, raw []byte) []byte {
	if raw == nil && f.width() > 0 { // the file is damaged, which AppendNext reports
		return append(to, "null"...)
	}
	spelt, _ := f.Text(raw)
	switch f.spelling.kind {
	case boolean:
		return fmt.Append(to, spelt == "1")
	case signed, unsigned, decimal, float:
		if !strings.Contains(spelt, "n") { // JSON has neither nan nor inf
			return append(to, spelt...)
		}
	}
	return AppendString(to, spelt)
}

// AppendString appends a text in JSON.
func AppendString(to []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // it never fails on a string
	return append(to, quoted...)
}
