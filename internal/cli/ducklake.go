package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

const catalogVariable = "KEEPTIL_CATALOG"

// lakeVerbs are the ducklake commands, and the flags that they share.
type lakeVerbs struct {
	*app
	// The URLs are read late, since cobra would quote a bad one with its password.
	catalog, s3Endpoint              string
	dataPath, metadataSchema, duckdb string
	schema, table                    string
	ownedPaths, ignoreLakes          []string
	// minAge is nil unless it was given.
	minAge *retention.Duration
	dryRun bool
}

func (a *app) ducklakeCommand() *cobra.Command {
	v := &lakeVerbs{app: a}
	verbs := []*cobra.Command{
		v.expireCommand(), v.cleanupCommand(), v.orphansCommand(), v.checkpointCommand(), v.setOptionCommand(), v.optionsCommand(),
		v.snapshotsCommand(), v.tableInfoCommand(), v.listFilesCommand(), v.backupCommand(), v.mergeCommand(), v.rewriteCommand(), v.flushCommand(),
	}
	cmd := cmdkit.Group("ducklake", "Do one job on a DuckLake, with no policy file", verbs...)
	cmd.Example = "  keeptil ducklake snapshots --catalog lake.ducklake\n  keeptil ducklake expire-snapshots --catalog sqlite:lake.sqlite --older-than 90d --dry-run"
	for _, verb := range verbs {
		cmdkit.TextFlag(verb, &v.catalog, "catalog", "the `CATALOG`: a DuckDB file, sqlite:FILE, postgres://... or mysql://... (default: "+catalogVariable+", else the policy's only lake)")
		cmdkit.TextFlag(verb, &v.dataPath, "data-path", "the data's `PATH` or URL, in place of the one that the catalog records")
		cmdkit.TextFlag(verb, &v.metadataSchema, "metadata-schema", "the `SCHEMA` that has the catalog's tables")
		cmdkit.TextFlag(verb, &v.s3Endpoint, "s3-endpoint", "the `URL` of an S3 server other than Amazon's")
	}
	return cmd
}

// changing adds --dry-run to a verb.
func (v *lakeVerbs) changing(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&v.dryRun, "dry-run", false, "show what would be done, and change nothing")
	return cmd
}

// deleting adds the flags that say which files are the lake's to delete.
func (v *lakeVerbs) deleting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar(&v.ownedPaths, "owned-path", nil, "a folder's `PATH` or URL, outside the data path, whose scheduled files are the lake's to delete")
	cmd.Flags().StringArrayVar(&v.ignoreLakes, "ignore-lake", nil, "the `ID` of another lake that cannot be read, and is gone for good or keeps its files elsewhere")
	return cmd
}

// guardingWriters adds --min-age to a verb.
func (v *lakeVerbs) guardingWriters(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Func("min-age", "the longest `DURATION` of a writer's transaction (default: the policy's min_age, else 1h)", func(text string) error {
		age, err := retention.ParseDuration(text)
		v.minAge = &age
		return err
	})
	return cmd
}

// narrowing adds --schema and --table to a verb.
func (v *lakeVerbs) narrowing(cmd *cobra.Command) *cobra.Command {
	cmdkit.TextFlag(cmd, &v.schema, "schema", "only this `SCHEMA`")
	cmdkit.TextFlag(cmd, &v.table, "table", "only this `TABLE`, or SCHEMA.TABLE")
	return cmd
}

// lakeTarget is the lake that a verb works on.
type lakeTarget struct {
	policy *policy.Policy
	// name is the policy's for the lake, if it has one.
	name   string
	config ducklake.Config
	// orphans is the policy's rule for them, if it has one.
	orphans *ducklake.Cutoff
}

// target starts from the policy's settings for the lake, if it has any, and lets the flags override them.
func (v *lakeVerbs) target() (t lakeTarget, err error) {
	if t.policy, err = v.PolicyOrDefault(); err != nil {
		return t, err
	}
	dir, err := os.Getwd()
	if err != nil {
		return t, err
	}
	given := ducklake.Config{MetadataSchema: v.metadataSchema, Job: ducklake.Job{MinAge: retention.Span(ducklake.DefaultMinAge)}}
	address := cmp.Or(v.catalog, os.Getenv(catalogVariable))
	if address != "" {
		if err := given.Catalog.UnmarshalText([]byte(address)); err != nil {
			return t, retention.Usagef("the catalog: %w", err)
		}
		given.Catalog = given.Catalog.From(dir)
	}
	var names []string
	t.name, t.config = "(ducklake)", given
	for _, store := range t.policy.Stores {
		if config, isLake := store.Config.(*ducklake.Config); isLake && (address == "" || len(store.Unset) == 0 && config.Location() == given.Location()) {
			names, t.name, t.config = append(names, store.Name), store.Name, *config
		}
	}
	switch {
	case address != "":
		t.config.Catalog = given.Catalog
	case len(names) == 0:
		return t, retention.Usagef("name the lake with --catalog or %s", catalogVariable)
	case len(names) > 1:
		return t, retention.Usagef("the policy has several lakes (%s); name one's catalog with --catalog", strings.Join(names, ", "))
	default:
		if _, err := t.policy.Select(names...); err != nil {
			return t, err
		}
	}
	t.orphans = t.config.Job.Orphans
	if err := v.override(&t.config, dir); err != nil {
		return t, retention.UsageError{Err: err}
	}
	secrets := append(t.config.Catalog.Secrets(), t.config.Storage.S3Endpoint.Secrets()...)
	t.policy.Secrets, v.Secrets = append(t.policy.Secrets, secrets...), append(v.Secrets, secrets...)
	return t, nil
}

// override applies the flags to a lake's settings, and leaves of its job only the minimum age.
func (v *lakeVerbs) override(config *ducklake.Config, dir string) error {
	config.MetadataSchema = cmp.Or(v.metadataSchema, config.MetadataSchema)
	config.Job = ducklake.Job{MinAge: *cmp.Or(v.minAge, &config.Job.MinAge)}
	if err := config.SetPaths(v.dataPath, v.duckdb, dir); err != nil {
		return fmt.Errorf("--data-path: %w", err)
	}
	if err := config.AddOwnedPaths(v.ownedPaths, dir); err != nil {
		return fmt.Errorf("--owned-path: %w", err)
	}
	for _, text := range v.ignoreLakes {
		var id ducklake.LakeID
		if err := id.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("--ignore-lake: %w", err)
		}
		config.IgnoreLakes = append(slices.Clip(config.IgnoreLakes), id)
	}
	if v.s3Endpoint == "" {
		return nil
	}
	return config.Storage.S3Endpoint.UnmarshalText([]byte(v.s3Endpoint))
}

func (t lakeTarget) read(ctx context.Context, work func(*ducklake.Lake) error) error {
	lake, err := t.config.OpenLake(ctx, false)
	if err != nil {
		return err
	}
	return errors.Join(work(lake), lake.Close())
}

// reading is the RunE of a verb that only reads the lake.
func (v *lakeVerbs) reading(work func(context.Context, *ducklake.Lake) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		t, err := v.target()
		if err != nil {
			return err
		}
		return t.read(cmd.Context(), func(lake *ducklake.Lake) error { return work(cmd.Context(), lake) })
	}
}

// again spells another verb on the same lake, without a password.
func (v *lakeVerbs) again(t lakeTarget, args ...string) string {
	args = append([]string{"ducklake"}, args...)
	catalog := v.catalog
	if catalog != "" && t.config.Catalog.File == "" {
		catalog = t.config.Catalog.WithoutSecrets()
	}
	endpoint := v.s3Endpoint
	if endpoint != "" {
		endpoint = t.config.Storage.S3Endpoint.String()
	}
	for _, flag := range [][2]string{{"--catalog", catalog}, {"--data-path", v.dataPath}, {"--metadata-schema", v.metadataSchema}, {"--s3-endpoint", endpoint}} {
		if flag[1] != "" {
			args = append(args, flag[:]...)
		}
	}
	return v.app.Again(args...)
}
