package parquetfile

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// Edit is what a rewrite changes. The rest of the schema, the order of the rows and the compression stay.
type Edit struct {
	// Remove has the positions of the rows that go. It may be nil.
	Remove *roaring64.Bitmap
	// IDs are given to fields, in place of those that they have.
	IDs map[*Field]int32
	// Clear has the ids of the fields that become null in every row. They may be nested.
	Clear map[int32]bool
	// Nulls has, by a top-level field's id, the positions of the rows in which it becomes null.
	Nulls map[int32]*roaring64.Bitmap
	// Add are new columns, which go after the others.
	Add []Column
	// Lanes is how many column chunks are worked on at once, also by Verify. With more than one, each is held in memory.
	Lanes int
}

// Written describes a new file.
type Written struct {
	Rows, Size, FooterSize int64
	// Statistics are those of the leaves that have a field id, by that id.
	Statistics map[int32]Statistics

	ids   []int32
	lanes int
	seed  uint64
	// checksums are those of the chunks, in the order of the file.
	checksums []checksum
}

// rewrite is one in progress.
type rewrite struct {
	Edit
	old       *File
	newCipher *moduleCipher
	// oldLeaves line up with the first of the new leaves. clearedBy has the cleared field above each new leaf that has one.
	oldLeaves, leaves []*Field
	clearedBy         map[*Field]*Field
	nullsIn           map[*Field]*roaring64.Bitmap
	totals            []tally
	written           *Written
}

// Rewrite writes the file again. With a key, the new file is encrypted.
//
// Nothing of a removed value stays: dictionaries lose the entries that no row uses, statistics are worked out afresh,
// and bloom filters and page indexes are left out.
func (f *File) Rewrite(ctx context.Context, to io.Writer, key []byte, edit Edit) (_ *Written, err error) {
	if edit.Remove == nil {
		edit.Remove = roaring64.New()
	}
	if !edit.Remove.IsEmpty() && edit.Remove.Maximum() >= uint64(f.Rows()) {
		return nil, fmt.Errorf("it has %d rows, and so none at position %d", f.Rows(), edit.Remove.Maximum())
	}
	r := &rewrite{Edit: edit, old: f, oldLeaves: leavesOf(f.Fields), clearedBy: map[*Field]*Field{}}
	if key != nil {
		r.newCipher, err = newModuleCipher(key)
		if err != nil {
			return nil, err
		}
	}
	result := footer{Version: f.footer.Version, CreatedBy: "keeptil", KeyValues: keptMetadata(f.footer.KeyValues)}
	result.Schema, err = r.editSchema()
	if err != nil {
		return nil, err
	}
	r.written = &Written{ids: idsOf(result.Schema), lanes: max(edit.Lanes, 1), seed: rand.Uint64(), Statistics: map[int32]Statistics{}}
	output := bufio.NewWriterSize(to, 1<<16)
	file := &writer{output: output, cipher: r.newCipher}
	file.writeMagic()
	if err := r.writeGroups(ctx, file, &result); err != nil {
		return nil, err
	}
	for i, leaf := range r.leaves {
		result.ColumnOrders = append(result.ColumnOrders, format.ColumnOrder{Value: &format.TypeDefinedOrder{}})
		if id, has := leaf.ID(); has {
			r.written.Statistics[id] = r.totals[i].statistics(leaf)
		}
	}
	r.written.FooterSize, err = file.finish(&result)
	r.written.Rows, r.written.Size = result.NumRows, file.offset
	return r.written, errors.Join(err, output.Flush())
}

// countIn counts the positions from one up to another.
func countIn(positions *roaring64.Bitmap, from, to int64) int64 {
	before := func(position int64) int64 {
		if position == 0 {
			return 0
		}
		return int64(positions.Rank(uint64(position - 1)))
	}
	return before(to) - before(from)
}

// editSchema returns the new schema, and finds its leaves.
func (r *rewrite) editSchema() ([]schemaElement, error) {
	schema := []schemaElement{r.old.footer.Schema[0]}
	schema[0].NumChildren = thrift.New(int32(len(r.old.Fields) + len(r.Add)))
	var add func(fields []*Field)
	add = func(fields []*Field) {
		for _, field := range fields {
			element := field.element
			if id, given := r.IDs[field]; given {
				element.FieldID = thrift.New(id)
			}
			schema = append(schema, element)
			add(field.children)
		}
	}
	add(r.old.Fields)
	for _, column := range r.Add {
		schema = append(schema, column.element)
	}
	if err := r.makeNullable(schema); err != nil {
		return nil, err
	}
	fields, err := parseSchema(schema)
	r.findCleared(fields)
	r.nullsIn = r.findNulls(fields)
	r.leaves = leavesOf(fields)
	r.totals = make([]tally, len(r.leaves))
	return schema, err
}

// makeNullable lets the outermost of the cleared fields be null.
func (r *rewrite) makeNullable(schema []schemaElement) error {
	fields, err := parseSchema(schema)
	if err != nil {
		return err
	}
	index := 0
	var visit func(fields []*Field, isInsideCleared bool)
	visit = func(fields []*Field, isInsideCleared bool) {
		for _, field := range fields {
			index++
			isCleared := !isInsideCleared && r.clears(field)
			getsNulls := isCleared || r.nullsOf(field) != nil
			if getsNulls && field.isRepeated() {
				err = Unsupportedf("list %q has the layout of an old Parquet writer", field.Name())
			} else if getsNulls {
				schema[index].Repetition = thrift.New(format.Optional)
			}
			visit(field.children, isInsideCleared || isCleared)
		}
	}
	visit(fields, false)
	return err
}

func (r *rewrite) clears(field *Field) bool {
	id, has := field.ID()
	return has && r.Clear[id]
}

func (r *rewrite) findCleared(fields []*Field) {
	for _, field := range fields {
		if !r.clears(field) {
			r.findCleared(field.children)
			continue
		}
		for _, leaf := range leavesOf([]*Field{field}) {
			r.clearedBy[leaf] = field
		}
	}
}

// keptMetadata keeps what tells a reader that a column is a geometry, without its bounding box.
// The rest describes the old file, and DuckLake reads none of it.
func keptMetadata(all []keyValue) []keyValue {
	at := slices.IndexFunc(all, func(pair keyValue) bool { return pair.Key == "geo" })
	var geo map[string]json.RawMessage
	var columns map[string]map[string]json.RawMessage
	if at < 0 || json.Unmarshal([]byte(all[at].Value), &geo) != nil || json.Unmarshal(geo["columns"], &columns) != nil {
		return nil
	}
	for _, column := range columns {
		delete(column, "bbox")
	}
	geo["columns"], _ = json.Marshal(columns) // both were JSON before
	text, _ := json.Marshal(geo)
	return []keyValue{{Key: "geo", Value: string(text)}}
}

// writeGroups leaves out the row groups that have no row left.
func (r *rewrite) writeGroups(ctx context.Context, file *writer, result *footer) error {
	var tasks []chunkTask
	var firstRow int64
	for group, old := range r.old.footer.RowGroups {
		kept := old.NumRows - countIn(r.Remove, firstRow, firstRow+old.NumRows)
		if kept > 0 {
			result.RowGroups = append(result.RowGroups, format.RowGroup{NumRows: kept, Ordinal: int16(len(result.RowGroups))})
			result.NumRows += kept
			for column := range r.leaves {
				tasks = append(tasks, chunkTask{group: group, firstRow: firstRow, column: column})
			}
		}
		firstRow += old.NumRows
	}
	return r.writeChunks(ctx, file.output, tasks, func(chunk writtenChunk) {
		group := &result.RowGroups[len(r.written.checksums)/len(r.leaves)]
		if chunk.column == 0 {
			group.FileOffset = file.offset
		}
		metadata := chunk.metadata
		metadata.DataPageOffset += file.offset - firstOffset
		if metadata.DictionaryPageOffset != 0 {
			metadata.DictionaryPageOffset += file.offset - firstOffset
		}
		file.offset += metadata.TotalCompressedSize
		group.Columns = append(group.Columns, format.ColumnChunk{MetaData: metadata})
		group.TotalByteSize += metadata.TotalUncompressedSize
		group.TotalCompressedSize += metadata.TotalCompressedSize
		r.totals[chunk.column].add(r.leaves[chunk.column], &metadata, chunk.bounds)
		r.written.checksums = append(r.written.checksums, chunk.checksum)
	})
}
