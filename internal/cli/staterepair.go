package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

func (a *app) stateRepairCommand() *cobra.Command {
	var request session.RepairRequest
	var patterns []string
	cmd := &cobra.Command{
		Use: "repair", Short: "Put the holds' rows back as the signed audit log has them",
		Example: "  keeptil state repair\n  keeptil state repair --match 'chat:42:*'", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range patterns {
				pattern, err := retention.ParsePattern(text)
				if err != nil {
					return retention.Usagef("--match: %w", err)
				}
				request.Patterns = append(request.Patterns, pattern)
			}
			return a.repairState(cmd.Context(), request)
		},
	}
	cmd.Flags().StringArrayVar(&patterns, "match", nil, "a `PATTERN` that a row has lost; it is used only if the log confirms it")
	cmd.Flags().BoolVar(&request.DropUnknown, "drop-unknown", false, "delete the rows of which the log has no record")
	return cmd
}

func (a *app) repairState(ctx context.Context, request session.RepairRequest) error {
	p, err := a.PolicyWithState()
	if err != nil {
		return err
	}
	var report *session.RepairReport
	err = a.WithEngine(ctx, p, func(e *engine.Engine) error {
		report, err = e.RepairHolds(ctx, request)
		return err
	})
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.Emit(report)
	} else {
		a.printRepair(report)
	}
	if err == nil && len(report.Left) > 0 {
		return cmdkit.ExitEvidence
	}
	return err
}

func (a *app) printRepair(report *session.RepairReport) {
	for _, d := range report.Repaired {
		a.Say("Repaired: %s.", d)
	}
	for _, d := range report.Left {
		a.Say("Not repaired: %s. %s", d, repairAdvice(d))
	}
	if len(report.Left) == 0 {
		a.Say("The holds' rows agree with the audit log.")
	}
}

func repairAdvice(d audit.Disagreement) string {
	switch {
	case d.Signed == nil:
		return "If such a hold should be in force, place it with `keeptil hold add`. Then give --drop-unknown."
	case d.LacksOnlyPattern():
		return "The log has only a digest of its pattern, so give that with --match."
	}
	return "The log cannot give back its " + strings.Join(d.Lost, " and ") + ". Restore the state from a backup, or place the hold anew under another name and release this one."
}
