package jetstream

import (
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var memoSorts = []retention.MemoSort{
	// Without its cursor a stream is archived again from its first message, so only a gap can go unnoticed.
	{Prefix: cursorMemo, IsReadable: storekit.IsJSON[cursor], Lost: "whether a stream lost messages before they were archived"},
	{Prefix: sinceMemo, IsReadable: storekit.IsJSON[time.Time], Lost: "when a rule began to archive, and so whether a new stream has a gap"},
	{Prefix: historyMemo, IsReadable: storekit.IsJSON[history], Lost: "which messages a stream has dropped, and how young they were"},
	{
		Prefix: skippedMemo, IsReadable: storekit.IsJSON[sequences],
		Lost: "which messages were left out of the archive while they were to be erased", Risks: retention.Risks{Deletion: true},
	},
	// Without this, the holes that an erasure left count as losses.
	{Prefix: erasedMemo, IsReadable: storekit.IsJSON[erasedList]},
	// Without these, held messages are copied again.
	{Prefix: watermarkMemo, IsReadable: storekit.IsJSON[watermark]},
	{Prefix: holdListMemo, IsReadable: storekit.IsJSON[[]string]},
}
