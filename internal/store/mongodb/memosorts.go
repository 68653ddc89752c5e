package mongodb

import (
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// drainedLinkMemos starts the keys that drainedMemo gives.
const drainedLinkMemos = "drained link/"

var memoSorts = []retention.MemoSort{
	{
		Prefix: archivedPinMemos, IsReadable: storekit.IsJSON[[]pin],
		Lost: "which documents a hold reaches through a parent that is only in an archive", Risks: retention.Risks{Deletion: true},
	},
	// The key has the whole link.
	{Prefix: copiedLinkMemos, IsReadable: storekit.IsJSON[link], Rebuild: func(key string) string { return strings.TrimPrefix(key, copiedLinkMemos) }},
	// Without this, a link that joins no documents is in doubt, which blocks its rule.
	{Prefix: drainedLinkMemos, IsReadable: storekit.IsTime},
}
