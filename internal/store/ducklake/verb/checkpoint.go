package verb

import (
	"context"
	"fmt"

	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// CheckpointRow is what became of one step.
type CheckpointRow struct {
	Step string `json:"step"`
	// Items are tables, snapshots or files.
	Items   int  `json:"items"`
	Skipped bool `json:"skipped"`
	// NoDuckDB is why a step that needs DuckDB was skipped.
	NoDuckDB error `json:"-"`
}

// Checkpoint takes the steps of DuckDB's CHECKPOINT, in its order and by the lake's own options.
// It sweeps orphans only if it is asked to, or if the policy has a rule for them.
func (l Lake) Checkpoint(ctx context.Context, sweepOrphans bool) (rows []CheckpointRow, err error) {
	orphans := l.Config.Job.Orphans
	if sweepOrphans && orphans == nil {
		orphans = &keep.Cutoff{}
	}
	cleanup := deleting(CleanupOldFiles, &keep.Cutoff{})
	if l.DryRun { // so that it counts what the expiry would have scheduled
		cleanup.Job.Expire = &ducklake.Expiry{}
	}
	_, noDuckDB := ducklake.FindDuckDB(ctx, l.Config.DuckDB)

	for _, step := range []Step{
		compacting(FlushInlined, ducklake.Compaction{Flush: true}),
		expiring(ducklake.Expiry{}),
		compacting(MergeFiles, ducklake.Compaction{Merge: &ducklake.Merge{}}),
		compacting(RewriteFiles, ducklake.Compaction{Rewrite: &ducklake.Rewrite{}}),
		cleanup,
		deleting(DeleteOrphans, orphans),
	} {
		name := step.Verb
		switch {
		case step.Stage == ducklake.StageOrphans && orphans == nil:
			rows = append(rows, CheckpointRow{Step: name, Skipped: true})
		case step.Stage == ducklake.StageCompact && noDuckDB != nil:
			rows = append(rows, CheckpointRow{Step: name, Skipped: true, NoDuckDB: noDuckDB})
		default:
			step.Verb = "checkpoint: " + name
			items, err := l.run(ctx, step)
			rows = append(rows, CheckpointRow{Step: name, Items: len(items)})
			if err != nil {
				return rows, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return rows, nil
}
