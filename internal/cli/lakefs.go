package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

func (a *app) lakefsCommand() *cobra.Command {
	return cmdkit.Group("lakefs", "Do one job on a lakeFS repository, with no policy file", a.lakefsGCCommand(), a.restoreBranchCommand())
}

type lakefsGCFlags struct {
	lakefsTarget
	retention, grace    *retention.Duration
	tags                lakefs.Tags
	localRoot, region   string
	s3Endpoint          config.URL
	ignored             retention.Globs
	dryRun, yes, listed bool
}

func (a *app) lakefsGCCommand() *cobra.Command {
	var flags lakefsGCFlags
	cmd := &cobra.Command{
		Use: "gc --repo R", Short: "Delete the files in storage that nothing reaches any more", Args: cobra.NoArgs,
		Example: "  keeptil lakefs gc --repo analytics --dry-run\n  keeptil lakefs gc --repo analytics --retention 21d --local-root ~/lakefs/data/block --yes",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.lakefsGC(cmd, flags) },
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

func (a *app) lakefsGC(cmd *cobra.Command, flags lakefsGCFlags) error {
	if flags.listed && !flags.dryRun {
		return retention.Usagef("--list goes with --dry-run")
	}
	p, store, config, err := a.lakefsStore(flags.lakefsTarget)
	if err != nil {
		return err
	}
	rule := *cmp.Or(config.GC, &lakefs.GC{AdHoc: true})
	rule.DefaultRetention, rule.Grace, rule.Tags = cmp.Or(flags.retention, rule.DefaultRetention), cmp.Or(flags.grace, rule.Grace), cmp.Or(flags.tags, rule.Tags)
	rule.AdHoc = rule.AdHoc || flags.retention != nil
	config.GC = &rule
	if flags.ignored != nil {
		config.IgnoreReferencesFrom = flags.ignored
	}
	config.Storage.S3Endpoint, config.Storage.Region = cmp.Or(flags.s3Endpoint, config.Storage.S3Endpoint), cmp.Or(flags.region, config.Storage.Region)
	a.Secrets = append(a.Secrets, flags.s3Endpoint.Secrets()...)
	if flags.localRoot != "" {
		if config.Storage.LocalRoot, err = filepath.Abs(flags.localRoot); err != nil {
			return err
		}
	}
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

type restoredJSON struct {
	Repository string `json:"repository"`
	Branch     string `json:"branch"`
	Head       string `json:"head"`
	Run        string `json:"run"`
}

func (a *app) restoreBranchCommand() *cobra.Command {
	var target lakefsTarget
	var request lakefs.Restore
	cmd := &cobra.Command{
		Use: "restore-branch REPO@BRANCH", Short: "Bring back a branch that keeptil deleted", Args: cobra.MaximumNArgs(1),
		Example: "  keeptil lakefs restore-branch analytics@ci-1042\n  keeptil lakefs restore-branch --repo analytics --branch ci-1042 --as ci-1042-again",
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, arg := range args {
				// lakectl writes lakefs://REPO/BRANCH. Neither name can hold a / or an @.
				arg = strings.Replace(strings.TrimSuffix(strings.TrimPrefix(arg, lakefsScheme), "/"), "/", "@", 1)
				repository, branch, both := strings.Cut(arg, "@")
				if !both {
					repository, branch = target.name(), arg
				}
				if request.Branch != "" || target.repository != "" && target.name() != repository {
					return retention.Usagef("the repository or the branch is given twice")
				}
				target.repository, request.Branch = repository, branch
			}
			if target.repository == "" || request.Branch == "" {
				return retention.Usagef("name the branch as REPO@BRANCH, or with --repo and --branch")
			}
			request.As = cmp.Or(request.As, request.Branch)
			return a.restoreBranch(cmd, target, request)
		},
	}
	target.addTo(cmd)
	cmdkit.TextFlag(cmd, &request.Branch, "branch", "the deleted `BRANCH`")
	cmdkit.TextFlag(cmd, &request.As, "as", "give it another `NAME`")
	cmdkit.TextFlag(cmd, &request.Head, "head", "the `COMMIT` that an audit record gives, in place of the head at its latest deletion")
	cmd.Flags().BoolVar(&request.Partial, "partial", false, "go ahead although some of its data has been collected")
	return cmd
}

func (a *app) restoreBranch(cmd *cobra.Command, target lakefsTarget, request lakefs.Restore) error {
	p, store, config, err := a.lakefsStore(target)
	if err != nil {
		return err
	}
	config.GC, config.Restore, store[0].Limits = nil, &request, retention.Limits{}
	return a.WithEngine(cmd.Context(), p, func(e *engine.Engine) error {
		restored := restoredJSON{Repository: target.name(), Branch: request.As}
		report, err := e.Apply(cmd.Context(), engine.ApplyRequest{
			Command: "lakefs restore-branch", Stores: store, AdHoc: true,
			OnDone: func(_ string, done retention.Batch) { restored.Head = done.Facts["head"] },
		})
		if err != nil {
			return err
		}
		result := report.Stores[0]
		a.Notes(a.Stderr, "", result.Notes)
		if result.Status != engine.OK || restored.Head == "" {
			return fmt.Errorf("%s@%s was not restored: %s", target.name(), request.Branch, cmp.Or(result.Error, "its repository is gone"))
		}
		if restored.Run = report.Run; a.JSON {
			return a.Emit(restored)
		}
		a.Say("Restored %s@%s at commit %s.", restored.Repository, restored.Branch, restored.Head)
		return nil
	})
}
