package sql

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// erasure is the stage that deletes or clears people's rows. A batch can have rows of several tables.
type erasure struct{ *store }

// erasedRow is an item's Data.
type erasedRow struct {
	target
	Key sqlrows.Key `json:"key"`
}

func (e erasure) Info() retention.StageInfo {
	info := personal.StageInfo(len(e.Personal) > 0, "the rows of people whose erasure is requested")
	info.Names = storekit.NamedByID
	return info
}

func (f *found) decide(run retention.Run) (_ retention.Item, selected bool) {
	data := erasedRow{target{Schema: f.Table.Schema, Table: f.Table.Name, Clear: sqlrows.FieldNames(f.clear)}, f.Key}
	own := f.hit.Names.Own()
	return personal.Decide(run, f.hit, retention.Item{ID: retention.ID(own.Text), Time: own.Time, Data: storekit.Encode(data)})
}

func (e erasure) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	all, err := e.findAll(ctx, run, retention.Search{People: run.Erasing})
	out := storekit.Batcher{Batch: retention.Batch{Rule: retention.ErasureRule}, Size: retention.MaxBatchItems, Emit: emit}
	for _, group := range sqlrows.ReferrersFirst(all, func(f *found) []*found { return f.waitsFor }) {
		for i := 0; err == nil && i < len(group); i++ {
			if item, selected := group[i].decide(run); selected {
				err = out.AddIn("", item)
			}
		}
		if err == nil && len(out.Batch.Items) >= batchRows {
			err = out.Flush()
		}
	}
	return out.Finish(err)
}

// byTable reads a batch's items. Those of a table that is gone, or has another key now, are under nil.
func (e erasure) byTable(batch retention.Batch) (map[*sqlrows.Relation][]erasedItem, error) {
	items := map[*sqlrows.Relation][]erasedItem{}
	for _, item := range batch.Items {
		var row erasedRow
		if err := json.Unmarshal(item.Data, &row); err != nil {
			return nil, err
		}
		t := e.catalog.Table(row.Schema, row.Table)
		if t != nil && (t.Key == nil || len(t.Key) != len(row.Key)) {
			t = nil
		}
		items[t] = append(items[t], erasedItem{item, row})
	}
	return items, nil
}

type erasedItem struct {
	retention.Item
	erasedRow
}

func erasedKeys(items []erasedItem) []sqlrows.Key {
	return storekit.Map(items, func(item erasedItem) sqlrows.Key { return item.Key })
}

// recheck decides a batch's rows again, now that those before it are gone. It also returns the rows that are due.
func (e erasure) recheck(ctx context.Context, tx sqlrows.Tx, run retention.Run, batch retention.Batch) (checked retention.Batch, due []*found, err error) {
	items, err := e.byTable(batch)
	v := e.view(tx, run, e.fields)
	var rows []*sqlrows.Node
	for i := 0; err == nil && i < len(e.catalog.Tables); i++ {
		t := e.catalog.Tables[i]
		var some []*sqlrows.Node
		some, err = v.Read(ctx, t, erasedKeys(items[t]))
		rows = append(rows, some...)
	}
	planned := storekit.GroupBy(batch.Items, func(item retention.Item) retention.ID { return item.ID })
	// A row that drops out can keep its parent, so the rest are weighed again without it.
	for err == nil {
		var all []*found
		all, err = v.weigh(ctx, run.Erasing, rows)
		checked, due = batch.With(nil), nil
		var staying []*sqlrows.Node
		for _, f := range all {
			item, selected := f.decide(run)
			if !selected || planned[item.ID] == nil || !bytes.Equal(item.Data, planned[item.ID][0].Data) || item.Reason == personal.NotLearnt {
				continue
			}
			staying = append(staying, f.Node)
			checked.Items = append(checked.Items, item)
			if item.Status == retention.Due {
				due = append(due, f)
			}
		}
		if len(staying) == len(rows) {
			break
		}
		rows = staying
	}
	return checked, due, err
}

func (e erasure) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	var replicas *sqlrows.Replicas // an apply with nothing to erase opens none
	check := func(ctx context.Context, batch retention.Batch) (checked retention.Batch, err error) {
		if replicas == nil {
			replicas, err = sqlrows.OpenReplicas(ctx, run, e.db, e.Pacing)
		}
		if err := errors.Join(err, e.misfit); err != nil {
			return batch, err
		}
		if err := replicas.Wait(ctx); err != nil {
			return batch, err
		}
		err = e.db.View(ctx, func(tx sqlrows.Tx) error {
			checked, _, err = e.recheck(ctx, tx, run, batch)
			return err
		})
		return checked, err
	}
	act := func(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
		return e.erase(ctx, run, batch)
	}
	finish := func(ctx context.Context) error {
		if replicas == nil {
			return nil
		}
		if err := e.db.EmptyLog(ctx); err != nil {
			run.Warnf("not_overwritten", "Erased rows can stay in the database's files until its next checkpoint, since this one failed with: %v. Close the application's long transactions, and apply again.", err)
		}
		return replicas.Close()
	}
	return retention.Applier{Check: check, Act: act, Close: finish}, nil
}

// erase clears first, since that can take away the references to a row that is deleted.
func (e erasure) erase(ctx context.Context, run retention.Run, batch retention.Batch) (acted retention.Batch, err error) {
	err = e.db.Change(ctx, func(tx sqlrows.Tx) error {
		checked, due, err := e.recheck(ctx, tx, run, batch)
		acted = checked.Only(retention.Due)
		if err == nil {
			err = e.catalog.CheckUnchanged(ctx, tx)
		}
		var deleted []*sqlrows.Node
		for _, alike := range storekit.GroupBy(due, func(f *found) string { return f.Table.SQL() + f.Table.AnySet(f.clear) }) {
			rows := storekit.Map(alike, func(f *found) *sqlrows.Node { return f.Node })
			if alike[0].clear == nil {
				deleted = slices.Concat(deleted, rows)
			} else if err == nil {
				err = tx.ClearRows(ctx, alike[0].Table, alike[0].clear, rows)
			}
		}
		if err != nil {
			return err
		}
		return tx.DeleteRows(ctx, deleted)
	})
	return acted, err
}

func (e erasure) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	tables, err := e.byTable(batch)
	if err != nil {
		return batch, err
	}
	left := batch.With(storekit.Map(tables[nil], func(item erasedItem) retention.Item { return item.Item }))
	delete(tables, nil)
	err = e.db.View(ctx, func(tx sqlrows.Tx) error {
		for t, items := range tables {
			for _, alike := range storekit.GroupBy(items, func(item erasedItem) string { return string(storekit.Encode(item.Clear)) }) {
				remaining, err := tx.Remaining(ctx, t, erasedKeys(alike), alike[0].Clear)
				if err != nil {
					return err
				}
				for _, item := range alike {
					if remaining[item.Key.ID()] {
						left.Items = append(left.Items, item.Item)
					}
				}
			}
		}
		return nil
	})
	return left, err
}
