package storekit

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
)

// CopyOnly is embedded in a stage whose action is retention.Archive: it copies what the server will expire by itself.
type CopyOnly struct{}

// Check passes every item, since a copy harms nothing.
func (CopyOnly) Check(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch, nil
}

// Look has nothing to settle, since copying leaves no intent.
func (CopyOnly) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch.With(nil), nil
}

// RecordGap writes a gap to the archive of a plan's line. Then it forgets the memo that told of the gap, so that it is recorded once.
func RecordGap(ctx context.Context, run retention.Run, line, scope string, gap retention.Gap, memo string) error {
	err := run.Copy(ctx, line, scope, func(to retention.Segment) error {
		to.Gap(gap)
		return nil
	})
	if err != nil {
		return err
	}
	return Forget(context.WithoutCancel(ctx), run.Memos, memo)
}
