package ducklake

import (
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// finish takes files out of the queue that were deleted by a run which then died or failed.
// The next run would otherwise find them due, and count them as deleted once more.
func (l *Lake) finish(ctx context.Context, run retention.Run, done retention.Batch) error {
	if done.Rule != StageFiles && done.Rule != linePersonFiles {
		return nil
	}
	var queued []int64
	err := l.catalog.Read(ctx, func(tx catalog.Tx) error {
		queued = nil
		return tx.EachQueuedOf(ctx, rowsOf(done.Items...), func(q catalog.Queued) error {
			queued = append(queued, q.FileID)
			return nil
		})
	})
	if err != nil || len(queued) == 0 {
		return err
	}
	// On a volume that is not mounted every file looks gone, and only the queue would still have told of them.
	if _, err := l.verifiedInventory(ctx, run.Now, true); err != nil {
		return err
	}
	note := l.noteErasure
	if done.Rule == linePersonFiles {
		note = func(ctx context.Context, tx catalog.Tx) error { return tx.NoteErasure(ctx) }
	}
	return l.catalog.Write(ctx, func(tx catalog.Tx) error { return errors.Join(tx.Unqueue(ctx, queued), note(ctx, tx)) })
}
