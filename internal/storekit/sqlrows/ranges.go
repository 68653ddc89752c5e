package sqlrows

import (
	"context"
	"fmt"
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

const (
	// RangeSize is the most rows that one transaction deletes, and the size of a page of them.
	RangeSize = 4000
	// RangeWidth is how many ids a scan reads at once. Each range costs a few queries, however little it has.
	RangeWidth = 4 * RangeSize
)

// Range is the ids from First to Last, both included. None is negative.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// cut returns the start of the range, with at most the given width. It does not overflow at the largest id.
func (r Range) cut(width int64) Range { return Range{r.First, r.First + min(width-1, r.Last-r.First)} }

func rangeStart(id int64) int64 { return id - id%RangeWidth }

// LastID is -1 for an empty table. A pass ends there, and does not chase the rows that arrive meanwhile.
func (t Table) LastID(ctx context.Context) (int64, error) {
	last, err := Column[int64](ctx, t.DB, fmt.Sprintf("SELECT %s FROM %s ORDER BY %[1]s DESC LIMIT 1", t.quotedKey(), t.quotedName()))
	if err != nil || len(last) == 0 {
		return -1, err
	}
	return last[0], nil
}

// Ranges cuts a span of ids at the multiples of RangeWidth, at one of which it must start, and skips the ranges that have no rows.
// It asks nothing about a range for whose first id hasRows is true.
func (t Table) Ranges(ctx context.Context, span Range, hasRows func(first int64) bool) iter.Seq2[Range, error] {
	return retention.Walking(func(emit func(Range) error) error {
		for rest := span; rest.First <= rest.Last; rest.First += RangeWidth {
			if !hasRows(rest.First) {
				next, err := Column[int64](ctx, t.DB,
					fmt.Sprintf("SELECT %s FROM %s WHERE %[1]s BETWEEN %[3]d AND %d ORDER BY %[1]s LIMIT 1", t.quotedKey(), t.quotedName(), rest.First, rest.Last))
				if err != nil || len(next) == 0 {
					return err
				}
				rest.First = rangeStart(next[0])
			}
			ids := rest.cut(RangeWidth)
			if err := emit(ids); err != nil || ids.Last == rest.Last {
				return err
			}
		}
		return nil
	})
}

// Split cuts the table into at least one span and at most the given number, for several workers. Each is fit for Ranges.
func (t Table) Split(ctx context.Context, most int64) ([]Range, error) {
	ends, err := All(ctx, t.DB, func(r *Range) []any { return []any{&r.First, &r.Last} },
		fmt.Sprintf("SELECT COALESCE(MIN(%s), 0), COALESCE(MAX(%[1]s), 0) FROM %s WHERE %[1]s >= 0", t.quotedKey(), t.quotedName()))
	if err != nil {
		return nil, err
	}
	rest := Range{rangeStart(ends[0].First), ends[0].Last}
	width := ((rest.Last-rest.First)/RangeWidth/most + 1) * RangeWidth
	var spans []Range
	for {
		span := rest.cut(width)
		spans = append(spans, span)
		if span.Last == rest.Last {
			return spans, nil
		}
		rest.First = span.Last + 1
	}
}
