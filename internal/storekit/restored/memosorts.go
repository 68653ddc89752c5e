package restored

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// MemoSorts are those of a Ledger. Run.Restored still keeps an item for the time of its restore.
var MemoSorts = []retention.MemoSort{
	{Prefix: entriesPrefix, IsReadable: storekit.IsJSON[[]Entry], Lost: "which keys a restore wrote, and how old their data is"},
}
