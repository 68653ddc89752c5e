package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// eachPage visits the rows of the runs whose names match, in their own logs and in those that runs share.
func (s *store) eachPage(ctx context.Context, runs retention.Glob, visit func(eventLog, []row) error) error {
	files, err := s.files()
	if err != nil {
		return err
	}
	for _, file := range files {
		if owner, own := ownerOf(file); own && !runs.Match(runPrefix+owner) {
			continue
		}
		err := s.withLog(ctx, file, func(log eventLog) error {
			for rows, err := range overlap.Ahead(log.pages(ctx, runs)) {
				if err != nil {
					return err
				}
				if err := visit(log, rows); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// pages yields the rows of the runs whose names match, in id order.
func (l eventLog) pages(ctx context.Context, runs retention.Glob) iter.Seq2[[]row, error] {
	return retention.Walking(func(emit func([]row) error) error {
		condition, args, err := l.narrowTo(ctx, runs)
		if err != nil {
			return err
		}
		end, err := l.LastID(ctx)
		if err != nil {
			return err
		}
		ids := fmt.Sprintf("id <= %d", end)
		for {
			rows, err := l.rows(ctx, 0, fmt.Sprintf("(%s) AND %s ORDER BY id LIMIT %d", condition, ids, sqlrows.RangeSize), args...)
			if err != nil {
				return err
			}
			err = emit(filter(rows, func(r row) bool { return runs.Match(r.name()) }))
			if err != nil || len(rows) < sqlrows.RangeSize {
				return err
			}
			ids = fmt.Sprintf("id > %d AND id <= %d", rows[len(rows)-1].id, end)
		}
	})
}

// narrowTo returns a condition that the rows of all matching runs meet. Where the runs are few, it can use their index.
func (l eventLog) narrowTo(ctx context.Context, pattern retention.Glob) (condition string, args []any, err error) {
	var runs []string
	switch {
	case pattern.String() == "*":
		return "TRUE", nil, nil
	case pattern.IsLiteral():
		runs = []string{strings.TrimPrefix(pattern.Prefix(), runPrefix)}
	default:
		err = l.Each(ctx, func(rows *sql.Rows) error {
			var run string
			err := rows.Scan(&run)
			if pattern.MatchIgnoringCase(runPrefix + run) { // MySQL groups without regard to case
				runs = append(runs, run)
			}
			if len(runs) > sqlrows.MaxValues {
				return retention.ErrEnough
			}
			return err
		}, "SELECT COALESCE(run_id, '') FROM event_logs GROUP BY run_id")
	}
	if errors.Is(err, retention.ErrEnough) {
		return "TRUE", nil, nil
	}
	if len(runs) == 0 {
		return "FALSE", nil, err
	}
	list, args := l.List(runs...)
	if slices.Contains(runs, "") {
		list += " OR run_id IS NULL"
	}
	return "run_id IN " + list, args, err
}
