package ducklake

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// rowItem is the Data of an item of the rows stage. That of a file with nothing spared is only the file's id.
type rowItem struct {
	File *int64 `json:"file,omitempty"`
	// Spared is a bitmap of the rows that the rule selects and a hold on a person keeps. Look knows no holds, and must not take them for a failure.
	Spared []byte `json:"spared,omitempty"`
}

func rowItemOf(item retention.Item) (data rowItem) {
	id, err := strconv.ParseInt(string(item.Data), 10, 64)
	if err == nil {
		return rowItem{File: &id}
	}
	_ = json.Unmarshal(item.Data, &data) // inlined rows can have none
	return data
}

// sparing takes held people's rows out of what a rule on rows selects.
type sparing struct {
	run    retention.Run
	people sought
	// table is nil where no row can be a held person's, and inlined then empty.
	table   *personalTable
	inlined map[string]*heldRows
	// planned are the items of a batch that is decided again.
	planned map[retention.ID]retention.Item
}

func (l *Lake) readSparing(ctx context.Context, tx catalog.Tx, run retention.Run, table int64) (s sparing, err error) {
	if run.HeldPeople.Len() == 0 {
		return s, nil
	}
	tables, err := l.requirePersonalTables(ctx, tx)
	s = sparing{run: run, people: newSought(run.HeldPeople), table: tables.withID(table), inlined: map[string]*heldRows{}}
	for i := 0; err == nil && s.table != nil && i < len(s.table.Inlined); i++ {
		s.inlined[s.table.Inlined[i].Name], err = s.table.heldInlined(ctx, tx, run, s.table.Inlined[i])
	}
	return s, err
}

// spared are the rows that stay of one item.
type spared struct {
	rows *roaring64.Bitmap
	// hold is empty if only the plan spares them.
	hold string
}

func (s sparing) byPlan(id retention.ID) (spared, error) {
	rows := roaring64.New()
	encoded := rowItemOf(s.planned[id]).Spared
	if encoded == nil {
		return spared{rows: rows}, nil
	}
	return spared{rows: rows}, rows.UnmarshalBinary(encoded)
}

// inFile changes the selection.
func (s sparing) inFile(ctx context.Context, v *rowView, id retention.ID, selected *fileRows) (spared, error) {
	kept, err := s.byPlan(id)
	var held *heldRows
	if err == nil && s.table != nil && selected.count > 0 {
		held, err = s.table.heldInFile(ctx, s.run, s.people, selected.File)
	}
	if held != nil {
		kept.rows.Or(held.positions)
		kept.hold = held.by.hold
	}
	if err != nil || kept.rows.IsEmpty() || selected.count <= 0 {
		return spared{rows: roaring64.New()}, err
	}
	if selected.Rows == nil {
		source := v.files.Source(selected.File)
		defer source.Close()
		deletes, err := source.Deletes(ctx)
		if err != nil {
			return kept, err
		}
		selected.Rows = roaring64.AndNot(source.Everything(), deletes.All())
	}
	kept.rows.And(selected.Rows)
	selected.Rows.AndNot(kept.rows)
	selected.count = int64(selected.Rows.GetCardinality())
	return kept, nil
}

// inInlined changes the selection.
func (s sparing) inInlined(id retention.ID, selected *inlinedRows) (spared, error) {
	planned, err := s.byPlan(id)
	kept := spared{rows: roaring64.New()}
	held := s.inlined[selected.table.Name]
	selected.rows = storekit.Filter(selected.rows, func(row catalog.InlinedRow) bool {
		isHeld := held != nil && held.versions[[2]int64{row.RowID, row.Begin}]
		if isHeld {
			kept.hold = held.by.hold
		}
		if isHeld || planned.rows.Contains(uint64(row.RowID)) {
			kept.rows.Add(uint64(row.RowID))
			return false
		}
		return true
	})
	return kept, err
}

// visit hands on the item of a place's due rows, and one for those that are held. Either can have none.
func (s spared) visit(due retention.Item, visit func(retention.Item) error) (err error) {
	if !s.rows.IsEmpty() {
		data := rowItemOf(due)
		data.Spared, err = s.rows.ToBytes()
		due.Data = storekit.Encode(data)
	}
	if err == nil && due.Count > 0 {
		err = visit(due)
	}
	if err != nil || s.rows.IsEmpty() || s.hold == "" {
		return err
	}
	held := retention.Item{ID: retention.ID(fmt.Sprint(due.ID, " (held rows)")), Count: int64(s.rows.GetCardinality()), Bytes: new(int64(0))}
	return visit(held.Hold(s.hold))
}
