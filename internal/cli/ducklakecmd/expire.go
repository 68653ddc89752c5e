package ducklakecmd

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

// olderThanFlag adds --older-than, of which the verb needs either it or another flag.
func (v *commands) olderThanFlag(cmd *cobra.Command, into *keep.Cutoff, other string) {
	cmd.Flags().Func("older-than", "only what is older than this `TIME` or duration: 2026-01-31, now, 90d", func(text string) error {
		age, notAge := retention.ParseDuration(text)
		if notAge == nil {
			*into = keep.Cutoff{Age: &age}
			return nil
		}
		word := strings.TrimSpace(text)
		if strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+") {
			return notAge // a sign could be meant either way
		}
		at, notTime := v.ParseTime(text)
		*into = keep.Cutoff{At: at}
		if notTime != nil {
			return fmt.Errorf("%w, and %w", notTime, notAge)
		}
		return nil
	})
	cmd.MarkFlagsOneRequired("older-than", other)
	cmd.MarkFlagsMutuallyExclusive("older-than", other)
}

func (v *commands) expireCommand() *cobra.Command {
	var expiry ducklake.Expiry
	cmd := &cobra.Command{
		Use: verb.ExpireSnapshots, Short: "Expire snapshots, and schedule the files that only they used", Args: cobra.NoArgs,
		Example: "  keeptil ducklake expire-snapshots --catalog lake.ducklake --older-than 90d --dry-run\n  keeptil ducklake expire-snapshots --versions 1,2,5",
		RunE:    v.onTarget(func(ctx context.Context, t target) error { return v.expire(ctx, t, expiry) }),
	}
	cmd.Flags().Func("versions", "only the snapshots with these `IDS`, such as 1,2,5", func(text string) error {
		ids, err := verb.ParseVersions(text)
		expiry.Versions = append(expiry.Versions, ids...)
		return err
	})
	v.olderThanFlag(cmd, &expiry.OlderThan, "versions")
	return v.changing(v.guardingWriters(cmd))
}

func (v *commands) expire(ctx context.Context, t target, expiry ducklake.Expiry) error {
	commits, err := t.Expire(ctx, expiry)
	err = conclude(v, commits, err, v.showCommits, "Expired", "expire", "snapshot")
	if err == nil && len(commits) > 0 && !v.dryRun {
		v.Log("No file was deleted. To delete those that are now scheduled, once running queries have had time to end:")
		v.Log("  %s", v.again(t, verb.CleanupOldFiles, "--older-than", "2d"))
	}
	return err
}

func (v *commands) cleanupCommand() *cobra.Command {
	return v.deletingCommand(verb.CleanupOldFiles, "Delete the files that are scheduled for deletion")
}

func (v *commands) orphansCommand() *cobra.Command {
	return v.guardingWriters(v.deletingCommand(verb.DeleteOrphans, "Delete the Parquet files under the data path that the catalog does not name"))
}

func (v *commands) deletingCommand(name, short string) *cobra.Command {
	var cutoff keep.Cutoff
	var all bool
	deleteFiles := v.onTarget(func(ctx context.Context, t target) error {
		files, err := t.DeleteFiles(ctx, name, cutoff)
		return conclude(v, files, err, v.showDeleted, "Deleted", "delete", "file")
	})
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		Example: fmt.Sprintf("  keeptil ducklake %s --catalog lake.ducklake --older-than 7d\n  keeptil ducklake %[1]s --all --dry-run", name),
		RunE: func(cmd *cobra.Command, args []string) error {
			cutoff.All = all
			if cutoff == (keep.Cutoff{}) {
				return retention.Usagef("give --older-than or --all")
			}
			return deleteFiles(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "whatever their age")
	v.olderThanFlag(cmd, &cutoff, "all")
	return v.changing(v.deleting(cmd))
}

func (v *commands) showDeleted(files []verb.DeletedFile) error {
	return cmdkit.EmitRows(v.App, files, []string{"PATH", ">SIZE"}, func(f verb.DeletedFile) []string { return []string{f.Path, cmdkit.Size(f.Bytes)} })
}
