package dagster

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// runStatus is a value of runs.status. One that we do not know counts as unfinished.
type runStatus string

func (s runStatus) retriable() bool { return s == "FAILURE" || s == "CANCELED" }
func (s runStatus) finished() bool  { return s == "SUCCESS" || s.retriable() }

// hasRunRecords fails where there are none and a protection depends on them.
func (s *store) hasRunRecords(ctx context.Context) (bool, error) {
	found, err := s.runs.has(ctx, "runs")
	if err == nil && !found && (s.Protect.UnfinishedRuns || s.Protect.Retries) {
		err = errors.New("the run records (the table runs, or history/runs.db) are not with the event log, so unfinished and failed runs " +
			"cannot be told from others; to prune regardless, set protect.unfinished_runs and protect.retries to false")
	}
	return found, err
}

func runsOf(rows []row) []string {
	runs := map[string]bool{}
	for _, r := range rows {
		runs[r.run] = true
	}
	return slices.Sorted(maps.Keys(runs))
}

func (s *store) statusesOf(ctx context.Context, all []string) (map[string]runStatus, error) {
	statuses := map[string]runStatus{}
	if found, err := s.hasRunRecords(ctx); !found || err != nil {
		return statuses, err
	}
	for runs := range slices.Chunk(all, maxValues) {
		list, args := s.runs.list(runs)
		err := s.runs.each(ctx, func(rows *sql.Rows) error {
			var run, status string
			err := rows.Scan(&run, &status)
			statuses[run] = runStatus(status)
			return err
		}, "SELECT run_id, COALESCE(status, '') FROM runs WHERE run_id IN "+list, args...)
		if err != nil {
			return nil, fmt.Errorf("read the runs' statuses: %w", err)
		}
	}
	return statuses, nil
}

// ancestorsOfRetriable returns the runs whose outputs a retry of some failed or cancelled run would read.
func (s *store) ancestorsOfRetriable(ctx context.Context) (map[string]bool, error) {
	ancestors := map[string]bool{}
	if found, err := s.hasRunRecords(ctx); !found || err != nil {
		return ancestors, err
	}
	var unvisited []string
	add := func(run string) {
		if !ancestors[run] && run != "" {
			ancestors[run], unvisited = true, append(unvisited, run)
		}
	}
	err := s.eachParent(ctx, add, "r.status IN ('FAILURE', 'CANCELED')")
	for err == nil && len(unvisited) > 0 {
		n := min(len(unvisited), maxValues)
		list, args := s.runs.list(unvisited[:n])
		unvisited = unvisited[n:]
		err = s.eachParent(ctx, add, "r.run_id IN "+list, args...)
	}
	if err != nil {
		return nil, fmt.Errorf("read the runs' parents: %w", err)
	}
	return ancestors, nil
}

// A run's config may use the same key. Taking every match can only keep more.
var parentInBody = regexp.MustCompile(`"parent_run_id":\s*"([^"]+)"`)

// eachParent visits the parents of some runs. Dagster names a parent in the run's body, and usually in a tag too.
func (s *store) eachParent(ctx context.Context, visit func(run string), where string, args ...any) error {
	err := s.runs.each(ctx, func(rows *sql.Rows) error {
		var body sql.RawBytes
		err := rows.Scan(&body)
		for _, match := range parentInBody.FindAllSubmatch(body, -1) {
			visit(string(match[1]))
		}
		return err
	}, `SELECT run_body FROM runs r WHERE (run_body LIKE '%"parent_run_id": "%' OR run_body LIKE '%"parent_run_id":"%') AND `+where, args...)
	if err != nil {
		return err
	}
	if tagged, err := s.runs.has(ctx, "run_tags"); !tagged {
		return err
	}
	parents, err := column[string](ctx, s.runs, "SELECT COALESCE(t.value, '') FROM run_tags t JOIN runs r ON r.run_id = t.run_id "+
		"WHERE t."+s.runs.Dialect.Quote("key")+" = 'dagster/parent_run_id' AND "+where, args...)
	for _, parent := range parents {
		visit(parent)
	}
	return err
}
