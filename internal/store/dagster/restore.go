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
)

// Restore implements retention.Restorer. A row comes back under its own id, which orders it
// among its run's events and keeps it behind the sensors' cursors, or not at all.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (total retention.Restored, err error) {
	if request.Into != "" {
		return total, retention.Usagef("Dagster's events can only go back where they came from, so leave out --into")
	}
	byFile := map[string][]archived{}
	for _, record := range records {
		var a archived
		if err := json.Unmarshal(record.Data, &a); err != nil || a.Row["id"] == nil {
			return total, fmt.Errorf("record %s is not a row of Dagster's event log", record.ID)
		}
		byFile[a.File] = append(byFile[a.File], a)
	}
	if err := startOver(ctx, run); err != nil {
		return total, err
	}
	if err := request.Remember(ctx, records); err != nil {
		return total, err
	}
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		var restored retention.Restored
		err := s.withLog(ctx, file, func(log *database) error {
			written, err := log.restore(ctx, byFile[file])
			if err != nil {
				return err
			}
			restored = retention.Restored{Written: int64(len(written)), Present: int64(len(byFile[file]) - len(written))}
			return log.rememberAsWritten(ctx, written, records, request)
		})
		if err != nil {
			return total, err
		}
		if restored == (retention.Restored{}) {
			run.Failf("not_restored", "the events of %s were not restored: Dagster has deleted that run's file", file)
		}
		total.Written, total.Present = total.Written+restored.Written, total.Present+restored.Present
	}
	return total, nil
}

// rememberAsWritten remembers again the rows that do not read back as they were archived, because a tag got
// a new id or the table a new column. They would otherwise pass for edited, and be archived with a fresh keep.
func (d *database) rememberAsWritten(ctx context.Context, written idSet, records []retention.Record, request retention.Restoration) error {
	if len(written) == 0 {
		return nil
	}
	was := map[retention.ID]json.RawMessage{}
	for _, record := range records {
		was[record.ID] = record.Data
	}
	var changed []retention.Record
	err := d.eachArchived(ctx, written, func(r row, data json.RawMessage) error {
		id := recordID(d.file, r)
		if !bytes.Equal(was[id], data) {
			changed = append(changed, retention.Record{ID: id, Name: retention.ID(r.name()), Time: r.at, Data: data})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return request.Remember(ctx, changed)
}

// restore returns the ids of the events that it wrote. The others' ids are taken.
func (d *database) restore(ctx context.Context, events []archived) (written idSet, err error) {
	err = d.transact(ctx, func(tx sqldb.Querier) error {
		for _, event := range events {
			taken, err := d.hasID(ctx, tx, "event_logs", event.Row)
			if err != nil {
				return err
			}
			if taken {
				continue
			}
			if err := d.insertEvent(ctx, tx, event); err != nil {
				return err
			}
			id, _ := event.Row.number("id") // hasID has read it
			written = append(written, id)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("restore into event_logs: %w", err)
	}
	slices.Sort(written)
	return written, nil
}

func (d *database) hasID(ctx context.Context, tx sqldb.Querier, table string, t texts) (bool, error) {
	id, err := t.number("id")
	if err != nil {
		return false, err
	}
	found, err := sqldb.Column[int64](ctx, tx, "SELECT id FROM "+table+" WHERE "+d.Dialect.Among("id", []int64{id}))
	return len(found) > 0, err
}

func (d *database) insertEvent(ctx context.Context, tx sqldb.Querier, event archived) error {
	if err := d.insert(ctx, tx, "event_logs", event.Row); err != nil {
		return err
	}
	for _, tag := range event.Tags {
		taken, err := d.hasID(ctx, tx, tagsTable, tag)
		if err != nil {
			return err
		}
		if taken { // nothing refers to a tag's id
			delete(tag, "id")
		}
		if err := d.insert(ctx, tx, tagsTable, tag); err != nil {
			return err
		}
	}
	return nil
}

// insert leaves NULLs out, which no column of these tables has a default for.
func (d *database) insert(ctx context.Context, tx sqldb.Querier, table string, t texts) error {
	var columns, values []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if t[name] != nil {
			columns, values = append(columns, d.Dialect.Quote(name)), append(values, t.text(name))
		}
	}
	list, args := d.list(values)
	if _, err := tx.ExecContext(ctx, "INSERT INTO "+table+" ("+strings.Join(columns, ", ")+") VALUES "+list, args...); err != nil {
		return err
	}
	if d.Dialect != sqldb.Postgres || t["id"] == nil {
		return nil
	}
	// In a database from an older backup the sequence is behind, and would hand Dagster this id again.
	_, err := tx.ExecContext(ctx, `SELECT setval(s, $2::bigint) FROM CAST(pg_get_serial_sequence($1, 'id') AS regclass) s
		WHERE $2::bigint > COALESCE(pg_sequence_last_value(s), 0)`, table, t.text("id"))
	return err
}
