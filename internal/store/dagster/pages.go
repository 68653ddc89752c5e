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
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// maxListedRuns is about where one pass over a table becomes quicker than looking each run up in its index.
const maxListedRuns = 40 * sqlrows.MaxValues

// selection is the runs whose names some holds match, whatever their periods.
type selection struct {
	holds retention.Holds
	// all is set if a pattern matches every run, and listed if the patterns have no wildcards, so that ids are all the runs.
	all, listed bool
	ids         []string
}

func selectionOf(holds retention.Holds) selection {
	s := selection{holds: holds, listed: true}
	for _, hold := range holds.All() {
		pattern := hold.Match
		s.all = s.all || pattern.String() == "*" || pattern.String() == runPrefix+"*"
		s.listed = s.listed && pattern.IsLiteral()
		if id, isRun := strings.CutPrefix(pattern.Prefix(), runPrefix); isRun {
			s.ids = append(s.ids, id)
		}
	}
	slices.Sort(s.ids)
	s.ids = slices.Compact(s.ids)
	return s
}

// holdOn gives a pattern the form that a selection takes.
func holdOn(pattern retention.Glob) retention.Holds {
	return retention.NewHolds(retention.Hold{Match: retention.Pattern{Glob: pattern}})
}

func (s selection) has(run string) bool {
	if s.listed {
		_, found := slices.BinarySearch(s.ids, run)
		return found
	}
	return s.all || s.holds.Cover(retention.Name{Text: runPrefix + run})
}

// eachPage visits the rows of some runs, in their own logs and in those that runs share.
// unread gets the failure of a run's own file, and the walk goes on unless it returns an error.
func (s *store) eachPage(ctx context.Context, runs selection, visit func(eventLog, []row) error, unread func(fileError) error) error {
	files, err := s.filesOf(runs)
	if err != nil {
		return err
	}
	return s.eachPageIn(ctx, files, runs, visit, unread)
}

// eachPageOf is eachPage for a few runs. It does not list the folder, takes their own files in their order, and visits no empty page.
func (s *store) eachPageOf(ctx context.Context, runs []string, visit func(eventLog, []row) error, unread func(fileError) error) error {
	if len(runs) == 0 {
		return nil
	}
	var files []string
	for _, run := range runs {
		if file, own := s.fileOf(run); own {
			files = append(files, file)
		}
	}
	listed := selection{listed: true, ids: slices.Sorted(slices.Values(runs))}
	return s.eachPageIn(ctx, append(files, s.sharedFiles()...), listed, func(log eventLog, rows []row) error {
		if len(rows) == 0 {
			return nil
		}
		return visit(log, rows)
	}, unread)
}

func (s *store) eachPageIn(ctx context.Context, files []string, runs selection, visit func(eventLog, []row) error, unread func(fileError) error) error {
	for _, file := range files {
		err := s.withLog(ctx, file, func(log eventLog) error {
			end, err := log.LastID(ctx)
			if err != nil {
				return err
			}
			pages := overlap.Ahead(log.pages(ctx, runs, fmt.Sprintf("id <= %d", end)))
			return storekit.Each(pages, func(rows []row) error { return visit(log, rows) })
		})
		if failed, isOfFile := errors.AsType[fileError](err); isOfFile {
			err = unread(failed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// filesOf lists the logs that can have rows of some runs.
func (s *store) filesOf(runs selection) ([]string, error) {
	files, err := s.files()
	return storekit.Filter(files, func(file string) bool {
		owner, own := ownerOf(file)
		return !own || runs.has(owner)
	}), err
}

// pages yields the rows of some runs whose ids meet a condition. Each page is in id order.
func (l eventLog) pages(ctx context.Context, runs selection, ids string) iter.Seq2[[]row, error] {
	return retention.Walking(func(emit func([]row) error) error {
		listed, tooMany, err := l.listRuns(ctx, runs, ids)
		if err != nil {
			return err
		}
		if tooMany {
			return l.eachPageWhere(ctx, ids, nil, runs.has, emit)
		}
		for chunk := range slices.Chunk(listed, sqlrows.MaxValues) {
			list, args := l.List(chunk...)
			if chunk[0] == "" {
				list += " OR run_id IS NULL"
			}
			inChunk := func(run string) bool { // MySQL compares without regard to case
				_, found := slices.BinarySearch(chunk, run)
				return found
			}
			if err := l.eachPageWhere(ctx, fmt.Sprintf("(run_id IN %s) AND (%s)", list, ids), args, inChunk, emit); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l eventLog) eachPageWhere(ctx context.Context, condition string, args []any, wanted func(run string) bool, emit func([]row) error) error {
	for after := ""; ; {
		rows, err := l.rows(ctx, 0, fmt.Sprintf("(%s)%s ORDER BY id LIMIT %d", condition, after, sqlrows.RangeSize), args...)
		if err != nil {
			return err
		}
		err = emit(filter(rows, func(r row) bool { return wanted(r.run) }))
		if err != nil || len(rows) < sqlrows.RangeSize {
			return err
		}
		after = fmt.Sprintf(" AND id > %d", rows[len(rows)-1].id)
	}
}

// listRuns returns the ids of the selected runs in order, so that their rows can be found by the index on run_id.
func (l eventLog) listRuns(ctx context.Context, runs selection, ids string) (listed []string, tooMany bool, err error) {
	_, own := ownerOf(l.file)
	switch {
	case runs.all || own: // a run's own file has hardly anything else
		return nil, true, nil
	case runs.listed:
		return runs.ids, len(runs.ids) > maxListedRuns, nil
	}
	column := "run_id"
	if l.Dialect == sqldb.MySQL { // it would take ids that differ only in case for one
		column = "CAST(run_id AS BINARY)"
	}
	tooMany, err = storekit.EndedEarly(l.Each(ctx, func(rows *sql.Rows) error {
		var run sql.NullString
		if err := rows.Scan(&run); err != nil {
			return err
		}
		if runs.has(run.String) {
			listed = append(listed, run.String)
		}
		if len(listed) > maxListedRuns {
			return retention.ErrEnough
		}
		return nil
	}, "SELECT DISTINCT "+column+" FROM event_logs WHERE "+ids))
	slices.Sort(listed)
	return slices.Compact(listed), tooMany, err
}
