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
	byFile := map[string][]archived{}
	var events []retention.Record
	var runs []archivedRun
	for _, record := range records {
		var data struct {
			archived
			archivedRun
		}
		err := json.Unmarshal(record.Data, &data)
		switch {
		case err == nil && data.Row["id"] != nil:
			byFile[data.File] = append(byFile[data.File], data.archived)
			events = append(events, record)
		case err == nil && data.Run["run_id"] != nil:
			runs = append(runs, data.archivedRun)
		default:
			return total, fmt.Errorf("record %s is not a row of Dagster's event log", record.ID)
		}
	}
	if err := voidSummaries(ctx, run); err != nil {
		return total, err
	}
	if err := request.Remember(ctx, events); err != nil {
		return total, err
	}
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		exists := false
		err := s.withLog(ctx, file, func(log eventLog) error {
			exists = true
			written, err := log.insertEvents(ctx, byFile[file])
			if err != nil {
				return err
			}
			total.Written += int64(len(written))
			total.Present += int64(len(byFile[file]) - len(written))
			return s.rememberAsWritten(ctx, log, written, events, request)
		})
		if err != nil {
			return total, err
		}
		if !exists {
			run.Failf("not_restored", "the events of %s were not restored: Dagster has deleted that run's file", file)
		}
	}
	restored, err := s.restoreRuns(ctx, run, runs)
	total.Written += restored.Written
	total.Present += restored.Present
	return total, err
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
	return request.Remember(ctx, changed)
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
