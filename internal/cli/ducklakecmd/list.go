package ducklakecmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/store/ducklake"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

func (v *commands) showCommits(commits []catalog.Commit) error {
	return cmdkit.EmitRows(v.App, commits, []string{">SNAPSHOT", "TIME", ">SCHEMA", "AUTHOR", "MESSAGE", "CHANGES"}, func(c catalog.Commit) []string {
		var changes []string
		for _, kind := range slices.Sorted(maps.Keys(c.Changes)) {
			changes = append(changes, kind+" "+strings.Join(c.Changes[kind], ", "))
		}
		return []string{fmt.Sprint(c.ID), cmdkit.When(c.Time), fmt.Sprint(c.SchemaVersion), cmdkit.OrDash(c.Author, strings.Clone), cmdkit.OrDash(c.Message, strings.Clone), strings.Join(changes, "; ")}
	})
}

func (v *commands) snapshotsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshots", Short: "List the snapshots", Example: "  keeptil ducklake snapshots --catalog lake.ducklake --table orders", Args: cobra.NoArgs,
		RunE: v.reading(func(ctx context.Context, lake *ducklake.Lake) error {
			commits, err := lake.Commits(ctx, catalog.Span{End: catalog.Current}, "", v.table)
			if err != nil {
				return err
			}
			return v.showCommits(commits)
		}),
	}
	cmdkit.TextFlag(cmd, &v.table, "table", "only those that made or changed this `TABLE`, or SCHEMA.TABLE")
	return cmd
}

// barWidth is the largest table's bar, in characters.
const barWidth = 30

func (v *commands) tableInfoCommand() *cobra.Command {
	return v.narrowing(&cobra.Command{
		Use: "table-info", Short: "Show the files and bytes of each table", Example: "  keeptil ducklake table-info --catalog lake.ducklake", Args: cobra.NoArgs,
		RunE: v.reading(func(ctx context.Context, lake *ducklake.Lake) error {
			tables, err := lake.TableInfo(ctx, v.schema, v.table)
			if err != nil {
				return err
			}
			largest := int64(1)
			for _, t := range tables {
				largest = max(largest, t.Bytes+t.DeleteFileBytes)
			}
			// Rounding up shows a table that has anything at all.
			bar := func(block string, bytes int64) string {
				return strings.Repeat(block, int((bytes*barWidth+largest-1)/largest))
			}
			return cmdkit.EmitRows(v.App, tables, []string{"TABLE", ">FILES", ">BYTES", ">DELETE FILES", ">BYTES", "█ DATA  ░ DELETES"}, func(t ducklake.TableInfo) []string {
				return []string{t.Schema + "." + t.Name, cmdkit.Number(t.Files), cmdkit.Size(t.Bytes), cmdkit.Number(t.DeleteFiles), cmdkit.Size(t.DeleteFileBytes), bar("█", t.Bytes) + bar("░", t.DeleteFileBytes)}
			})
		}),
	})
}

func (v *commands) listFilesCommand() *cobra.Command {
	var at ducklake.Moment
	cmd := &cobra.Command{
		Use: "list-files", Short: "List the files of a snapshot", Example: "  keeptil ducklake list-files --catalog lake.ducklake --table orders --snapshot-version 4", Args: cobra.NoArgs,
		RunE: v.reading(func(ctx context.Context, lake *ducklake.Lake) error {
			files, err := lake.ListFiles(ctx, v.schema, v.table, at)
			if err != nil {
				return err
			}
			return cmdkit.EmitRows(v.App, files, []string{"TABLE", "DATA FILE", ">SIZE", "DELETE FILE", ">SIZE"}, func(f ducklake.ListedFile) []string {
				return []string{f.Schema + "." + f.Table, f.Path, cmdkit.Size(f.Bytes), cmdkit.OrDash(f.DeletePath, strings.Clone), cmdkit.OrDash(f.DeleteBytes, cmdkit.Size)}
			})
		}),
	}
	cmd.Flags().Func("snapshot-version", "in the snapshot with this `ID` (default: the newest)", func(text string) error {
		ids, err := verb.ParseVersions(text)
		if len(ids) != 1 {
			return errors.Join(err, errors.New("it must be one snapshot id"))
		}
		at.Version = &ids[0]
		return nil
	})
	v.TimeFlag(cmd, &at.Time, "snapshot-time", "as the lake was at this `TIME`")
	cmd.MarkFlagsMutuallyExclusive("snapshot-version", "snapshot-time")
	return v.narrowing(cmd)
}

func (v *commands) backupCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "backup DIR", Short: "Copy the lake to a new folder in DIR", Example: "  keeptil ducklake backup /backups --catalog lake.ducklake",
		Args: func(_ *cobra.Command, args []string) (err error) {
			if len(args) != 1 || strings.TrimSpace(args[0]) == "" || strings.Contains(args[0], "://") {
				return errors.New("give one local folder to put the backup in")
			}
			dir, err = filepath.Abs(args[0])
			return err
		},
		RunE: v.reading(func(ctx context.Context, lake *ducklake.Lake) error {
			backup, err := lake.Backup(ctx, dir, v.Clock(), v.dryRun)
			if err != nil {
				return err
			}
			return conclude(v, []ducklake.Backup{backup}, nil, func(rows []ducklake.Backup) error {
				return cmdkit.EmitRows(v.App, rows, []string{"CATALOG", ">FILES", ">BYTES"}, func(b ducklake.Backup) []string {
					return []string{b.Catalog, cmdkit.Number(b.Files), cmdkit.Size(b.Bytes)}
				})
			}, "Made", "make", "backup")
		}),
	}
	return v.changing(cmd)
}
