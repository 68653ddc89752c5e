package purge

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// Selection is some of a live data file's rows.
type Selection struct {
	File catalog.FileState
	// Rows is nil for all of them, which spares reading anything.
	Rows *roaring64.Bitmap
}

// Delete deletes rows as a writer does, from a new snapshot on. It fails with catalog.ErrTouched if one of the files has changed.
func (t *Table) Delete(ctx context.Context, c *catalog.Catalog, d catalog.Deletion, selections []Selection) (err error) {
	var written []catalog.NewFile
	isCommitting := false
	// After an error in the commit it may have been made, and so the files must stay.
	defer func() {
		if err != nil && (!isCommitting || errors.Is(err, catalog.ErrTouched)) {
			err = errors.Join(err, t.discard(ctx, written...))
		}
	}()
	for _, selection := range selections {
		deletes, err := t.deletesFor(ctx, selection, c.HasSnapshotsInDeleteFiles())
		if err != nil {
			return err
		}
		f := catalog.FileDeletion{File: selection.File}
		if deletes != nil {
			f.Write = func(snapshot int64) (catalog.NewFile, error) {
				file, err := deletes.write(ctx, t, snapshot)
				if err == nil {
					written = append(written, file)
				}
				return file, err
			}
		}
		// Other writers wait during the commit, so only a file that must name its snapshot is written there.
		if deletes != nil && !deletes.withSnapshots {
			file, err := f.Write(catalog.Current)
			if err != nil {
				return err
			}
			f.Write = func(int64) (catalog.NewFile, error) { return file, nil }
		}
		d.Files = append(d.Files, f)
	}
	isCommitting = true
	return c.DeleteRows(ctx, d)
}

// pendingDeletes are the content of a data file's next delete file.
type pendingDeletes struct {
	data          catalog.Readable
	earlier       Deletes
	added         *roaring64.Bitmap
	withSnapshots bool
}

// deletesFor is nil for a file that has no row left.
func (t *Table) deletesFor(ctx context.Context, selection Selection, canHaveSnapshots bool) (*pendingDeletes, error) {
	if selection.Rows == nil {
		return nil, nil
	}
	source := t.Source(selection.File)
	defer source.Close()
	deletes, err := source.Deletes(ctx)
	if err != nil {
		return nil, err
	}
	before := deletes.All()
	p := &pendingDeletes{data: source.Readable, earlier: Deletes{}, added: roaring64.AndNot(selection.Rows, before)}
	if before.GetCardinality()+p.added.GetCardinality() == uint64(source.Rows) {
		return nil, nil
	}
	for _, f := range source.deleteFiles {
		if f.End == catalog.Current {
			p.earlier, p.withSnapshots = f.deletes, canHaveSnapshots
		}
	}
	return p, nil
}

func (p *pendingDeletes) write(ctx context.Context, t *Table, snapshot int64) (catalog.NewFile, error) {
	p.earlier.at(snapshot).Or(p.added)
	return t.writeDeleteFile(ctx, p.data, p.earlier, p.withSnapshots)
}
