package lakefscmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/lakefs"
)

type restoredJSON struct {
	Repository string `json:"repository"`
	Branch     string `json:"branch"`
	Head       string `json:"head"`
	Run        string `json:"run"`
}

func restoreBranchCommand(a *cmdkit.App) *cobra.Command {
	var target targetFlags
	var request lakefs.Restore
	cmd := &cobra.Command{
		Use: "restore-branch REPO@BRANCH", Short: "Bring back a branch that keeptil deleted", Args: cobra.MaximumNArgs(1),
		Example: "  keeptil lakefs restore-branch analytics@ci-1042\n  keeptil lakefs restore-branch --repo analytics --branch ci-1042 --as ci-1042-again",
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, arg := range args {
				// lakectl writes lakefs://REPO/BRANCH. Neither name can hold a / or an @.
				arg = strings.Replace(strings.TrimSuffix(strings.TrimPrefix(arg, scheme), "/"), "/", "@", 1)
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
			return restoreBranch(a, cmd, target, request)
		},
	}
	target.addTo(cmd)
	cmdkit.TextFlag(cmd, &request.Branch, "branch", "the deleted `BRANCH`")
	cmdkit.TextFlag(cmd, &request.As, "as", "give it another `NAME`")
	cmdkit.TextFlag(cmd, &request.Head, "head", "the `COMMIT` that an audit record gives, in place of the head at its latest deletion")
	cmd.Flags().BoolVar(&request.Partial, "partial", false, "go ahead although some of its data has been collected")
	return cmd
}

func restoreBranch(a *cmdkit.App, cmd *cobra.Command, target targetFlags, request lakefs.Restore) error {
	p, store, config, err := storeFor(a, target)
	if err != nil {
		return err
	}
	config.GC = nil
	config.Restore = &request
	store[0].Limits = retention.Limits{}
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
		restored.Run = report.Run
		if a.JSON {
			return a.Emit(restored)
		}
		a.Say("Restored %s@%s at commit %s.", restored.Repository, restored.Branch, restored.Head)
		return nil
	})
}
