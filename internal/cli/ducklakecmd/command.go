// Package ducklakecmd has the flags and the output of the `keeptil ducklake` commands.
package ducklakecmd

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/verb"
)

const catalogVariable = "KEEPTIL_CATALOG"

// commands are the ducklake commands, and the flags that they share.
type commands struct {
	*cmdkit.App
	// The URLs are read late, since cobra would quote a bad one with its password.
	verb.Overrides
	catalog       string
	schema, table string
	dryRun        bool
}

// Command makes the command, with its verbs.
func Command(a *cmdkit.App) *cobra.Command {
	v := &commands{App: a}
	verbs := []*cobra.Command{
		v.expireCommand(), v.cleanupCommand(), v.orphansCommand(), v.checkpointCommand(), v.setOptionCommand(), v.optionsCommand(),
		v.snapshotsCommand(), v.tableInfoCommand(), v.listFilesCommand(), v.backupCommand(), v.mergeCommand(), v.rewriteCommand(), v.flushCommand(),
	}
	cmd := cmdkit.Group("ducklake", "Do one job on a DuckLake, with no policy file", verbs...)
	cmd.Example = "  keeptil ducklake snapshots --catalog lake.ducklake\n  keeptil ducklake expire-snapshots --catalog sqlite:lake.sqlite --older-than 90d --dry-run"
	for _, sub := range verbs {
		cmdkit.TextFlag(sub, &v.catalog, "catalog", "the `CATALOG`: a DuckDB file, sqlite:FILE, a URL, or as in DuckDB's ATTACH (default: "+catalogVariable+", else the policy's only lake)")
		cmdkit.TextFlag(sub, &v.DataPath, "data-path", "the data's `PATH` or URL, in place of the one that the catalog records")
		cmdkit.TextFlag(sub, &v.MetadataSchema, "metadata-schema", "the `SCHEMA` that has the catalog's tables")
		cmdkit.TextFlag(sub, &v.S3Endpoint, "s3-endpoint", "the `URL` of an S3 server other than Amazon's")
	}
	return cmd
}

// changing adds --dry-run to a verb.
func (v *commands) changing(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&v.dryRun, "dry-run", false, "show what would be done, and change nothing")
	return cmd
}

// deleting adds the flags that say which files are the lake's to delete.
func (v *commands) deleting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar(&v.OwnedPaths, "owned-path", nil, "a folder's `PATH` or URL, outside the data path, whose scheduled files are the lake's to delete")
	cmd.Flags().StringArrayVar(&v.IgnoreLakes, "ignore-lake", nil, "the `ID` of another lake that cannot be read, and is gone for good or keeps its files elsewhere")
	return cmd
}

// guardingWriters adds --min-age to a verb.
func (v *commands) guardingWriters(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Func("min-age", "the longest `DURATION` of a writer's transaction (default: the policy's min_age, else 1h)", func(text string) error {
		age, err := retention.ParseDuration(text)
		v.MinAge = &age
		return err
	})
	return cmd
}

// narrowing adds --schema and --table to a verb.
func (v *commands) narrowing(cmd *cobra.Command) *cobra.Command {
	cmdkit.TextFlag(cmd, &v.schema, "schema", "only this `SCHEMA`")
	cmdkit.TextFlag(cmd, &v.table, "table", "only this `TABLE`, or SCHEMA.TABLE")
	return cmd
}
