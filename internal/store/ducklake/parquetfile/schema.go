package parquetfile

import (
	"fmt"
	"strings"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// schemaElement is format.SchemaElement, except that it tells a field id of 0 from none.
type schemaElement struct {
	Type          thrift.Null[format.Type]                `thrift:"1,optional"`
	TypeLength    thrift.Null[int32]                      `thrift:"2,optional"`
	Repetition    thrift.Null[format.FieldRepetitionType] `thrift:"3,optional"`
	Name          string                                  `thrift:"4,required"`
	NumChildren   thrift.Null[int32]                      `thrift:"5,optional"`
	ConvertedType thrift.Null[deprecated.ConvertedType]   `thrift:"6,optional"`
	Scale         thrift.Null[int32]                      `thrift:"7,optional"`
	Precision     thrift.Null[int32]                      `thrift:"8,optional"`
	FieldID       thrift.Null[int32]                      `thrift:"9,optional"`
	LogicalType   format.LogicalType                      `thrift:"10,optional"`
}

// Field is a node of a file's schema. One without children is a leaf, which has a column chunk in each row group.
type Field struct {
	element  schemaElement
	children []*Field
	path     []string
	// definition and repetition are the levels of a value at this node.
	definition, repetition byte
	// column and spelling are only set for a leaf.
	column   int
	spelling spelling
}

// maxDepth keeps the levels within a byte.
const maxDepth = 100

func parseSchema(elements []schemaElement) ([]*Field, error) {
	if len(elements) == 0 {
		return nil, fmt.Errorf("%w: it has no schema", errDamaged)
	}
	root := &Field{element: elements[0]}
	rest, err := root.parseChildren(elements[1:])
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("%w: its schema is no tree", errDamaged)
	}
	for i, leaf := range leavesOf(root.children) {
		if err == nil && leaf.width() <= 0 && leaf.element.Type.V != format.ByteArray {
			err = Unsupportedf("column %q has a type that keeptil does not know", leaf.Name())
		}
		leaf.column = i
		leaf.spelling = spellingOf(leaf.element)
	}
	return root.children, err
}

// parseChildren returns the elements that follow the field's own.
func (f *Field) parseChildren(elements []schemaElement) (_ []schemaElement, err error) {
	if len(f.path) > maxDepth {
		return nil, Unsupportedf("its types are nested more than %d deep", maxDepth)
	}
	for range f.element.NumChildren.V {
		if len(elements) == 0 || elements[0].NumChildren.V <= 0 && !elements[0].Type.Valid {
			return nil, fmt.Errorf("%w: its schema is no tree", errDamaged)
		}
		child := &Field{element: elements[0], definition: f.definition, repetition: f.repetition}
		child.path = append(f.path[:len(f.path):len(f.path)], child.Name())
		if child.element.Repetition.V != format.Required {
			child.definition++
		}
		if child.isRepeated() {
			child.repetition++
		}
		f.children = append(f.children, child)
		elements, err = child.parseChildren(elements[1:])
		if err != nil {
			return nil, err
		}
	}
	return elements, nil
}

func leavesOf(fields []*Field) (leaves []*Field) {
	for _, field := range fields {
		if len(field.children) == 0 {
			leaves = append(leaves, field)
		}
		leaves = append(leaves, leavesOf(field.children)...)
	}
	return leaves
}

// Name is the field's own, without its parents'.
func (f *Field) Name() string { return f.element.Name }

// ID is the field id, by which DuckLake finds a column.
func (f *Field) ID() (id int32, has bool) { return f.element.FieldID.Get() }

func (f *Field) isRepeated() bool { return f.element.Repetition.V == format.Repeated }

// IsScalar reports whether a top-level field has exactly one value, or a null, in each row.
func (f *Field) IsScalar() bool { return len(f.children) == 0 && f.repetition == 0 }

// IsCollection reports whether the field is a list or a map.
func (f *Field) IsCollection() bool {
	converted, has := f.element.ConvertedType.Get()
	isAnnotated := has && (converted == deprecated.List || converted == deprecated.Map || converted == deprecated.MapKeyValue)
	switch f.element.LogicalType.Value.(type) {
	case *format.ListType, *format.MapType:
		isAnnotated = true
	}
	return isAnnotated && len(f.children) == 1 && f.children[0].isRepeated()
}

func (f *Field) isMap() bool {
	_, isMap := f.element.LogicalType.Value.(*format.MapType)
	converted := f.element.ConvertedType.V
	return isMap || converted == deprecated.Map || converted == deprecated.MapKeyValue
}

// Members are a struct's fields, a list's element, or a map's key and value.
func (f *Field) Members() ([]*Field, error) {
	if f.IsCollection() {
		repeated := f.children[0]
		if f.isMap() || repeated.wrapsElement() {
			return repeated.children, nil
		}
		return nil, Unsupportedf("list %q has the layout of an old Parquet writer", f.Name())
	}
	if f.isRepeated() {
		return nil, Unsupportedf("list %q has the layout of an old Parquet writer", f.Name())
	}
	return f.children, nil
}

// wrapsElement tells the middle level of a list from an old writer's repeated struct, by the rules of Parquet's specification.
func (f *Field) wrapsElement() bool {
	return len(f.children) == 1 && f.Name() != "array" && !strings.HasSuffix(f.Name(), "_tuple")
}

// width is the size of a value in bytes, and 0 where it varies. A boolean is unpacked to a byte.
func (f *Field) width() int {
	switch f.element.Type.V {
	case format.Boolean:
		return 1
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return int(f.element.TypeLength.V)
	}
	return 0
}
