package parquetfile

import "github.com/RoaringBitmap/roaring/v2/roaring64"

// nullsOf gives the rows in which a top-level field becomes null. It is nil if there are none.
func (e Edit) nullsOf(field *Field) *roaring64.Bitmap {
	id, has := field.ID()
	if !has || len(field.path) != 1 {
		return nil
	}
	return e.Nulls[id]
}

// findNulls gives each leaf the rows in which its top-level field becomes null.
func (e Edit) findNulls(fields []*Field) map[*Field]*roaring64.Bitmap {
	rows := map[*Field]*roaring64.Bitmap{}
	for _, field := range fields {
		for _, leaf := range field.Leaves() {
			rows[leaf] = e.nullsOf(field)
		}
	}
	return rows
}

// nuller makes a top-level field null in some rows, in one page of a chunk after another.
type nuller struct {
	reader *chunkReader
	// rows is nil where it has nothing to do.
	rows      roaring64.IntPeekable64
	old, leaf *Field
	// position is that of the row which the last entry was in, and isNull says whether that is among the rows.
	position int64
	isNull   bool
}

// newNuller is for a reader that is at the start of the old chunk.
func (c *chunkCopy) newNuller(firstRow int64) *nuller {
	n := &nuller{reader: &c.reader, old: c.reader.leaf, leaf: c.leaf, position: firstRow - 1}
	rows := c.nullsIn[c.leaf]
	if rows != nil {
		n.rows = rows.Iterator()
		n.rows.AdvanceIfNeeded(uint64(firstRow))
	}
	return n
}

// next reads a page of the old leaf, and makes it one of the new.
func (n *nuller) next() (found bool, err error) {
	found, err = n.reader.next()
	if found && n.rows != nil {
		n.edit(&n.reader.page)
	}
	return found, err
}

func (n *nuller) edit(in *page) {
	out := page{encoding: in.encoding, values: values{width: in.values.width}}
	// A field that was required has one more level now.
	shift := n.leaf.definition - n.old.definition
	value := 0
	for entry := range in.entries {
		var repetition, definition byte
		if n.old.repetition > 0 {
			repetition = in.repetitions[entry]
		}
		if n.old.definition > 0 {
			definition = in.definitions[entry]
		}
		if repetition == 0 {
			n.startRow()
		}
		hasValue := definition == n.old.definition
		if hasValue {
			value++
		}
		switch {
		case n.isNull && repetition == 0:
			out.addLevels(n.leaf, 0, 0)
		case !n.isNull:
			out.addLevels(n.leaf, repetition, definition+shift)
		}
		switch {
		case n.isNull || !hasValue:
		case in.usesDictionary():
			out.indexes = append(out.indexes, in.indexes[value-1])
		default:
			out.values.add(in.values.at(value - 1))
		}
	}
	*in = out
}

func (n *nuller) startRow() {
	n.position++
	n.isNull = n.rows.HasNext() && int64(n.rows.PeekNext()) == n.position
	if n.isNull {
		n.rows.Next()
	}
}

func (p *page) addLevels(leaf *Field, repetition, definition byte) {
	p.entries++
	p.definitions = append(p.definitions, definition)
	if leaf.repetition > 0 {
		p.repetitions = append(p.repetitions, repetition)
	}
}
