package ducklakecmd

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

func (v *commands) checkpointCommand() *cobra.Command {
	var sweep bool
	cmd := &cobra.Command{
		Use: "checkpoint", Short: "Do all the maintenance, by the lake's own options", Args: cobra.NoArgs,
		Example: "  keeptil ducklake set-option expire_older_than \"90 days\" --catalog lake.ducklake\n  keeptil ducklake checkpoint --catalog lake.ducklake",
		RunE:    v.onTarget(func(ctx context.Context, t target) error { return v.checkpoint(ctx, t, sweep) }),
	}
	v.duckdbFlag(cmd)
	cmd.Flags().BoolVar(&sweep, "orphans", false, "also delete orphaned files, which is otherwise done only if the policy has orphans for the lake")
	return v.changing(v.deleting(v.guardingWriters(cmd)))
}

func (v *commands) checkpoint(ctx context.Context, t target, sweep bool) error {
	err := t.Read(ctx, func(lake *ducklake.Lake) error {
		if !lake.HasOption("expire_older_than") {
			v.Log("note: nothing expires until the lake has an age for it: %s", v.again(t, "set-option", "expire_older_than", "90 days"))
		}
		return nil
	})
	if err != nil {
		return err
	}
	rows, err := t.Checkpoint(ctx, sweep)
	var skipped []string
	var noDuckDB error
	for _, row := range rows {
		if row.NoDuckDB != nil {
			skipped = append(skipped, row.Step)
			noDuckDB = row.NoDuckDB
		} else if row.Skipped {
			v.Log("note: orphaned files stay; to delete them too, add --orphans")
		}
	}
	if len(skipped) > 0 {
		v.Warn("The checkpoint skipped %s (%v). Put a duckdb that has the DuckLake extension on PATH, or name it with --duckdb.", strings.Join(skipped, ", "), noDuckDB)
	}
	header := ">DONE"
	if v.dryRun {
		header = ">WOULD DO"
	}
	return errors.Join(err, cmdkit.EmitRows(v.App, rows, []string{"STEP", header}, func(r verb.CheckpointRow) []string {
		if r.Skipped {
			return []string{r.Step, "skipped"}
		}
		return []string{r.Step, cmdkit.Number(int64(r.Items))}
	}))
}
