package lakefs

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

var memoSorts = []retention.MemoSort{
	{
		Prefix: deletionPrefix, IsReadable: storekit.IsJSON[deletion],
		Lost: "a deleted branch, whose files must stay for its restore window", Risks: retention.Risks{Deletion: true},
	},
	{
		Prefix: datesPrefix, IsReadable: storekit.IsJSON[branchDates],
		Lost: "when branches were made and last used", Risks: retention.Risks{Deletion: true},
	},
	{
		In: retention.InPlaces, IsReadable: storekit.IsJSON[place],
		Lost: "a storage namespace, which may still have a deleted repository's files", Risks: retention.Risks{Erasure: true},
	},
}
