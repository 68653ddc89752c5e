package sql

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// restore gets records in the order of their times, in which a child can come before its parent. It is then postponed.
func (s *store) restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (restored retention.Restored, err error) {
	if request.Into != "" {
		return restored, retention.Usagef("a sql store restores rows only to their own tables; leave out --into")
	}
	var rows []*sqlrows.Saved
	recordOf := map[*sqlrows.Saved]retention.Record{}
	for _, record := range records {
		row, err := s.saved(record)
		if err != nil {
			run.Failf("not_restored", "%v", err)
			continue
		}
		rows = append(rows, row)
		recordOf[row] = record
	}
	for progress := true; progress && len(rows) > 0; {
		var sorted sqlrows.Sorted
		err := s.db.Change(ctx, func(tx sqlrows.Tx) (err error) {
			sorted, err = tx.Sort(ctx, rows)
			if err == nil {
				err = request.Remember(ctx, storekit.Map(sorted.Ready, func(row *sqlrows.Saved) retention.Record { return recordOf[row] }))
			}
			if err != nil {
				return err
			}
			return tx.PutBack(ctx, sorted.Ready)
		})
		if err != nil {
			return restored, err
		}
		restored.Written += int64(len(sorted.Ready))
		restored.Present += int64(len(rows) - len(sorted.Ready) - len(sorted.Waiting))
		rows, progress = sorted.Waiting, len(sorted.Ready) > 0
	}
	for _, row := range rows {
		request.Postpone(recordOf[row])
	}
	return restored, nil
}

func (s *store) saved(record retention.Record) (*sqlrows.Saved, error) {
	var data archivedRow
	if err := json.Unmarshal(record.Data, &data); err != nil {
		return nil, fmt.Errorf("the record of %s cannot be read: %w", record.Name, err)
	}
	t := s.catalog.Table(data.Schema, data.Table)
	if t == nil || t.Key == nil || slices.ContainsFunc(t.Key, func(f *sqlrows.Field) bool { return data.Row[f.Name].IsNull() }) {
		return nil, fmt.Errorf("rows of %s.%s are not restored, since there is no such table with a key that they have", data.Schema, data.Table)
	}
	cleared, err := t.Clearable(data.Cleared)
	return &sqlrows.Saved{Table: t, Values: data.Row, Cleared: cleared}, err
}
