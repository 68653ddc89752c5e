package dagster

import (
	"context"
	"fmt"
	"iter"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// rangesAhead is how many ranges are being read while the last one is planned.
const rangesAhead = 2

// idRange includes both its ends.
type idRange struct{ first, last int64 }

func rangeKey(file string, first int64) string { return fmt.Sprint(summaryPrefix, file, "/", first) }

// lastID is -1 for an empty log. A pass ends there, and does not chase rows that arrive meanwhile.
func (d *database) lastID(ctx context.Context) (int64, error) {
	end, err := column[int64](ctx, d, "SELECT id FROM event_logs ORDER BY id DESC LIMIT 1")
	if err != nil || len(end) == 0 {
		return -1, err
	}
	return end[0], nil
}

// ranges yields those that have rows, from the start of one up to an id, and jumps gaps.
// A range that has a summary among the memos is taken to have rows.
func (d *database) ranges(ctx context.Context, memos map[string]string, all idRange) iter.Seq2[idRange, error] {
	return retention.Walking(func(emit func(idRange) error) error {
		for first := all.first; first <= all.last; first += rangeSize {
			if _, known := memos[rangeKey(d.file, first)]; !known {
				next, err := column[int64](ctx, d, fmt.Sprintf("SELECT id FROM event_logs WHERE id BETWEEN %d AND %d ORDER BY id LIMIT 1", first, all.last))
				if err != nil || len(next) == 0 {
					return err
				}
				first = next[0] - next[0]%rangeSize
			}
			last := first + min(rangeSize-1, all.last-first)
			if err := emit(idRange{first, last}); err != nil || last == all.last {
				return err
			}
		}
		return nil
	})
}

// reading is one range on its way from its memo to the plan.
type reading struct {
	idRange
	// before is the summary of the rows that need no reading. holds is false where there is none to believe.
	before  summary
	holds   bool
	replace func(*summary)

	rows     []row
	verdicts []verdict
}

// scanRanges plans the ranges in order. It tells of each what will be left, and whether any row was due, held or blocked.
func (s *scanner) scanRanges(ctx context.Context, log *database, all idRange, planned func(left summary, selected bool)) error {
	recalled := func(yield func(reading, error) bool) { // the only user of the memos meanwhile
		for ids, err := range log.ranges(ctx, s.memos, all) {
			r := reading{idRange: ids}
			if err == nil {
				r.before, r.holds, r.replace = s.recall(rangeKey(log.file, ids.first))
			}
			if !yield(r, err) {
				return
			}
		}
	}
	for r, err := range overlap.Map(ctx, rangesAhead, recalled, func(ctx context.Context, r reading) (reading, error) { return s.read(ctx, log, r) }) {
		if err == nil {
			err = s.out.add(log.file, r.rows, r.verdicts)
		}
		if err != nil {
			return err
		}
		planned(s.sumUp(log.file, r))
	}
	return nil
}

func (s *scanner) read(ctx context.Context, log *database, r reading) (_ reading, err error) {
	if r.holds {
		known := r.before
		if r.rows, err = log.rows(ctx, fmt.Sprintf("%s OR id > %d AND id <= %d", log.Dialect.Among("id", known.toRead()), known.Last.ID, r.last), 0); err != nil {
			return r, err
		}
		r.holds = known.confirmedBy(r.rows)
		r.rows = filter(r.rows, func(row row) bool { return row.id > known.Last.ID || known.Revisit.has(row.id) })
	}
	if !r.holds {
		r.before = s.blank()
		if r.rows, err = log.between(ctx, r.first, r.last); err != nil {
			return r, err
		}
	}
	r.verdicts, err = s.weigh(ctx, log, r.rows)
	return r, err
}

// sumUp counts a range's findings, and plans its next summary.
func (s *scanner) sumUp(file string, r reading) (left summary, selected bool) {
	remaining := 0
	for i, v := range r.verdicts {
		s.findings.count(file, r.rows[i], v)
		if selected = selected || v.selected(); !v.due() {
			remaining++
		}
	}
	left = r.before.with(r.rows, r.verdicts, s.run.Now)
	s.out.cover(left.Young)
	if r.holds || remaining > fewRows {
		r.replace(&left)
	} else {
		r.replace(nil)
	}
	return left, selected
}
