package dagster

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// maxRanges bounds the ranges, and so the SQLite files, that share a batch or wait for their watermarks.
const maxRanges = 200

// largeBatch bounds the rows of a batch that may go unread, in several transactions. The server is idle while a batch's records
// are written, so there should be few. But the pages of that many rows should fit in PostgreSQL's default 128 MB of buffers.
const largeBatch = 10 * sqlrows.RangeSize

// collector makes batches of decisions. A batch gathers rows from many ranges, since each costs two audit records.
type collector struct {
	emit retention.Emit
	// anyRule is for a batch that carries nothing but watermarks.
	anyRule string
	// horizon is PostgreSQL's from before the scan, and zero where every batch is read again by its check.
	horizon int64

	open   []*openBatch
	ranges int
	marks  map[string]string
}

// batchKey keeps decisions apart, so that a run is one item in each batch.
type batchKey struct {
	rule, scope string
	status      retention.Status
	cause       string
}

// openBatch is one that is still being filled.
type openBatch struct {
	batchKey
	// horizon is set if the rows may go unread.
	horizon int64
	runs    map[string]*runRows
	// order has the runs as they first came.
	order       []*runRows
	rows, young int64
}

type runRows struct {
	itemBuilder
	// reason is that of the first row.
	reason string
}

// scopeOf names the part of a SQLite instance that a file belongs to.
func scopeOf(file string) string {
	switch file {
	case "":
		return ""
	case indexFile:
		return "index"
	}
	return "runs"
}

// add takes the decisions on one range.
func (c *collector) add(file string, rows []row, decisions []decision) error {
	if c.ranges >= maxRanges {
		if err := c.flush(); err != nil {
			return err
		}
	}
	c.ranges++
	for i, d := range decisions {
		if !d.selected() {
			continue
		}
		b := c.batch(batchKey{rule: d.rule.name, scope: scopeOf(file), status: d.status, cause: causeOf(d.shown().reason)})
		if b.rows == 0 && d.due() && d.rule.goesUnread() {
			b.horizon = c.horizon
		}
		run := b.runs[rows[i].run]
		if b.horizon == 0 && b.rows >= sqlrows.RangeSize || run != nil && (run.File != file || len(run.IDs) >= sqlrows.RangeSize) {
			if err := c.emit(b.take()); err != nil {
				return err
			}
			run = nil
		}
		if run == nil {
			run = &runRows{reason: d.reasonFor(rows[i])}
			run.File = file
			b.runs[rows[i].run] = run
			b.order = append(b.order, run)
		}
		run.add(&rows[i])
		b.rows++
		// The other rules' batches end with a large one, so that the server still has their pages in memory when it comes to them.
		if b.rows >= largeBatch || len(b.order) >= retention.MaxBatchItems {
			if err := c.endBatches(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *collector) batch(key batchKey) *openBatch {
	for _, b := range c.open {
		if b.batchKey == key {
			return b
		}
	}
	c.open = append(c.open, &openBatch{batchKey: key, runs: map[string]*runRows{}})
	return c.open[len(c.open)-1]
}

// take returns the batch, and begins the next.
func (b *openBatch) take() retention.Batch {
	batch := retention.Batch{Rule: b.rule, Scope: b.scope, Covered: b.rows + b.young}
	if b.horizon != 0 {
		batch.Data = storekit.Encode(batchData{Horizon: b.horizon})
	}
	for _, run := range b.order {
		item := run.item()
		item.Status, item.Reason = b.status, run.reason
		batch.Items = append(batch.Items, item)
	}
	*b = openBatch{batchKey: b.batchKey, horizon: b.horizon, runs: map[string]*runRows{}}
	return batch
}

// cover adds young rows to the count of all that their rules cover.
func (c *collector) cover(young map[string]youngRows) {
	for rule, rows := range young {
		c.batch(batchKey{rule: rule}).young += rows.Count
	}
}

// mark plans a memo, to be saved once all that was added so far is done.
func (c *collector) mark(key, value string) {
	if c.marks == nil {
		c.marks = map[string]string{}
	}
	c.marks[key] = value
}

func (c *collector) endBatches() error {
	open := c.open
	c.open = nil
	for _, b := range open {
		if err := c.emit(b.take()); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) flush() error {
	if err := c.endBatches(); err != nil {
		return err
	}
	marks := c.marks
	c.marks = nil
	c.ranges = 0
	if marks == nil {
		return nil
	}
	return c.emit(retention.Batch{Rule: c.anyRule, Watermarks: marks})
}
