package parquetfile

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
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
	// Add are new columns, which go after the others.
	Add []Column
}

// Written describes a new file.
type Written struct {
	Rows, Size, FooterSize int64
	// Statistics are those of the leaves that have a field id, by that id.
	Statistics map[int32]Statistics

	ids  []int32
	seed maphash.Seed
	// checksums are by row group, and then by leaf.
	checksums [][]checksum
}

// rewrite is one in progress.
type rewrite struct {
	Edit
	writer
	old    *File
	reader *chunkReader
	// oldLeaves line up with the first of the new leaves. clearedBy has the cleared field above each new leaf that has one.
	oldLeaves, leaves []*Field
	clearedBy         map[*Field]*Field
	totals            []tally
	out               page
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
	r := &rewrite{Edit: edit, old: f, reader: f.newChunkReader(), oldLeaves: leavesOf(f.Fields), clearedBy: map[*Field]*Field{}}
	r.output = bufio.NewWriterSize(to, 1<<16)
	if key != nil {
		r.cipher, err = newModuleCipher(key)
		if err != nil {
			return nil, err
		}
	}
	result := footer{Version: f.footer.Version, CreatedBy: "keeptil", KeyValues: keptMetadata(f.footer.KeyValues)}
	result.Schema, err = r.editSchema()
	if err != nil {
		return nil, err
	}
	r.written = &Written{ids: idsOf(result.Schema), seed: maphash.MakeSeed(), Statistics: map[int32]Statistics{}}
	r.writeMagic()
	var firstRow int64
	for i, group := range f.footer.RowGroups {
		kept := group.NumRows - countIn(edit.Remove, firstRow, firstRow+group.NumRows)
		if kept > 0 {
			written, err := r.writeGroup(ctx, i, firstRow)
			if err != nil {
				return nil, err
			}
			written.NumRows, written.Ordinal = kept, int16(len(result.RowGroups))
			result.RowGroups = append(result.RowGroups, written)
			result.NumRows += kept
		}
		firstRow += group.NumRows
	}
	for i, leaf := range r.leaves {
		result.ColumnOrders = append(result.ColumnOrders, format.ColumnOrder{Value: &format.TypeDefinedOrder{}})
		if id, has := leaf.ID(); has {
			r.written.Statistics[id] = r.totals[i].statistics(leaf)
		}
	}
	r.written.FooterSize, err = r.finish(&result)
	r.written.Rows, r.written.Size = result.NumRows, r.offset
	return r.written, err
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
			if isCleared && field.isRepeated() {
				err = Unsupportedf("list %q has the layout of an old Parquet writer", field.Name())
			} else if isCleared {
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

func (r *rewrite) writeGroup(ctx context.Context, group int, firstRow int64) (written format.RowGroup, err error) {
	old := r.old.footer.RowGroups[group]
	written.FileOffset = r.offset
	var checksums []checksum
	for i, leaf := range r.leaves {
		chunk := chunkCopy{rewrite: r, digest: newDigest(r.written.seed)}
		r.out.values.width = leaf.width()
		if i < len(r.oldLeaves) {
			r.startChunk(leaf, old.Columns[i].MetaData.Codec)
			err = chunk.copy(group, firstRow, r.oldLeaves[i])
		} else {
			r.startChunk(leaf, format.Snappy)
			err = chunk.generate(r.Add[i-len(r.oldLeaves)], firstRow, old.NumRows)
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return written, err
		}
		chunk.bounds.describe(&r.chunk.Statistics)
		r.totals[i].add(leaf, &r.chunk, chunk.bounds)
		checksums = append(checksums, chunk.digest.sum())
		written.Columns = append(written.Columns, format.ColumnChunk{MetaData: r.chunk})
		written.TotalByteSize += r.chunk.TotalUncompressedSize
		written.TotalCompressedSize += r.chunk.TotalCompressedSize
	}
	r.written.checksums = append(r.written.checksums, checksums)
	return written, nil
}

// pageSize is where a page that is being filled is written out. One of this size stays in the processor's cache.
const pageSize = 1 << 18

// chunkCopy writes one column chunk.
type chunkCopy struct {
	*rewrite
	digest *digest
	bounds bounds
}

func (c *chunkCopy) copy(group int, firstRow int64, old *Field) error {
	cleared := c.clearedBy[c.leaf]
	if err := c.reader.start(group, old); err != nil {
		return err
	}
	var renumbered []int32
	if cleared == nil && c.reader.dictionary.len() > 0 {
		var err error
		renumbered, err = c.copyDictionary(firstRow)
		if err == nil {
			err = c.reader.start(group, old)
		}
		if err != nil {
			return err
		}
	}
	filter, in := newRowFilter(c.Remove, firstRow), &c.reader.page
	for {
		found, err := c.reader.next()
		if err != nil {
			return err
		}
		if !found {
			break
		}
		if cleared != nil {
			in.clear(old, cleared, c.leaf)
		}
		if err := c.copyPage(in, filter.kept(in, c.leaf), renumbered); err != nil {
			return err
		}
	}
	if filter.next != firstRow+c.old.footer.RowGroups[group].NumRows {
		return fmt.Errorf("%w: column %q does not have its row group's number of rows", errDamaged, old.Name())
	}
	return nil
}

// copyDictionary reads through the chunk, and writes the entries that the rows which stay use. It returns their new indexes.
func (c *chunkCopy) copyDictionary(firstRow int64) (renumbered []int32, err error) {
	old, in := &c.reader.dictionary, &c.reader.page
	used := make([]bool, old.len())
	filter := newRowFilter(c.Remove, firstRow)
	for {
		found, err := c.reader.next()
		if err != nil {
			return nil, err
		}
		if !found {
			break
		}
		spans := filter.kept(in, c.leaf)
		if !in.usesDictionary() {
			continue
		}
		for _, s := range spans {
			for _, index := range in.indexes[s.firstValue:s.endValue] {
				used[index] = true
			}
		}
	}
	kept := values{width: old.width}
	renumbered = make([]int32, len(used))
	for i, isUsed := range used {
		if isUsed {
			renumbered[i] = int32(kept.len())
			kept.add(old.at(i))
		}
	}
	c.digest.useDictionary(old)
	if kept.len() == 0 {
		return renumbered, nil
	}
	c.bounds.widen(c.leaf, &kept)
	return renumbered, c.writeDictionary(&kept)
}

func (c *chunkCopy) copyPage(in *page, spans []span, renumbered []int32) error {
	c.out.encoding = in.encoding
	for i, s := range spans {
		c.digest.add(in, s, c.leaf)
		c.out.add(in, s, c.leaf, renumbered)
		if i < len(spans)-1 && len(c.out.values.data)+c.out.entries < pageSize {
			continue
		}
		c.bounds.widen(c.leaf, &c.out.values)
		if err := c.writeData(&c.out); err != nil {
			return err
		}
		c.out.reset()
	}
	return nil
}
