package lakefscmd

import (
	"cmp"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

type gcFlags struct {
	targetFlags
	retention, grace    *retention.Duration
	tags                lakefs.Tags
	localRoot, region   string
	s3Endpoint          config.URL
	ignored             retention.Globs
	dryRun, yes, listed bool
}

func gcCommand(a *cmdkit.App) *cobra.Command {
	var flags gcFlags
	cmd := &cobra.Command{
		Use: "gc --repo R", Short: "Delete the files in storage that nothing reaches any more", Args: cobra.NoArgs,
		Example: "  keeptil lakefs gc --repo analytics --dry-run\n  keeptil lakefs gc --repo analytics --retention 21d --local-root ~/lakefs/data/block --yes",
		RunE:    func(cmd *cobra.Command, _ []string) error { return runGC(a, cmd, flags) },
	}
	flags.addTo(cmd)
	cmdkit.Require(cmd, "repo")
	duration := func(into **retention.Duration) func(string) error {
		return func(text string) error {
			*into = new(retention.Duration)
			return (*into).UnmarshalText([]byte(text))
		}
	}
	cmd.Flags().Func("retention", "keep history for this `DURATION`, in place of the repository's GC rules", duration(&flags.retention))
	cmd.Flags().Func("grace", "touch no file younger than this `DURATION` (default 25h)", duration(&flags.grace))
	cmd.Flags().Func("tags", "`keep|ignore`: whether a tag keeps its data (default keep)", func(text string) error { return flags.tags.UnmarshalText([]byte(text)) })
	cmdkit.TextFlag(cmd, &flags.localRoot, "local-root", "the `FOLDER` of the server's local blockstore")
	cmd.Flags().Func("s3-endpoint", "the `URL` of an S3 server other than Amazon's", func(text string) error { return flags.s3Endpoint.UnmarshalText([]byte(text)) })
	cmdkit.TextFlag(cmd, &flags.region, "region", "the S3 `REGION`")
	cmd.Flags().Func("ignore-references-from", "do not read the repositories that this `GLOB` matches for addresses in this one; can be repeated", func(text string) error {
		glob, err := retention.ParseGlob(text)
		flags.ignored = append(flags.ignored, glob)
		return err
	})
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show what would go, and delete nothing")
	cmd.Flags().BoolVar(&flags.listed, "list", false, "with --dry-run, list every file")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask first")
	cmd.MarkFlagsMutuallyExclusive("local-root", "s3-endpoint")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "yes")
	return cmd
}

// applyTo lets each flag replace the one key that it stands for.
func (flags gcFlags) applyTo(store *lakefs.Config) (err error) {
	rule := *cmp.Or(store.GC, &lakefs.GC{AdHoc: true})
	rule.DefaultRetention = cmp.Or(flags.retention, rule.DefaultRetention)
	rule.Grace = cmp.Or(flags.grace, rule.Grace)
	rule.Tags = cmp.Or(flags.tags, rule.Tags)
	rule.AdHoc = rule.AdHoc || flags.retention != nil
	rule.Every = new(retention.Duration) // whoever runs the command wants the files gone now
	store.GC = &rule
	if flags.ignored != nil {
		store.IgnoreReferencesFrom = flags.ignored
	}
	store.Storage.S3Endpoint = cmp.Or(flags.s3Endpoint, store.Storage.S3Endpoint)
	store.Storage.Region = cmp.Or(flags.region, store.Storage.Region)
	if flags.localRoot != "" {
		store.Storage.LocalRoot, err = filepath.Abs(flags.localRoot)
	}
	return err
}

func runGC(a *cmdkit.App, cmd *cobra.Command, flags gcFlags) error {
	if flags.listed && !flags.dryRun {
		return retention.Usagef("--list goes with --dry-run")
	}
	p, store, config, err := storeFor(a, flags.targetFlags)
	if err != nil {
		return err
	}
	a.Secrets = append(a.Secrets, flags.s3Endpoint.Secrets()...)
	if err := flags.applyTo(config); err != nil {
		return err
	}
	a.ShowsNotes = true // they say why a repository has nothing to collect
	ctx := cmd.Context()
	if flags.dryRun {
		return a.WithReadingEngine(ctx, p, func(e *engine.Engine) error {
			plan, err := e.Plan(ctx, engine.PlanRequest{Stores: store, AdHoc: true})
			if err != nil {
				return err
			}
			defer plan.Close()
			return a.DeliverPlan(plan, flags.listed, "")
		})
	}
	confirm, err := a.Confirmation(ctx, flags.yes)
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		report, err := e.Apply(ctx, engine.ApplyRequest{Command: "lakefs gc", Stores: store, AdHoc: true, Confirm: confirm})
		if report == nil {
			return err
		}
		if err := errors.Join(err, a.ShowReport(report)); err != nil {
			return err
		}
		if report.Any(engine.Limited) {
			a.Log("Stopped by a limit of the policy. `%s` says how to approve it.", a.Again("apply", store[0].Name))
		}
		return cmdkit.Outcome(report)
	})
}
