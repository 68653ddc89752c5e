package dagster

import (
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxRanges bounds the ranges, and so the SQLite files, that share a batch.
const maxRanges = 200

// collector makes batches of verdicts. Ranges with few selected rows share
// them, or each small file of a SQLite instance would cost its own audit records.
type collector struct {
	emit retention.Emit
	// anyRule is for a batch that carries nothing but watermarks.
	anyRule string

	batches      []retention.Batch
	at           map[batchKey]int
	taken        map[itemKey]bool
	rows, ranges int
	marks        map[string]string
}

// batchKey keeps verdicts apart, so that a run is one item in each batch.
type batchKey struct {
	rule, scope string
	status      retention.Status
	reason      string
}

type itemKey struct {
	batchKey
	run string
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

// add takes the verdicts on one range.
func (c *collector) add(file string, rows []row, verdicts []verdict) error {
	var keys []itemKey
	groups, selected := map[itemKey][]row{}, 0
	for i, v := range verdicts {
		if !v.selected() {
			continue
		}
		key := itemKey{batchKey{rule: v.rule.name, scope: scopeOf(file), status: v.status, reason: v.outcome().reason}, rows[i].run}
		group := groups[key]
		if group == nil {
			keys = append(keys, key)
		}
		groups[key] = append(group, rows[i])
		selected++
	}
	if c.rows+selected > rangeSize || c.ranges >= maxRanges || slices.ContainsFunc(keys, func(k itemKey) bool { return c.taken[k] }) {
		if err := c.flush(); err != nil {
			return err
		}
	}
	c.rows, c.ranges = c.rows+selected, c.ranges+1
	for _, key := range keys {
		item, batch := itemOf(file, groups[key]), c.batch(key.batchKey)
		item.Status, item.Reason, c.taken[key] = key.status, key.reason, true
		batch.Items = append(batch.Items, item)
		batch.Covered += item.Count
	}
	return nil
}

func (c *collector) batch(key batchKey) *retention.Batch {
	if c.at == nil {
		c.at, c.taken = map[batchKey]int{}, map[itemKey]bool{}
	}
	if _, begun := c.at[key]; !begun {
		c.at[key] = len(c.batches)
		c.batches = append(c.batches, retention.Batch{Rule: key.rule, Scope: key.scope})
	}
	return &c.batches[c.at[key]]
}

func (c *collector) cover(young map[string]youngRows) {
	for rule, rows := range young {
		c.batch(batchKey{rule: rule}).Covered += rows.Count
	}
}

// mark plans a memo, to be saved once all that was added so far is done.
func (c *collector) mark(key, value string) {
	if c.marks == nil {
		c.marks = map[string]string{}
	}
	c.marks[key] = value
}

func (c *collector) flush() error {
	if c.marks != nil {
		c.batches = append(c.batches, retention.Batch{Rule: c.anyRule, Watermarks: c.marks})
	}
	batches := c.batches
	*c = collector{emit: c.emit, anyRule: c.anyRule}
	for _, batch := range batches {
		if err := c.emit(batch); err != nil {
			return err
		}
	}
	return nil
}
