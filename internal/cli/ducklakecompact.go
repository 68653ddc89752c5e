package cli

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

func (v *lakeVerbs) duckdbFlag(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &v.duckdb, "duckdb", "the `PATH` of a duckdb program that has the DuckLake extension (default: from PATH)")
}

// compactingCommand is a verb that writes Parquet, which DuckDB does for us.
func (v *lakeVerbs) compactingCommand(verb, short, example string, work *ducklake.Compaction) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb, Short: short + " (needs DuckDB)", Example: "  keeptil ducklake " + verb + " --catalog lake.ducklake " + example, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return v.compact(cmd.Context(), verb, *work) },
	}
	v.duckdbFlag(cmd)
	return v.changing(v.narrowing(cmd))
}

func (v *lakeVerbs) mergeCommand() *cobra.Command {
	var merge ducklake.Merge
	cmd := v.compactingCommand("merge-adjacent-files", "Join small files", "--table orders --max-file-size 64MB", &ducklake.Compaction{Merge: &merge})
	cmd.Flags().Func("max-compacted-files", "write at most `N` files for a table", func(text string) (err error) {
		if merge.MaxCompactedFiles, err = strconv.ParseInt(text, 10, 64); err != nil || merge.MaxCompactedFiles < 1 {
			return errors.New("it must be a whole number from 1 up")
		}
		return nil
	})
	sizeFlag := func(into *int64, name, usage string) {
		cmd.Flags().Func(name, usage, func(text string) error {
			err := (*retention.ByteSize)(into).UnmarshalText([]byte(text))
			if err == nil && (*into == 0 && into == &merge.MaxFileSize || merge.MaxFileSize > 0 && merge.MinFileSize >= merge.MaxFileSize) {
				err = errors.New("--max-file-size must be above --min-file-size, and above 0")
			}
			return err
		})
	}
	sizeFlag(&merge.MinFileSize, "min-file-size", "leave out files under this `SIZE`")
	sizeFlag(&merge.MaxFileSize, "max-file-size", "leave out files of this `SIZE` or more")
	return cmd
}

func (v *lakeVerbs) rewriteCommand() *cobra.Command {
	var rewrite ducklake.Rewrite
	cmd := v.compactingCommand("rewrite-data-files", "Copy files without their deleted rows", "--delete-threshold 0", &ducklake.Compaction{Rewrite: &rewrite})
	cmd.Flags().Func("delete-threshold", "rewrite a file from this `SHARE` of deleted rows on, from 0 to 1 (default: the lake's option, else 0.95)", func(text string) error {
		share, err := ducklake.ParseShare(text)
		rewrite.Threshold = &share
		return err
	})
	return cmd
}

func (v *lakeVerbs) flushCommand() *cobra.Command {
	return v.compactingCommand("flush-inlined-data", "Move rows from the catalog to Parquet files", "--table orders", &ducklake.Compaction{Flush: true})
}

func (v *lakeVerbs) compact(ctx context.Context, verb string, work ducklake.Compaction) error {
	t, err := v.target()
	if err != nil {
		return err
	}
	if err := t.read(ctx, func(lake *ducklake.Lake) error { return lake.CheckNames(ctx, v.schema, v.table) }); err != nil {
		return err
	}
	if _, err := ducklake.FindDuckDB(ctx, t.config.DuckDB); err != nil {
		return err
	}
	var rows []ducklake.Compacted
	work.Schema, work.Table, work.OnResult = v.schema, v.table, func(row ducklake.Compacted) { rows = append(rows, row) }
	items, err := v.run(ctx, t, lakeJob{verb: verb, stage: ducklake.StageCompact, job: ducklake.Job{Compact: &work}})
	for i := 0; v.dryRun && i < len(items); i++ {
		rows = append(rows, ducklake.TableOf(items[i]))
	}
	return conclude(v, rows, err, func(rows []ducklake.Compacted) error {
		return cmdkit.EmitRows(v.App, rows, []string{"SCHEMA", "TABLE", ">FILES READ", ">FILES WRITTEN", ">ROWS FLUSHED"}, func(r ducklake.Compacted) []string {
			return []string{r.Schema, r.Table, cmdkit.OrDash(r.FilesProcessed, cmdkit.Number), cmdkit.OrDash(r.FilesCreated, cmdkit.Number), cmdkit.OrDash(r.RowsFlushed, cmdkit.Number)}
		})
	}, "DuckDB reported", "ask DuckDB for", "compaction")
}
