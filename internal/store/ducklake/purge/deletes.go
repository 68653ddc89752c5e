package purge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The fields that DuckLake adds to a table's own.
const (
	rowIDName, rowIDField       = "_ducklake_internal_row_id", 2147483540
	snapshotName, snapshotField = "_ducklake_internal_snapshot_id", 2147483539
	pathName, pathField         = "file_path", 2147483646
	positionName, positionField = "pos", 2147483645
)

// Deletes has the positions of a data file's deleted rows, by the snapshot that deleted them.
type Deletes map[int64]*roaring64.Bitmap

func (d Deletes) at(snapshot int64) *roaring64.Bitmap {
	if d[snapshot] == nil {
		d[snapshot] = roaring64.New()
	}
	return d[snapshot]
}

// All has the rows of every snapshot.
func (d Deletes) All() *roaring64.Bitmap { return roaring64.FastOr(slices.Collect(maps.Values(d))...) }

// without leaves out some rows, and gives the others the positions that they have once those are gone.
func (d Deletes) without(removed *roaring64.Bitmap) Deletes {
	left := Deletes{}
	gone := removed.Iterator()
	var before int64
	for deleted := range d.inOrder() {
		for gone.HasNext() && int64(gone.PeekNext()) < deleted.Position {
			gone.Next()
			before++
		}
		if !gone.HasNext() || int64(gone.PeekNext()) != deleted.Position {
			left.at(deleted.Snapshot).Add(uint64(deleted.Position - before))
		}
	}
	return left
}

// inOrder yields the rows by position. It sorts a stretch of positions at a time, to bound the memory.
func (d Deletes) inOrder() iter.Seq[catalog.InlinedDelete] {
	const stretch = 1 << 18
	return func(yield func(catalog.InlinedDelete) bool) {
		pending := map[int64]roaring64.IntPeekable64{}
		for snapshot, positions := range d {
			pending[snapshot] = positions.Iterator()
		}
		var rows []catalog.InlinedDelete
		for end := uint64(stretch); len(pending) > 0; end += stretch {
			rows = rows[:0]
			for snapshot, positions := range pending {
				for positions.HasNext() && positions.PeekNext() < end {
					rows = append(rows, catalog.InlinedDelete{Position: int64(positions.Next()), Snapshot: snapshot})
				}
				if !positions.HasNext() {
					delete(pending, snapshot)
				}
			}
			slices.SortFunc(rows, func(a, b catalog.InlinedDelete) int { return cmp.Compare(a.Position, b.Position) })
			for _, row := range rows {
				if !yield(row) {
					return
				}
			}
		}
	}
}

// deleteFile is one that has been read.
type deleteFile struct {
	catalog.Readable
	// deletes has each row's own snapshot if hasSnapshots is set, and else the file's first.
	deletes      Deletes
	hasSnapshots bool
}

var errDamagedDeletes = errors.New("the delete file is damaged")

// readDeleteFile takes the number of rows in the data file.
func (t *Table) readDeleteFile(ctx context.Context, f catalog.Readable, rows int64) (read deleteFile, err error) {
	read = deleteFile{Readable: f, deletes: Deletes{}}
	switch f.Format {
	case "parquet":
		err = t.readPositions(ctx, &read)
	case "puffin":
		err = t.readDeletionVector(ctx, &read)
	default:
		err = parquetfile.Unsupportedf("it has a delete file in the format %q", f.Format)
	}
	all := read.deletes.All()
	if err == nil && !all.IsEmpty() && all.Maximum() >= uint64(rows) {
		err = errDamagedDeletes
	}
	return read, err
}

// readPositions finds the columns as DuckLake does: the second has the positions, and the third may have their snapshots.
func (t *Table) readPositions(ctx context.Context, f *deleteFile) error {
	file, err := open(ctx, t.fetchWhole, f.Readable)
	if err != nil {
		return err
	}
	defer file.Close()
	if len(file.Fields) < 2 || !file.Fields[1].IsScalar() {
		return errDamagedDeletes
	}
	cursors := []*parquetfile.Cursor{file.Cursor(file.Fields[1])}
	f.hasSnapshots = len(file.Fields) == 3 && file.Fields[2].Name() == snapshotName && file.Fields[2].IsScalar()
	if f.hasSnapshots {
		cursors = append(cursors, file.Cursor(file.Fields[2]))
	}
	for range file.Rows() {
		positionAndSnapshot := [2]int64{0, f.Begin}
		for i, cursor := range cursors {
			if !cursor.Next() {
				return cursor.Err()
			}
			number, isNumber := cursor.Int64()
			if !isNumber || number < 0 {
				return errDamagedDeletes
			}
			positionAndSnapshot[i] = number
		}
		f.deletes.at(positionAndSnapshot[1]).Add(uint64(positionAndSnapshot[0]))
	}
	return nil
}

// readDeletionVector reads Iceberg's deletion-vector-v1: a length, a magic number, a 64-bit Roaring bitmap and a checksum.
func (t *Table) readDeletionVector(ctx context.Context, f *deleteFile) error {
	file, err := t.fetch(ctx, f.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	const magic = "\xD1\xD3\x39\x64"
	if len(content) < 12 || string(content[4:8]) != magic {
		return parquetfile.Unsupportedf("it has a Puffin file that is not a single deletion vector")
	}
	vector, checksum := content[4:len(content)-4], content[len(content)-4:]
	if crc32.ChecksumIEEE(vector) != binary.BigEndian.Uint32(checksum) {
		return errDamagedDeletes
	}
	_, err = f.deletes.at(f.Begin).ReadFrom(bytes.NewReader(vector[len(magic):]))
	return err
}

// writeDeleteFile writes Parquet, which every reader takes, even in place of a deletion vector.
func (t *Table) writeDeleteFile(ctx context.Context, data catalog.Readable, deletes Deletes, withSnapshots bool) (catalog.NewFile, error) {
	place, _, err := t.locate(ctx, data.Path)
	if err != nil {
		return catalog.NewFile{}, err
	}
	path, err := parquetfile.Constant(pathName, pathField, "varchar", new(place.String()))
	if err != nil {
		return catalog.NewFile{}, err
	}
	nextPosition, stop := iter.Pull(deletes.inOrder())
	defer stop()
	edit := parquetfile.Edit{Add: []parquetfile.Column{path, parquetfile.Numbers(positionName, positionField, func(int64) int64 {
		deleted, _ := nextPosition()
		return deleted.Position
	})}}
	if withSnapshots {
		nextSnapshot, stop := iter.Pull(deletes.inOrder())
		defer stop()
		edit.Add = append(edit.Add, parquetfile.Numbers(snapshotName, snapshotField, func(int64) int64 {
			deleted, _ := nextSnapshot()
			return deleted.Snapshot
		}))
	}
	rows := deletes.All().GetCardinality()
	var withRepeats uint64
	for _, count := range storekit.Map(slices.Collect(maps.Values(deletes)), (*roaring64.Bitmap).GetCardinality) {
		withRepeats += count
	}
	if withRepeats != rows {
		return catalog.NewFile{}, errDamagedDeletes
	}
	written, _, err := t.write(ctx, data, "", "-delete", parquetfile.Blank(int64(rows)), edit)
	return written, err
}
