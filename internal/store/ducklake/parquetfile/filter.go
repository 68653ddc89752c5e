package parquetfile

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// span is a run of a page's entries, and the values among them. Each runs from its first up to, but without, its end.
type span struct{ firstEntry, endEntry, firstValue, endValue int }

func wholePage(p *page, leaf *Field) span {
	return span{endEntry: p.entries, endValue: p.countValues(leaf, 0, p.entries)}
}

// rowsInSpan lets a large page be written as several small ones.
const rowsInSpan = 1024

// rowFilter finds the entries of the rows that stay, in one page of a chunk after another.
type rowFilter struct {
	removed roaring64.IntPeekable64
	// next is the position in the file of the next row to begin.
	next  int64
	spans []span
}

func newRowFilter(removed *roaring64.Bitmap, firstRow int64) *rowFilter {
	return &rowFilter{removed: removed.Iterator(), next: firstRow}
}

// kept is valid until the next call.
func (f *rowFilter) kept(p *page, leaf *Field) []span {
	f.spans = f.spans[:0]
	var s span
	for s.endEntry < p.entries {
		s.firstEntry, s.firstValue = s.endEntry, s.endValue
		row := f.next
		if leaf.repetition > 0 && p.repetitions[s.firstEntry] > 0 { // the page before has the start of this row
			row--
		}
		endRow, isRemoved := row+rowsInSpan, false
		f.removed.AdvanceIfNeeded(uint64(max(row, 0)))
		if f.removed.HasNext() {
			nextRemoved := int64(f.removed.PeekNext())
			isRemoved = nextRemoved == row
			endRow = min(endRow, max(nextRemoved, row+1))
		}
		s.endEntry = f.advance(p, leaf, s.firstEntry, endRow)
		s.endValue += p.countValues(leaf, s.firstEntry, s.endEntry)
		if !isRemoved {
			f.spans = append(f.spans, s)
		}
	}
	return f.spans
}

// advance returns the entry at which a row begins, or the end of the page.
func (f *rowFilter) advance(p *page, leaf *Field, entry int, row int64) int {
	if leaf.repetition == 0 {
		rows := min(row-f.next, int64(p.entries-entry))
		f.next += rows
		return entry + int(rows)
	}
	for ; entry < p.entries; entry++ {
		if p.repetitions[entry] > 0 {
			continue
		}
		if f.next == row {
			break
		}
		f.next++
	}
	return entry
}

// clear makes a page of the old leaf into one of the new, in which a field at or above the leaf is null wherever its parent is not.
func (p *page) clear(old, cleared, leaf *Field) {
	repetitions, definitions := p.repetitions[:0], make([]byte, 0, p.entries)
	for entry := range p.entries {
		if old.repetition > 0 && p.repetitions[entry] > cleared.repetition { // a further element of a list inside the field
			continue
		}
		if leaf.repetition > 0 {
			repetitions = append(repetitions, p.repetitions[entry])
		}
		definition := cleared.definition - 1
		if old.definition > 0 {
			definition = min(definition, p.definitions[entry])
		}
		definitions = append(definitions, definition)
	}
	p.entries, p.repetitions, p.definitions = len(definitions), repetitions, definitions
	p.indexes = p.indexes[:0]
	p.values.reset()
}

// add appends a span of another page. renumbered gives each old index into the dictionary its new one.
func (p *page) add(from *page, s span, leaf *Field, renumbered []int32) {
	p.entries += s.endEntry - s.firstEntry
	if leaf.repetition > 0 {
		p.repetitions = append(p.repetitions, from.repetitions[s.firstEntry:s.endEntry]...)
	}
	if leaf.definition > 0 {
		p.definitions = append(p.definitions, from.definitions[s.firstEntry:s.endEntry]...)
	}
	if !from.usesDictionary() {
		p.values.addRun(&from.values, s.firstValue, s.endValue)
		return
	}
	for _, index := range from.indexes[s.firstValue:s.endValue] {
		p.indexes = append(p.indexes, renumbered[index])
	}
}

func (p *page) reset() {
	p.entries = 0
	p.repetitions, p.definitions, p.indexes = p.repetitions[:0], p.definitions[:0], p.indexes[:0]
	p.values.reset()
}
