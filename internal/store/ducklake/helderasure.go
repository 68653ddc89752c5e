package ducklake

import (
	"context"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
)

// A hold on a person keeps their deleted rows from erase_deleted, and the file is written again without everybody else's.
// The dropped columns of such a file stay whole.

// allDeletes has the rows that the end of the file deleted too.
func (f *erasableFile) allDeletes(ctx context.Context, source *purge.Source) (purge.Deletes, error) {
	deletes, err := source.Deletes(ctx)
	if err != nil || f.emptiedAt == catalog.Current {
		return deletes, err
	}
	rest := roaring64.AndNot(source.Everything(), deletes.All())
	if deletes[f.emptiedAt] != nil {
		rest.Or(deletes[f.emptiedAt])
	}
	deletes[f.emptiedAt] = rest
	return deletes, nil
}

// setHeldRowsApart dates a file's deleted rows from its delete files, since the catalog cannot tell whose they are.
func (t *erasableTable) setHeldRowsApart(ctx context.Context, f *erasableFile) error {
	f.held = t.people.files[f.ID]
	if f.held == nil {
		return nil
	}
	source := t.people.tables.withID(t.Table.ID).Source(f.FileState)
	defer source.Close()
	deletes, err := f.allDeletes(ctx, source)
	dated := f.rows
	f.rows = nil
	for _, snapshot := range slices.Sorted(maps.Keys(deletes)) {
		r := t.rowsDeletedAt(f, snapshot)
		if len(dated) > 0 && dated[0].End == snapshot {
			r = dated[0]
		}
		held := deletes[snapshot].AndCardinality(f.held.positions)
		if held < deletes[snapshot].GetCardinality() {
			f.rows = append(f.rows, r)
		}
		if held > 0 {
			r.heldBy = f.held.by
			f.heldRows = append(f.heldRows, r)
		}
	}
	for id, r := range f.columns {
		f.columns[id] = r.beside(f.held)
	}
	return err
}

// beside marks a dropped column's values as those of a place that has held rows.
func (r remains) beside(held *heldRows) remains {
	if held != nil {
		r.heldBy = heldBy{hold: held.by.hold}
	}
	return r
}

// isNeighbour is true of remains that a hold keeps without naming them all.
func (r remains) isNeighbour() bool { return r.heldBy.hold != "" && r.heldBy.name == "" }
