package catalog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/sqldb"
)

// CarryOver makes an extract's edits in the catalog, as one Swap.
func (c *Catalog) CarryOver(ctx context.Context, e *Edits, merge bool, now time.Time) error {
	swap := Swap{Table: e.table, Base: e.base.ID, Merge: merge, NewFiles: e.newFiles, Now: now}
	return c.Swap(ctx, swap, func(t Tx, slot Slot) error {
		if slot.Inserted && e.newRowIDs { // the insert has taken the same ones
			return ErrTouched
		}
		if err := t.checkSources(ctx, e); err != nil {
			return err
		}
		for _, table := range e.tables {
			// The copy's statistics lack the new rows. The catalog's are wider than they need be, which DuckLake allows.
			outdated := slot.Inserted && slices.Contains(statisticsTables, table.name)
			if outdated || !table.changed() {
				continue
			}
			if err := t.carryOver(ctx, e.base, slot, table); err != nil {
				return fmt.Errorf("%s%s: %w", tablePrefix, table.name, err)
			}
		}
		return nil
	})
}

// checkSources makes sure that the data files which the edits refer to are still there. An expiry takes them without a snapshot.
func (t Tx) checkSources(ctx context.Context, e *Edits) error {
	ids := slices.Clone(e.of(string(DataFile)).removed)
	deletes := e.of(string(DeleteFile))
	for _, row := range deletes.added {
		id := deletes.number(row, DataFile.idColumn())
		if id < e.base.NextFileID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for chunk := range slices.Chunk(slices.Compact(ids), idsAtOnce) {
		var found int
		err := t.q.QueryRowContext(ctx, "SELECT count(*) FROM "+t.table(string(DataFile))+" WHERE "+t.Address.Dialect.InRangeOf(DataFile.idColumn(), chunk)).Scan(&found)
		if err != nil {
			return err
		}
		if found != len(chunk) {
			return ErrTouched
		}
	}
	return nil
}

func (t Tx) carryOver(ctx context.Context, base Head, slot Slot, table tableEdits) error {
	if table.isInlined() { // rows that were inserted since the base stay
		return sqldb.ExecAll(ctx, t.q, fmt.Sprintf("DELETE FROM %s WHERE begin_snapshot <= %d", t.table(table.name), base.ID))
	}
	if err := t.deleteBy(ctx, table.key(), table.removed, table.name); err != nil {
		return err
	}
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	rows := make([][]any, len(table.added))
	for i, row := range table.added {
		rows[i] = make([]any, len(row))
		for j, value := range row {
			rows[i][j] = t.restamp(names[j], value, base, slot)
		}
	}
	return t.insert(ctx, table.name, names, rows)
}

// restamp gives what is new in the copy the ids and the time that it has in the catalog, where other writers have moved on.
func (t Tx) restamp(column string, value any, base Head, slot Slot) any {
	number, _ := value.(int64)
	switch {
	case value == nil:
	case column == "schedule_start":
		return TimeValue(t.Address.Dialect, slot.Time)
	case (column == DataFile.idColumn() || column == DeleteFile.idColumn()) && number >= base.NextFileID:
		return slot.FirstFileID + number - base.NextFileID
	case (column == "begin_snapshot" || column == "end_snapshot" || column == "partial_max") && number > base.ID:
		return slot.ID
	}
	return value
}
