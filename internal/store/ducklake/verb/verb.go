// Package verb has the work of the `keeptil ducklake` commands, apart from their flags and their output.
package verb

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// The verbs that change a lake. The audit log has these names.
const (
	ExpireSnapshots = "expire-snapshots"
	CleanupOldFiles = "cleanup-old-files"
	DeleteOrphans   = "delete-orphaned-files"
	MergeFiles      = "merge-adjacent-files"
	RewriteFiles    = "rewrite-data-files"
	FlushInlined    = "flush-inlined-data"
	SetOption       = "set-option"
)

// Step is one pass through the engine, which gives a verb the holds, the lease and the audit log.
type Step struct {
	Verb, Stage string
	Job         ducklake.Job
	// Planned, if set, sees the stage's due items before any is acted on.
	Planned func([]retention.Item) error
}

// Lake is the lake that a verb works on. With an error, a verb's result has what it had done by then.
type Lake struct {
	// Config has the policy's job, if the policy has the lake. Only its minimum age and its rule for orphans count.
	Config ducklake.Config
	DryRun bool
	// Run has the engine take a step on a lake. It returns the stage's items that were done, or in a dry run would be.
	Run func(context.Context, *ducklake.Config, Step) ([]retention.Item, error)
}

func (l Lake) run(ctx context.Context, step Step) ([]retention.Item, error) {
	config := l.Config
	config.Job = step.Job
	config.Job.MinAge = l.Config.Job.MinAge
	config.Job.Direct = true
	return l.Run(ctx, &config, step)
}

// Read opens the lake to read it. It leaves the policy's job out, so that a bad option of the lake's can still be seen and corrected.
func (l Lake) Read(ctx context.Context, work func(*ducklake.Lake) error) error {
	config := l.Config
	config.Job = ducklake.Job{}
	lake, err := config.OpenLake(ctx, false)
	if err != nil {
		return err
	}
	return errors.Join(work(lake), lake.Close())
}

func expiring(expiry ducklake.Expiry) Step {
	return Step{Verb: ExpireSnapshots, Stage: ducklake.StageSnapshots, Job: ducklake.Job{Expire: &expiry}}
}

// Expire expires snapshots, and describes them.
func (l Lake) Expire(ctx context.Context, expiry ducklake.Expiry) ([]catalog.Commit, error) {
	var commits []catalog.Commit
	step := expiring(expiry)
	// Once they have expired, nothing is left to describe them.
	step.Planned = func(due []retention.Item) error {
		span := catalog.Span{Begin: ducklake.SnapshotID(due[0]), End: ducklake.SnapshotID(due[len(due)-1]) + 1}
		return l.Read(ctx, func(lake *ducklake.Lake) (err error) {
			commits, err = lake.Commits(ctx, span, "", "")
			return err
		})
	}
	items, err := l.run(ctx, step)
	return slices.DeleteFunc(commits, func(c catalog.Commit) bool {
		_, expired := slices.BinarySearchFunc(items, c.ID, func(item retention.Item, id int64) int { return int(ducklake.SnapshotID(item) - id) })
		return !expired
	}), err
}

// deleting takes CleanupOldFiles or DeleteOrphans.
func deleting(verb string, cutoff *keep.Cutoff) Step {
	if verb == DeleteOrphans {
		return Step{Verb: verb, Stage: ducklake.StageOrphans, Job: ducklake.Job{Orphans: cutoff}}
	}
	return Step{Verb: verb, Stage: ducklake.StageFiles, Job: ducklake.Job{Cleanup: cutoff}}
}

// DeletedFile is a row of DeleteFiles.
type DeletedFile struct {
	Path  string `json:"path"`
	Bytes int64  `json:"-"`
}

// DeleteFiles does CleanupOldFiles or DeleteOrphans.
func (l Lake) DeleteFiles(ctx context.Context, verb string, cutoff keep.Cutoff) ([]DeletedFile, error) {
	var shorten func(string) string
	err := l.Read(ctx, func(lake *ducklake.Lake) error {
		shorten = lake.Shorten
		return nil
	})
	if err != nil {
		return nil, err
	}
	items, err := l.run(ctx, deleting(verb, &cutoff))
	files := make([]DeletedFile, len(items))
	for i, item := range items {
		files[i] = DeletedFile{Path: shorten(string(item.ID)), Bytes: *item.Bytes}
	}
	return files, err
}

func compacting(verb string, work ducklake.Compaction) Step {
	return Step{Verb: verb, Stage: ducklake.StageCompact, Job: ducklake.Job{Compact: &work}}
}

// Compact returns what DuckDB reports, or in a dry run the tables that may have work.
func (l Lake) Compact(ctx context.Context, verb string, work ducklake.Compaction) (rows []ducklake.Compacted, err error) {
	if err := l.Read(ctx, func(lake *ducklake.Lake) error { return lake.CheckNames(ctx, work.Schema, work.Table) }); err != nil {
		return nil, err
	}
	if _, err := ducklake.FindDuckDB(ctx, l.Config.DuckDB); err != nil {
		return nil, err
	}
	work.OnResult = func(row ducklake.Compacted) { rows = append(rows, row) }
	items, err := l.run(ctx, compacting(verb, work))
	if l.DryRun {
		for _, item := range items {
			rows = append(rows, ducklake.TableOf(item))
		}
	}
	return rows, err
}

// Set stores a setting that has passed its Check, and returns its row if it did.
func (l Lake) Set(ctx context.Context, setting ducklake.Setting) ([]ducklake.OptionRow, error) {
	var row ducklake.OptionRow
	err := l.Read(ctx, func(lake *ducklake.Lake) (err error) {
		row, err = lake.OptionRow(ctx, setting)
		return err
	})
	if err != nil {
		return nil, err
	}
	items, err := l.run(ctx, Step{Verb: SetOption, Stage: ducklake.StageOptions, Job: ducklake.Job{SetOption: &setting}})
	switch {
	case len(items) > 0:
		return []ducklake.OptionRow{row}, err
	case err != nil:
		return nil, err
	}
	return nil, errors.New("the option is left as it is: by it, DuckDB's own CHECKPOINT could take what must be kept")
}
