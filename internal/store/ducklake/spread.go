package ducklake

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// spread shares out the stages that write Parquet files. To one worker another is just a writer:
// a commit waits for its turn in the catalog, and is refused only if one of its own files has changed.
// It is nil for a catalog in a file, which processes on several machines cannot lock.
func (l *Lake) spread() *retention.Spread {
	if l.config.Catalog.File != "" {
		return nil
	}
	return &retention.Spread{Split: l.split, ScanPart: l.scanPart, Sharing: sharing, Waits: l.waits, OpenShare: openShare}
}

// split gives each rule on rows a part. The other stages build on each other's scans, and so stay together.
func (l *Lake) split(context.Context, retention.Run) ([]retention.Part, error) {
	return storekit.Map(l.job.Rows, func(r RowRule) retention.Part { return retention.Part{Name: r.Name, Stages: []string{StageRows}} }), nil
}

func (l *Lake) scanPart(ctx context.Context, run retention.Run, _ string, part retention.Part, _ retention.Worker, emit retention.Emit) error {
	return rowStage{l}.scanRules(ctx, run, storekit.Filter(l.job.Rows, func(r RowRule) bool { return r.Name == part.Name }), emit)
}

// sharing goes by batch. One of a person's rows or a rule's has some files of a table, and one of a compaction has a whole table.
func sharing(stage string) retention.Sharing {
	if stage == retention.ErasureRule || stage == StageRows || stage == StageCompact {
		return retention.ByBatch
	}
	return retention.Unshared
}

// waits keeps an erasure's old files until they have been replaced. It also keeps two rules from archiving the same rows at once.
func (l *Lake) waits(stage, rule string) bool {
	if stage != StageRows {
		return stage == retention.ErasureRule && rule != retention.ErasureRule
	}
	own, _ := l.job.rowRule(rule) // the stage has no other rules
	first := slices.IndexFunc(l.job.Rows, own.isOnTableOf)
	return first >= 0 && l.job.Rows[first].Name != rule
}

func openShare(ctx context.Context, run retention.Run, stage retention.Stage, _ json.RawMessage, _ retention.Scratch) (retention.Applier, error) {
	return stage.Open(ctx, run)
}
