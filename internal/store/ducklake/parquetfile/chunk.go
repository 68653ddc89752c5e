package parquetfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/parquet-go/parquet-go/format"

	"github.com/keeptil/keeptil/internal/overlap"
)

// chunkTask names a column chunk of the new file.
type chunkTask struct {
	// group is the old file's row group, and firstRow its first position.
	group    int
	firstRow int64
	// column is an index into the new leaves.
	column int
}

// writtenChunk describes a chunk as if it were the first in its file.
type writtenChunk struct {
	chunkTask
	metadata format.ColumnMetaData
	bounds   bounds
	checksum checksum
	// waiting has the chunk's bytes, unless they are in the output already.
	waiting *bytes.Buffer
}

// writeChunks writes to the output in the order of the tasks. With one lane no chunk is held in memory, so it can be of any size.
func (r *rewrite) writeChunks(ctx context.Context, output io.Writer, tasks []chunkTask, visit func(writtenChunk)) error {
	if r.Lanes <= 1 {
		l := r.old.newLane()
		defer l.release()
		for _, task := range tasks {
			chunk, err := r.writeChunk(ctx, l, output, task)
			if err != nil {
				return err
			}
			visit(chunk)
		}
		return nil
	}
	// The chunk that is being written out still has its lane.
	lanes := make([]*lane, r.Lanes+1)
	for i := range lanes {
		lanes[i] = r.old.newLane()
		defer lanes[i].release()
	}
	ready := overlap.Map(ctx, r.Lanes, indexes(len(tasks)), func(ctx context.Context, i int) (writtenChunk, error) {
		l := lanes[i%len(lanes)]
		l.waiting.Reset()
		chunk, err := r.writeChunk(ctx, l, &l.waiting, tasks[i])
		chunk.waiting = &l.waiting
		return chunk, err
	})
	for chunk, err := range ready {
		if err == nil {
			_, err = chunk.waiting.WriteTo(output)
		}
		if err != nil {
			return err
		}
		visit(chunk)
	}
	return nil
}

func indexes(count int) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for i := range count {
			if !yield(i, nil) {
				return
			}
		}
	}
}

func (r *rewrite) writeChunk(ctx context.Context, l *lane, output io.Writer, task chunkTask) (_ writtenChunk, err error) {
	leaf, old := r.leaves[task.column], &r.old.footer.RowGroups[task.group]
	c := chunkCopy{rewrite: r, lane: l}
	c.output, c.offset, c.cipher = output, firstOffset, r.newCipher
	c.digest.reset(r.written.seed)
	c.out.reset()
	c.out.values.width = leaf.width()
	if task.column < len(r.oldLeaves) {
		c.startChunk(leaf, old.Columns[task.column].MetaData.Codec)
		err = c.copy(task.group, task.firstRow, r.oldLeaves[task.column])
	} else {
		c.startChunk(leaf, format.Snappy)
		err = c.generate(r.Add[task.column-len(r.oldLeaves)], task.firstRow, old.NumRows)
	}
	c.bounds.describe(&c.chunk.Statistics)
	return writtenChunk{chunkTask: task, metadata: c.chunk, bounds: c.bounds, checksum: c.digest.sum()}, errors.Join(err, ctx.Err())
}

// pageSize is where a page that is being filled is written out. One of this size stays in the processor's cache.
const pageSize = 1 << 18

// chunkCopy writes one column chunk.
type chunkCopy struct {
	*rewrite
	*lane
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
	nuller := c.newNuller(firstRow)
	for {
		found, err := nuller.next()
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
	nuller := c.newNuller(firstRow)
	for {
		found, err := nuller.next()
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
