package dagster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// restore puts a row back under its own id, or not at all. The id orders it among its run's events, and keeps it behind the sensors' cursors.
func (s *store) restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (total retention.Restored, err error) {
	if request.Into != "" {
		return total, retention.Usagef("Dagster's events can only go back where they came from, so leave out --into")
	}
	sorted, err := sortRecords(records)
	if err != nil {
		return total, err
	}
	if err := voidSummaries(ctx, run); err != nil {
		return total, err
	}
	if err := request.Remember(ctx, records); err != nil {
		return total, err
	}
	for _, step := range []func() (retention.Restored, error){
		// The runs come first, since an event reads back as it was archived only with its run's tags.
		func() (retention.Restored, error) { return s.restoreRuns(ctx, run, sorted.runs) },
		func() (retention.Restored, error) { return s.restoreEvents(ctx, run, sorted, request) },
		func() (retention.Restored, error) { return s.restoreChecks(ctx, sorted.checks) },
		func() (retention.Restored, error) { return s.restoreTicks(ctx, sorted.ticks) },
	} {
		restored, err := step()
		total = sumOf(total, restored)
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

func sumOf(a, b retention.Restored) retention.Restored {
	return retention.Restored{Written: a.Written + b.Written, Present: a.Present + b.Present}
}

// sortedRecords are archived records by the table that they go back to.
type sortedRecords struct {
	// byFile has the data of the events.
	byFile map[string][]archived
	events []retention.Record
	// ofDeletedRuns are the files that the rule for runs has removed.
	ofDeletedRuns map[string]bool
	checks        []archivedCheck
	runs          []archivedRun
	ticks         []sqlrows.Row
}

func sortRecords(records []retention.Record) (sortedRecords, error) {
	sorted := sortedRecords{byFile: map[string][]archived{}, ofDeletedRuns: map[string]bool{}}
	for _, record := range records {
		var data struct {
			archived
			archivedRun
			archivedTick
			Check sqlrows.Row `json:"check_execution"`
		}
		err := json.Unmarshal(record.Data, &data)
		switch {
		case err == nil && data.Row["id"] != nil:
			sorted.byFile[data.File] = append(sorted.byFile[data.File], data.archived)
			sorted.events = append(sorted.events, record)
			sorted.ofDeletedRuns[data.File] = sorted.ofDeletedRuns[data.File] || record.ArchivedBy == runsRule
		case err == nil && data.Check["id"] != nil:
			sorted.checks = append(sorted.checks, archivedCheck{File: data.File, Check: data.Check})
		case err == nil && data.Run["run_id"] != nil:
			sorted.runs = append(sorted.runs, data.archivedRun)
		case err == nil && data.Tick["id"] != nil:
			sorted.ticks = append(sorted.ticks, data.Tick)
		default:
			return sorted, fmt.Errorf("record %s is not a row of Dagster's event log, runs or ticks", record.ID)
		}
	}
	return sorted, nil
}

func (s *store) restoreEvents(ctx context.Context, run retention.Run, sorted sortedRecords, request retention.Restoration) (total retention.Restored, err error) {
	for _, file := range slices.Sorted(maps.Keys(sorted.byFile)) {
		if s.runRule != nil || sorted.ofDeletedRuns[file] {
			if err := s.recreateFile(ctx, file); err != nil {
				return total, fmt.Errorf("make the file %s again: %w", file, err)
			}
		}
		exists := false
		err := s.withLog(ctx, file, func(log eventLog) error {
			exists = true
			written, err := log.insertEvents(ctx, sorted.byFile[file])
			if err != nil {
				return err
			}
			total.Written += int64(len(written))
			total.Present += int64(len(sorted.byFile[file]) - len(written))
			return s.rememberAsWritten(ctx, log, written, sorted.events, request)
		})
		if err == nil && !exists {
			run.Failf("not_restored", "the events of %s were not restored: Dagster has deleted that run's file", file)
		}
		if err := s.unlessLeftOut(run, err); err != nil {
			return total, err
		}
	}
	return total, nil
}

func (s *store) restoreTicks(ctx context.Context, ticks []sqlrows.Row) (total retention.Restored, err error) {
	if len(ticks) == 0 {
		return total, nil
	}
	err = s.withTicks(ctx, func(log tickLog) (err error) {
		total, err = restoreRows(ctx, log.Table, ticks)
		return err
	})
	return total, err
}

// restoreRows puts rows back under their own ids, and leaves out those whose ids are taken.
func restoreRows(ctx context.Context, table sqlrows.Table, rows []sqlrows.Row) (total retention.Restored, err error) {
	err = table.Transact(ctx, func(tx sqldb.Querier) error {
		for _, whole := range rows {
			written, err := table.Restore(ctx, tx, whole)
			if err != nil {
				return err
			}
			if written {
				total.Written++
			} else {
				total.Present++
			}
		}
		return nil
	})
	if err != nil {
		return retention.Restored{}, fmt.Errorf("restore into %s: %w", table.Name, err)
	}
	return total, nil
}

// rememberAsWritten remembers again the rows that do not read back as they were archived, because a tag got
// a new id or the table a new column. They would otherwise pass for edited, and be archived with a fresh keep.
func (s *store) rememberAsWritten(ctx context.Context, log eventLog, written sqlrows.IDs, records []retention.Record, request retention.Restoration) error {
	if len(written) == 0 {
		return nil
	}
	originals := map[retention.ID]retention.Record{}
	runs := map[string]bool{}
	for _, record := range records {
		originals[record.ID] = record
		runs[strings.TrimPrefix(string(record.Name), runPrefix)] = true
	}
	var changed []retention.Record
	err := s.eachRecord(ctx, log, slices.Sorted(maps.Keys(runs)), written, func(_ row, record retention.Record) error {
		original := originals[record.ID]
		if !bytes.Equal(original.Data, record.Data) {
			record.ArchivedAt = original.ArchivedAt
			changed = append(changed, record)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return foreign(request.Remember(ctx, changed))
}

// insertEvents returns the ids of the events that it wrote. The others' ids are taken.
func (l eventLog) insertEvents(ctx context.Context, events []archived) (written sqlrows.IDs, err error) {
	err = l.Transact(ctx, func(tx sqldb.Querier) error {
		for _, event := range events {
			restored, err := l.Restore(ctx, tx, event.Row)
			if restored {
				id, _ := event.Row.Number("id") // Restore has read it
				written = append(written, id)
				err = restoreUnderAnyID(ctx, tx, l.tags(), event.Tags...)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("restore into event_logs: %w", err)
	}
	slices.Sort(written)
	return written, nil
}

// restoreUnderAnyID is for rows whose ids nothing refers to, so that one whose id is taken can have a new one.
func restoreUnderAnyID(ctx context.Context, tx sqldb.Querier, table sqlrows.Table, rows ...sqlrows.Row) error {
	for _, whole := range rows {
		restored, err := table.Restore(ctx, tx, whole)
		if err == nil && !restored {
			delete(whole, "id")
			err = table.Insert(ctx, tx, whole)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
