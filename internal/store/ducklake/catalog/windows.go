package catalog

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// RowsAtOnce bounds what one transaction reads of a long table, and so how long it is open. Only tests change it.
var RowsAtOnce = 25_000

// Seen has the highest id that a reader has seen in each table that names files. Writers only use higher ones.
type Seen map[FileKind]int64

// Queue stands for the deletion queue where a kind of file is expected.
const Queue FileKind = queueTable

func (s Seen) of(kind FileKind) int64 {
	if id, known := s[kind]; known {
		return id
	}
	return -1
}

// Window is the files in a stretch of ids, as one view of the catalog has them. A file
// keeps its id when it moves to the queue, so it is in its window whenever that is read.
type Window struct {
	Tables Tables
	// Files has the data files first.
	Files  []File
	Queued []Queued
}

// Windows yields the files that come after what was seen, by rising ids. The last window has no end, so
// it has all that was committed meanwhile. No transaction stays open while the reader works.
func (c *Catalog) Windows(ctx context.Context, seen Seen) iter.Seq2[Window, error] {
	return overlap.Ahead(retention.Walking(func(emit func(Window) error) (err error) {
		var ends []int64
		if len(seen) == 0 { // what has come since an earlier read is little
			ends, err = c.windowEnds(ctx)
			if err != nil {
				return err
			}
		}
		after := int64(-1)
		for _, end := range append(ends, math.MaxInt64) {
			w, err := Get(ctx, c, func(t Tx, ctx context.Context) (Window, error) { return t.window(ctx, seen, after, end) })
			if err == nil {
				err = emit(w)
			}
			if err != nil {
				return err
			}
			after = end
		}
		return nil
	}))
}

// windowEnds cuts the ids so that no table has more than RowsAtOnce between two cuts.
func (c *Catalog) windowEnds(ctx context.Context) (ends []int64, err error) {
	for _, kind := range []FileKind{DataFile, DeleteFile, Queue} {
		for found := []int64{-1}; len(found) > 0; ends = append(ends, found...) {
			found, err = sqldb.Column[int64](ctx, c.db, fmt.Sprintf("SELECT %s FROM %s WHERE %[1]s > %[3]d ORDER BY 1 LIMIT 1 OFFSET %d",
				kind.idColumn(), c.table(string(kind)), found[0], RowsAtOnce-1))
			if err != nil {
				return nil, err
			}
		}
	}
	slices.Sort(ends)
	return slices.Compact(ends), nil
}

func (t Tx) window(ctx context.Context, seen Seen, after, end int64) (w Window, err error) {
	w.Tables, err = t.Tables(ctx)
	if err != nil {
		return w, err
	}
	between := func(kind FileKind, known int64) string {
		return fmt.Sprintf("%s > %d AND %[1]s <= %[3]d", kind.idColumn(), max(after, known), end)
	}
	for _, kind := range FileKinds {
		err := t.eachFile(ctx, w.Tables, kind, between(kind, seen.of(kind)), func(f File) error {
			w.Files = appendToWindow(w.Files, f)
			return nil
		})
		if err != nil {
			return w, err
		}
	}
	// A file that was written and replaced between two reads is only in the queue.
	err = t.eachQueued(ctx, between(Queue, max(seen.of(DataFile), seen.of(DeleteFile), seen.of(Queue)))+" ORDER BY 1", func(q Queued) error {
		w.Queued = appendToWindow(w.Queued, q)
		return nil
	})
	return w, err
}

// appendToWindow takes a list that is no longer short for a full one, and so spares growing it many times.
func appendToWindow[Row File | Queued](rows []Row, row Row) []Row {
	const short = 500
	if len(rows) == short {
		rows = slices.Grow(rows, max(RowsAtOnce-short, 0))
	}
	return append(rows, row)
}

// EachFile visits the data files and then the delete files that come after what was seen, in one view. Nil means all.
func (c *Catalog) EachFile(ctx context.Context, seen Seen, visit func(File) error) error {
	return c.Read(ctx, func(t Tx) error {
		tables, err := t.Tables(ctx)
		for i := 0; err == nil && i < len(FileKinds); i++ {
			kind := FileKinds[i]
			err = t.eachFile(ctx, tables, kind, fmt.Sprintf("%s > %d", kind.idColumn(), seen.of(kind)), visit)
		}
		return err
	})
}
