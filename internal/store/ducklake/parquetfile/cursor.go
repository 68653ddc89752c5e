package parquetfile

import "fmt"

// Cursor reads the entries of one leaf, through all of a file. A scalar field has one for each row.
type Cursor struct {
	reader chunkReader
	leaf   *Field
	// group is the next row group. entry and value count those of the page that have been passed.
	group, entry, value int

	repetition, definition byte
	raw                    []byte
	isOver                 bool
	err                    error
}

// Cursor starts before the first entry.
func (f *File) Cursor(leaf *Field) *Cursor { return &Cursor{reader: f.newChunkReader(), leaf: leaf} }

// Next moves on, and reports whether there is an entry.
func (c *Cursor) Next() bool {
	p := &c.reader.page
	for c.entry >= p.entries {
		if !c.nextPage() {
			c.isOver = true
			return false
		}
	}
	if c.leaf.repetition > 0 {
		c.repetition = p.repetitions[c.entry]
	}
	if c.leaf.definition > 0 {
		c.definition = p.definitions[c.entry]
	}
	c.entry++
	switch {
	case c.IsNull():
		c.raw = nil
		return true
	case p.usesDictionary():
		c.raw = c.reader.dictionary.at(int(p.indexes[c.value]))
	default:
		c.raw = p.values.at(c.value)
	}
	c.value++
	return true
}

func (c *Cursor) nextPage() bool {
	for c.err == nil {
		var found bool
		found, c.err = c.reader.next()
		if found {
			c.entry, c.value = 0, 0
			return true
		}
		if c.err != nil || c.group == len(c.reader.file.footer.RowGroups) {
			break
		}
		c.err = c.reader.start(c.group, c.leaf)
		c.group++
	}
	c.reader.page.entries = 0
	return false
}

// IsNull reports whether the entry has no value.
func (c *Cursor) IsNull() bool { return c.definition < c.leaf.definition }

// Raw is the entry's physical value, until the next call of Next.
func (c *Cursor) Raw() []byte { return c.raw }

// Int64 is the value of an entry of a leaf of integers.
func (c *Cursor) Int64() (_ int64, isInteger bool) {
	if c.IsNull() || c.leaf.spelling.kind != signed && c.leaf.spelling.kind != unsigned {
		return 0, false
	}
	if c.leaf.spelling.kind == unsigned {
		return int64(unsignedOf(c.raw)), int64(unsignedOf(c.raw)) >= 0
	}
	return signedOf(c.raw), true
}

// Err says why Next found no entry where the caller knows that there is a row.
func (c *Cursor) Err() error {
	if c.err == nil {
		return fmt.Errorf("%w: column %q has too few rows", errDamaged, c.leaf.Name())
	}
	return c.err
}
