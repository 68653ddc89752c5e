package ducklake

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Holds and minimums go by all of these, once the catalog has forgotten the snapshots.
var memoSorts = []retention.MemoSort{
	{
		Prefix: datesPrefix, IsReadable: storekit.IsJSON[[]fileDates],
		Lost: "which tables some files were of, and when their rows were deleted", Risks: retention.Risks{Deletion: true},
	},
	{
		Prefix: droppedPrefix, IsReadable: storekit.IsJSON[droppedTable],
		Lost: "the names of a dropped table, whose files may still be there", Risks: retention.Risks{Deletion: true, Erasure: true},
	},
	{
		Prefix: deletionsPrefix, IsReadable: storekit.IsJSON[deletionsMemo],
		Lost: "which expired snapshots deleted rows, and when", Risks: retention.Risks{Deletion: true},
	},
	{
		Prefix: timelineMemo, IsReadable: storekit.IsJSON[[]catalog.Snapshot],
		Lost: "the times of expired snapshots", Risks: retention.Risks{Deletion: true},
	},
	{
		In: retention.InKindMemos, Prefix: lakeMemoPrefix, IsReadable: storekit.IsJSON[lakeMemo],
		Lost: "a lake that may share its files with other lakes", Risks: retention.Risks{Deletion: true},
	},
}
