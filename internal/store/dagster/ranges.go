package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

const (
	// rangesAhead is how many ranges are being read while the last one is planned.
	rangesAhead = 2
	// fewRows are as quick to read again as a summary of them is to confirm.
	fewRows = 100
)

// rangeScan is one range on its way from its memo to the plan.
type rangeScan struct {
	sqlrows.Range
	// before is the summary of the rows that need no reading. valid is false where there is none to believe.
	before  summary
	valid   bool
	replace func(*summary)

	rows      []row
	decisions []decision
}

// scanRanges plans the ranges in order. It tells of each what will be left, and whether any row was due, held or blocked.
func (s *scanner) scanRanges(ctx context.Context, log eventLog, span sqlrows.Range, done func(left summary, selected bool)) error {
	key := func(first int64) string { return fmt.Sprint(summaryPrefix, log.file, "/", first) }
	hasSummary := func(first int64) bool { return s.memos[key(first)] != "" }
	// This runs on a goroutine of its own, and nothing else uses the memos meanwhile.
	ranges := func(yield func(rangeScan, error) bool) {
		for ids, err := range log.Ranges(ctx, span, hasSummary) {
			r := rangeScan{Range: ids}
			if err == nil {
				r.before, r.valid, r.replace = s.takeSummary(key(ids.First))
			}
			if !yield(r, err) {
				return
			}
		}
	}
	read := func(ctx context.Context, r rangeScan) (rangeScan, error) { return s.readRange(ctx, log, r) }
	for r, err := range overlap.Map(ctx, rangesAhead, ranges, read) {
		if err == nil {
			err = foreign(s.out.add(log.file, r.rows, r.decisions))
		}
		if err != nil {
			return err
		}
		done(s.summarizeRange(log.file, r))
		select {
		case s.spare <- r.rows[:0]:
		default:
		}
	}
	return nil
}

// readRange reads what the summary names, or all of the range if those rows do not confirm the summary.
func (s *scanner) readRange(ctx context.Context, log eventLog, r rangeScan) (_ rangeScan, err error) {
	if r.valid {
		known := r.before
		r.rows, err = log.rows(ctx, 0, fmt.Sprintf("%s OR id > %d AND id <= %d", log.Dialect.Among("id", known.toRead()), known.Last.ID, r.Last))
		if err != nil {
			return r, err
		}
		r.valid = known.confirmedBy(r.rows)
		r.rows = filter(r.rows, func(row row) bool { return row.id > known.Last.ID || known.Revisit.Has(row.id) })
	}
	if !r.valid {
		r.before = s.newSummary()
		r.rows, err = log.rowsInto(ctx, s.roomFor(r.Range), fmt.Sprintf("id BETWEEN %d AND %d", r.First, r.Last))
		if err != nil {
			return r, err
		}
	}
	r.decisions, err = s.decide(ctx, log, r.rows)
	return r, err
}

// roomFor reuses the memory of a range that is done, which spares Go's collector most of its work.
func (s *scanner) roomFor(ids sqlrows.Range) (room []row) {
	select {
	case room = <-s.spare:
	default:
	}
	return slices.Grow(room, int(ids.Last-ids.First+1))
}

// summarizeRange counts a range's warnings, and plans its next summary.
func (s *scanner) summarizeRange(file string, r rangeScan) (left summary, selected bool) {
	remaining := 0
	for i, d := range r.decisions {
		s.warnings.count(file, r.rows[i], d)
		selected = selected || d.selected()
		if !d.due() {
			remaining++
		}
	}
	left = r.before.with(r.rows, r.decisions, s.run.Now)
	s.out.cover(left.Young)
	if r.valid || remaining > fewRows {
		r.replace(&left)
	} else {
		r.replace(nil)
	}
	return left, selected
}
