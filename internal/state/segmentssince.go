package state

import (
	"context"
	"time"
)

// SegmentsSince returns a store's segments in an archive that were archived at a time or later.
func (t Tx) SegmentsSince(ctx context.Context, archive, identity string, since time.Time) ([]Segment, error) {
	return t.segmentsWhere(ctx, `archive = $1 AND identity = $2 AND archived_at >= $3`, archive, identity, since.UnixMicro())
}
