package dagster

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// answers are the events that end a planned materialization's time as the last word on its partition.
var answers = []eventType{planned, materialized}

// unanswered returns those of some PLANNED rows that no later attempt or materialization follows.
// Dagster shows their partitions as failed or in progress.
func (s *store) unanswered(ctx context.Context, log eventLog, rows []row) (map[int64]assetPartition, error) {
	askIndex, err := s.mustAskIndex(ctx, log)
	if err != nil {
		return nil, err
	}
	followers := answers
	if askIndex {
		followers = nil
	}
	found, err := log.assetEvents(ctx, planned, followers, log.Among(idsOf(rows)))
	if err == nil && askIndex {
		found, err = s.unansweredInIndex(ctx, found, runsOf(rows))
	}
	if err != nil {
		return nil, fmt.Errorf("read the planned materializations: %w", err)
	}
	byID := map[int64]assetPartition{}
	for _, e := range found {
		byID[e.id] = e.of
	}
	return byID, nil
}

// unansweredInIndex returns those of a run's own copies that are unanswered in the index.
func (s *store) unansweredInIndex(ctx context.Context, copies []assetEvent, runs []string) ([]assetEvent, error) {
	open := map[assetEvent]bool{}
	for runs := range slices.Chunk(runs, sqlrows.MaxValues) {
		list, args := s.central.List(runs...)
		found, err := s.centralLog().assetEvents(ctx, planned, answers, "e.run_id IN "+list, args...)
		if err != nil {
			return nil, s.inIndex(err)
		}
		for _, e := range found {
			open[assetEvent{run: e.run, of: e.of}] = true
		}
	}
	return slices.DeleteFunc(copies, func(e assetEvent) bool { return !open[assetEvent{run: e.run, of: e.of}] }), nil
}
