package sweep

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// MemoSorts are those of a Ledger.
var MemoSorts = []retention.MemoSort{
	{
		Prefix: ledgerPrefix, IsReadable: storekit.IsJSON[deletion],
		Lost: "which old versions in a bucket are of files that keeptil deleted", Risks: retention.Risks{Erasure: true},
	},
	{Prefix: tidiedPrefix, IsReadable: storekit.IsTime},
}
