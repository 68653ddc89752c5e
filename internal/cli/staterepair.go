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
	var memos memoFlags
	cmd := &cobra.Command{
		Use: "repair", Short: "Repair damaged memos, and holds that disagree with the audit log",
		Example: "  keeptil state repair\n  keeptil state repair --match 'chat:42:*'", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range patterns {
				pattern, err := retention.ParsePattern(text)
				if err != nil {
					return retention.Usagef("--match: %w", err)
				}
				request.Patterns = append(request.Patterns, pattern)
			}
			return a.repairState(cmd.Context(), request, memos)
		},
	}
	cmd.Flags().StringArrayVar(&patterns, "match", nil, "a `PATTERN` that a row has lost; it is used only if the log confirms it")
	cmd.Flags().BoolVar(&request.DropUnknown, "drop-unknown", false, "delete the rows of which the log has no record")
	cmd.Flags().BoolVar(&memos.drop, "drop-memos", false, "drop the damaged memos that cannot be rebuilt, and leave doubts")
	cmd.Flags().StringVar(&memos.clear, "clear", "", "end the doubt with this `ID`")
	cmd.Flags().StringVar(&memos.reason, "reason", "", "why the doubt can end, as `TEXT` for the audit log")
	return cmd
}

type memoFlags struct {
	drop          bool
	clear, reason string
}

// repairReport is the answer under --json.
type repairReport struct {
	*session.RepairReport
	Memos *session.MemoRepairReport `json:"memos"`
}

func (a *app) repairState(ctx context.Context, request session.RepairRequest, memos memoFlags) error {
	if (memos.clear == "") != (strings.TrimSpace(memos.reason) == "") {
		return retention.Usagef("--clear and --reason go together")
	}
	p, err := a.PolicyWithState()
	if err != nil {
		return err
	}
	var report repairReport
	err = a.WithEngine(ctx, p, func(e *engine.Engine) error {
		report.RepairReport, err = e.RepairHolds(ctx, request)
		if err == nil && memos.clear != "" {
			err = e.ClearDoubt(ctx, memos.clear, memos.reason)
		}
		if err == nil {
			report.Memos, err = e.RepairMemos(ctx, session.MemoRepairRequest{Kinds: a.Kinds, Drop: memos.drop})
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.Emit(report)
	} else {
		a.printRepair(report.RepairReport)
		a.printMemoRepair(report.Memos)
	}
	if err == nil && len(report.Left)+len(report.Memos.Left)+len(report.Memos.Doubts) > 0 {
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
