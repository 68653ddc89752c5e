package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

type checkpointRow struct {
	Step string `json:"step"`
	// Items are tables, snapshots or files.
	Items   int  `json:"items"`
	Skipped bool `json:"skipped"`
}

func (v *lakeVerbs) checkpointCommand() *cobra.Command {
	var sweep bool
	cmd := &cobra.Command{
		Use: "checkpoint", Short: "Do all the maintenance, by the lake's own options", Args: cobra.NoArgs,
		Example: "  keeptil ducklake set-option expire_older_than \"90 days\" --catalog lake.ducklake\n  keeptil ducklake checkpoint --catalog lake.ducklake",
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.checkpoint(cmd.Context(), sweep) },
	}
	v.duckdbFlag(cmd)
	cmd.Flags().BoolVar(&sweep, "orphans", false, "also delete orphaned files, which is otherwise done only if the policy has orphans for the lake")
	return v.changing(v.deleting(v.guardingWriters(cmd)))
}

// checkpointSteps are those of DuckDB's CHECKPOINT, in its order.
func checkpointSteps(dryRun bool, orphans *ducklake.Cutoff) []lakeJob {
	compact := func(verb string, work ducklake.Compaction) lakeJob {
		return lakeJob{verb: verb, stage: ducklake.StageCompact, job: ducklake.Job{Compact: &work}}
	}
	cleanup := ducklake.Job{Cleanup: &ducklake.Cutoff{}}
	if dryRun { // so that it counts what the expiry would have scheduled
		cleanup.Expire = &ducklake.Expiry{}
	}
	return []lakeJob{
		compact("flush-inlined-data", ducklake.Compaction{Flush: true}),
		{verb: "expire-snapshots", stage: ducklake.StageSnapshots, job: ducklake.Job{Expire: &ducklake.Expiry{}}},
		compact("merge-adjacent-files", ducklake.Compaction{Merge: &ducklake.Merge{}}),
		compact("rewrite-data-files", ducklake.Compaction{Rewrite: &ducklake.Rewrite{}}),
		{verb: "cleanup-old-files", stage: ducklake.StageFiles, job: cleanup},
		{verb: "delete-orphaned-files", stage: ducklake.StageOrphans, job: ducklake.Job{Orphans: orphans}},
	}
}

func (v *lakeVerbs) checkpoint(ctx context.Context, sweep bool) error {
	t, err := v.target()
	if err != nil {
		return err
	}
	err = t.read(ctx, func(lake *ducklake.Lake) error {
		if !lake.HasOption("expire_older_than") {
			v.Log("note: nothing expires until the lake has an age for it: %s", v.again(t, "set-option", "expire_older_than", "90 days"))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if sweep && t.orphans == nil {
		t.orphans = &ducklake.Cutoff{}
	}
	_, noDuckDB := ducklake.FindDuckDB(ctx, t.config.DuckDB)
	var rows []checkpointRow
	var skipped []string
	for _, step := range checkpointSteps(v.dryRun, t.orphans) {
		if step.stage == ducklake.StageOrphans && t.orphans == nil {
			v.Log("note: orphaned files stay; to delete them too, add --orphans")
			rows = append(rows, checkpointRow{Step: step.verb, Skipped: true})
			continue
		}
		row := checkpointRow{Step: step.verb, Skipped: step.stage == ducklake.StageCompact && noDuckDB != nil}
		if row.Skipped {
			rows, skipped = append(rows, row), append(skipped, row.Step)
			continue
		}
		step.verb = "checkpoint: " + step.verb
		items, failure := v.run(ctx, t, step)
		row.Items = len(items)
		if rows = append(rows, row); failure != nil {
			err = fmt.Errorf("%s: %w", row.Step, failure)
			break
		}
	}
	if len(skipped) > 0 {
		v.Warn("skipped %s: %v", strings.Join(skipped, ", "), noDuckDB)
	}
	header := map[bool]string{false: ">DONE", true: ">WOULD DO"}[v.dryRun]
	return errors.Join(err, cmdkit.EmitRows(v.App, rows, []string{"STEP", header}, func(r checkpointRow) []string {
		if r.Skipped {
			return []string{r.Step, "skipped"}
		}
		return []string{r.Step, cmdkit.Number(int64(r.Items))}
	}))
}
