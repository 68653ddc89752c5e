package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// olderThanFlag adds --older-than, of which the verb needs either it or another flag.
func (v *lakeVerbs) olderThanFlag(cmd *cobra.Command, into *ducklake.Cutoff, other string) {
	cmd.Flags().Func("older-than", "only what is older than this `TIME` or duration: 2026-01-31, now, 90d", func(text string) error {
		age, notAge := retention.ParseDuration(text)
		if notAge == nil {
			*into = ducklake.Cutoff{Age: &age}
			return nil
		}
		if word := strings.TrimSpace(text); strings.HasPrefix(word, "-") || strings.HasPrefix(word, "+") {
			return notAge // a sign could be meant either way
		}
		at, notTime := v.ParseTime(text)
		if *into = (ducklake.Cutoff{At: at}); notTime != nil {
			return fmt.Errorf("%w, and %w", notTime, notAge)
		}
		return nil
	})
	cmd.MarkFlagsOneRequired("older-than", other)
	cmd.MarkFlagsMutuallyExclusive("older-than", other)
}

func parseVersions(text string) (ids []int64, err error) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		id, err := strconv.ParseUint(word, 10, 63)
		if err != nil {
			return nil, fmt.Errorf("%q is not a snapshot id", word)
		}
		ids = append(ids, int64(id))
	}
	if len(ids) == 0 {
		err = errors.New("it lists no snapshot")
	}
	return ids, err
}

func (v *lakeVerbs) expireCommand() *cobra.Command {
	var expiry ducklake.Expiry
	cmd := &cobra.Command{
		Use: "expire-snapshots", Short: "Expire snapshots, and schedule the files that only they used", Args: cobra.NoArgs,
		Example: "  keeptil ducklake expire-snapshots --catalog lake.ducklake --older-than 90d --dry-run\n  keeptil ducklake expire-snapshots --versions 1,2,5",
		RunE:    func(cmd *cobra.Command, _ []string) error { return v.expire(cmd.Context(), expiry) },
	}
	cmd.Flags().Func("versions", "only the snapshots with these `IDS`, such as 1,2,5", func(text string) error {
		ids, err := parseVersions(text)
		expiry.Versions = append(expiry.Versions, ids...)
		return err
	})
	v.olderThanFlag(cmd, &expiry.OlderThan, "versions")
	return v.changing(v.guardingWriters(cmd))
}

func (v *lakeVerbs) expire(ctx context.Context, expiry ducklake.Expiry) error {
	t, err := v.target()
	if err != nil {
		return err
	}
	var commits []catalog.Commit
	items, err := v.run(ctx, t, lakeJob{
		verb: "expire-snapshots", stage: ducklake.StageSnapshots, job: ducklake.Job{Expire: &expiry},
		// Once they have expired, nothing is left to describe them.
		planned: func(due []retention.Item) error {
			return t.read(ctx, func(lake *ducklake.Lake) (err error) {
				commits, err = lake.Commits(ctx, catalog.Span{Begin: ducklake.SnapshotID(due[0]), End: ducklake.SnapshotID(due[len(due)-1]) + 1}, "", "")
				return err
			})
		},
	})
	commits = slices.DeleteFunc(commits, func(c catalog.Commit) bool {
		_, expired := slices.BinarySearchFunc(items, c.ID, func(item retention.Item, id int64) int { return int(ducklake.SnapshotID(item) - id) })
		return !expired
	})
	if err = conclude(v, commits, err, v.showCommits, "Expired", "expire", "snapshot"); err == nil && len(commits) > 0 && !v.dryRun {
		v.Log("No file was deleted. To delete those that are now scheduled, once running queries have had time to end:")
		v.Log("  %s", v.again(t, "cleanup-old-files", "--older-than", "2d"))
	}
	return err
}

func (v *lakeVerbs) cleanupCommand() *cobra.Command {
	return v.deletingCommand("cleanup-old-files", "Delete the files that are scheduled for deletion", ducklake.StageFiles,
		func(cutoff *ducklake.Cutoff) ducklake.Job { return ducklake.Job{Cleanup: cutoff} })
}

func (v *lakeVerbs) orphansCommand() *cobra.Command {
	cmd := v.deletingCommand("delete-orphaned-files", "Delete the Parquet files under the data path that the catalog does not name", ducklake.StageOrphans,
		func(cutoff *ducklake.Cutoff) ducklake.Job { return ducklake.Job{Orphans: cutoff} })
	return v.guardingWriters(cmd)
}

type pathRow struct {
	Path  string `json:"path"`
	Bytes int64  `json:"-"`
}

func (v *lakeVerbs) deletingCommand(verb, short, stage string, job func(*ducklake.Cutoff) ducklake.Job) *cobra.Command {
	var cutoff ducklake.Cutoff
	var all bool
	cmd := &cobra.Command{
		Use: verb, Short: short, Args: cobra.NoArgs,
		Example: fmt.Sprintf("  keeptil ducklake %s --catalog lake.ducklake --older-than 7d\n  keeptil ducklake %[1]s --all --dry-run", verb),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cutoff.All = all; cutoff == (ducklake.Cutoff{}) {
				return retention.Usagef("give --older-than or --all")
			}
			return v.deleteFiles(cmd.Context(), lakeJob{verb: verb, stage: stage, job: job(&cutoff)})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "whatever their age")
	v.olderThanFlag(cmd, &cutoff, "all")
	return v.changing(v.deleting(cmd))
}

func (v *lakeVerbs) deleteFiles(ctx context.Context, job lakeJob) error {
	t, err := v.target()
	if err != nil {
		return err
	}
	var shorten func(string) string
	if err := t.read(ctx, func(lake *ducklake.Lake) error { shorten = lake.Shorten; return nil }); err != nil {
		return err
	}
	items, err := v.run(ctx, t, job)
	rows := make([]pathRow, len(items))
	for i, item := range items {
		rows[i] = pathRow{shorten(string(item.ID)), *item.Bytes}
	}
	return conclude(v, rows, err, func(rows []pathRow) error {
		return cmdkit.EmitRows(v.App, rows, []string{"PATH", ">SIZE"}, func(r pathRow) []string { return []string{r.Path, cmdkit.Size(r.Bytes)} })
	}, "Deleted", "delete", "file")
}
