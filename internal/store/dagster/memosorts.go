package dagster

import (
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Without a watermark, held rows are copied again. A summary that cannot be read is made anew by the scan itself.
var memoSorts = []retention.MemoSort{{Prefix: copiedPrefix, IsReadable: storekit.IsJSON[watermark]}}
