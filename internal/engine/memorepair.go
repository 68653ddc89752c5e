package engine

import (
	"context"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/storekit"
)

// RepairMemos rebuilds the damaged memos that can be, and drops the others if the request says so.
func (e *Engine) RepairMemos(ctx context.Context, request session.MemoRepairRequest) (*session.MemoRepairReport, error) {
	// A baseline that fits no store makes the next deletion wait for approval. With none at all, AdoptPolicy could approve it.
	fitsNoStore := string(storekit.Encode(baseline{Identity: "unknown"}))
	request.Baselines = retention.MemoSort{IsReadable: storekit.IsJSON[baseline], Rebuild: func(string) string { return fitsNoStore }}
	return e.RepairDamagedMemos(ctx, request)
}
