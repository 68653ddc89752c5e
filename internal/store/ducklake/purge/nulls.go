package purge

import (
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
)

// noteNulls enters in a replacement what follows from clearing columns in some of its rows.
func (s *Source) noteNulls(r *catalog.Replacement, nulls map[int32]*roaring64.Bitmap, removed *roaring64.Bitmap) error {
	s.nulls = nulls
	for id, rows := range nulls {
		column := int64(id)
		r.WithNulls = append(r.WithNulls, column)
		isInColumn := func(key int64) bool { return s.table.Columns.Outermost(s.table.lives[key]).ID == column }
		r.LeavesPartition = r.LeavesPartition || s.PartitionID.Valid && slices.ContainsFunc(s.table.Partitions[s.PartitionID.Int64], isInColumn)
		if !s.isInPath(column) {
			continue
		}
		if roaring64.Or(rows, removed).GetCardinality() < uint64(s.Rows) {
			return parquetfile.Unsupportedf("column %q comes from a folder's name, and so cannot be cleared in only some rows", s.table.lives[column].Name)
		}
		cleared := map[int32]bool{id: true}
		maps.Copy(cleared, r.Cleared)
		r.Cleared = cleared
	}
	return nil
}
