package ducklakecmd

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

func (v *commands) duckdbFlag(cmd *cobra.Command) {
	cmdkit.TextFlag(cmd, &v.DuckDB, "duckdb", "the `PATH` of a duckdb program that has the DuckLake extension (default: from PATH)")
	cmd.Flags().Func("duckdb-timeout", "stop that program after this `DURATION` on one table (default: the policy's duckdb_timeout, else 1h)", func(text string) error {
		limit, err := retention.ParseDuration(text)
		v.DuckDBTimeout = &limit
		return err
	})
}

// compactingCommand is a verb that writes Parquet, which DuckDB does for us.
func (v *commands) compactingCommand(name, short, example string, work *ducklake.Compaction) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short + " (needs DuckDB)", Example: "  keeptil ducklake " + name + " --catalog lake.ducklake " + example, Args: cobra.NoArgs,
		RunE: v.onTarget(func(ctx context.Context, t target) error { return v.compact(ctx, t, name, *work) }),
	}
	v.duckdbFlag(cmd)
	return v.changing(v.narrowing(cmd))
}

func (v *commands) mergeCommand() *cobra.Command {
	var merge ducklake.Merge
	cmd := v.compactingCommand(verb.MergeFiles, "Join small files", "--table orders --max-file-size 64MB", &ducklake.Compaction{Merge: &merge})
	cmd.Flags().Func("max-compacted-files", "write at most `N` files for a table", func(text string) (err error) {
		merge.MaxCompactedFiles, err = strconv.ParseInt(text, 10, 64)
		if err != nil || merge.MaxCompactedFiles < 1 {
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

func (v *commands) rewriteCommand() *cobra.Command {
	var rewrite ducklake.Rewrite
	cmd := v.compactingCommand(verb.RewriteFiles, "Copy files without their deleted rows", "--delete-threshold 0", &ducklake.Compaction{Rewrite: &rewrite})
	cmd.Flags().Func("delete-threshold", "rewrite a file from this `SHARE` of deleted rows on, from 0 to 1 (default: the lake's option, else 0.95)", func(text string) error {
		share, err := ducklake.ParseShare(text)
		rewrite.Threshold = &share
		return err
	})
	return cmd
}

func (v *commands) flushCommand() *cobra.Command {
	return v.compactingCommand(verb.FlushInlined, "Move rows from the catalog to Parquet files", "--table orders", &ducklake.Compaction{Flush: true})
}

func (v *commands) compact(ctx context.Context, t target, name string, work ducklake.Compaction) error {
	work.Schema, work.Table = v.schema, v.table
	rows, err := t.Compact(ctx, name, work)
	return conclude(v, rows, err, func(rows []ducklake.Compacted) error {
		return cmdkit.EmitRows(v.App, rows, []string{"SCHEMA", "TABLE", ">FILES READ", ">FILES WRITTEN", ">ROWS FLUSHED"}, func(r ducklake.Compacted) []string {
			return []string{r.Schema, r.Table, cmdkit.OrDash(r.FilesProcessed, cmdkit.Number), cmdkit.OrDash(r.FilesCreated, cmdkit.Number), cmdkit.OrDash(r.RowsFlushed, cmdkit.Number)}
		})
	}, "DuckDB reported", "ask DuckDB for", "compaction")
}
