package ducklake

import (
	"context"
	"fmt"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// export writes a record for each row. Its Data has the row's id, and its columns under the names that they had at the plan.
func (a *rowApplier) export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	columns := a.view.files.Columns.At(a.view.Snapshot)
	for _, item := range batch.Only(retention.Due).Items {
		add := func(id int64, at time.Time, row []byte) error {
			return to.Add(retention.Record{
				Item: item.ID, ID: retention.ID(fmt.Sprint(a.view.files.Table.UUID, "/", id)), Name: retention.ID(tablePrefix + batch.Scope),
				Time: itemTime(at), Data: fmt.Appendf(nil, `{"row_id":%d,"row":%s}`, id, row),
			})
		}
		var err error
		if rows, isInlined := a.due.inlined[item.ID]; isInlined {
			err = a.exportInlined(ctx, rows, columns.TopLevel(), add)
		} else {
			err = a.exportFile(ctx, a.due.files[item.ID].Selection, columns, add)
		}
		if err != nil {
			return batch, fmt.Errorf("%s: %w", item.ID, err)
		}
	}
	return batch, nil
}

type addRecord func(id int64, at time.Time, row []byte) error

func (a *rowApplier) exportFile(ctx context.Context, selection purge.Selection, columns catalog.Columns, add addRecord) error {
	source := a.view.files.Source(selection.File)
	defer source.Close()
	if selection.Rows == nil {
		deletes, err := source.Deletes(ctx)
		if err != nil {
			return err
		}
		selection.Rows = roaring64.AndNot(source.Everything(), deletes.All())
	}
	times, err := source.Column(ctx, a.view.time)
	if err != nil {
		return err
	}
	return source.EachAsJSON(ctx, columns, selection.Rows, func(position, id int64, row []byte) error {
		if err := times.MoveTo(position); err != nil {
			return err
		}
		at, _ := a.view.timeIn(times)
		return add(id, at, row)
	})
}

// exportInlined also writes a row that a writer has deleted since the check, and none that it did not find.
func (a *rowApplier) exportInlined(ctx context.Context, due inlinedRows, columns catalog.Columns, add addRecord) error {
	isDue := map[[2]int64]bool{}
	for _, row := range due.rows {
		isDue[[2]int64{row.RowID, row.Begin}] = true
	}
	return a.catalog.Read(ctx, func(tx catalog.Tx) error {
		return a.view.eachInlined(ctx, tx, due.table, columns, func(row catalog.InlinedRow, at time.Time) error {
			if !isDue[[2]int64{row.RowID, row.Begin}] {
				return nil
			}
			object := []byte{'{'}
			for i, column := range columns {
				object = purge.AppendJSON(purge.AppendKey(object, column), column, row.Values[i])
			}
			return add(row.RowID, at, append(object, '}'))
		})
	})
}
