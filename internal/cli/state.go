package cli

import (
	"context"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

func (a *app) stateCommand() *cobra.Command {
	var from string
	move := &cobra.Command{
		Use: "move", Short: "Move a SQLite state into the PostgreSQL one that the policy names",
		Example: "  keeptil state move\n  keeptil state move --from /var/lib/keeptil/state.db", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.moveState(cmd.Context(), from) },
	}
	cmdkit.TextFlag(move, &from, "from", "the SQLite `FILE`; the default is .keeptil/state.db beside the policy")
	return cmdkit.Group("state", "Look after the state: the holds, the leases and the audit log", move, a.stateRepairCommand())
}

func (a *app) moveState(ctx context.Context, from string) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	if p.StateURL.IsZero() {
		return retention.Usagef("first change `state` in %s to the postgres:// URL, then run: %s", p.File, a.Again("state", "move", "--from", p.State))
	}
	if from == "" {
		from = p.State
	} else {
		from, err = filepath.Abs(from)
		if err != nil {
			return err
		}
	}
	db, err := state.OpenFor(ctx, p)
	if err != nil {
		return err
	}
	defer db.Close()
	var verified audit.Verified
	moved, err := db.MoveFrom(ctx, from, p.Audit.SigningKey == "", func(tx state.Tx) error {
		log, err := audit.OpenIn(ctx, tx, p.Audit.SigningKey)
		if err == nil {
			verified, err = audit.Verify(ctx, tx, log.PublicKey(), nil)
		}
		return err
	})
	if err != nil {
		return err
	}
	if a.JSON {
		return a.Emit(struct {
			*state.Moved
			Audit audit.Verified `json:"audit"`
		}{moved, verified})
	}
	a.Say("Moved %s, %s and %s to %s. The log verifies there.",
		cmdkit.Plural(verified.Records, "audit record"), cmdkit.Plural(moved.Rows["holds"], "hold"), cmdkit.Plural(int64(moved.Plans), "saved plan"), moved.To)
	a.Say("%s now refuses to be used. Its item lists and plans are erased. It still has the holds and memos, so delete its folder once no policy points to it.", from)
	a.warnOfSharedKey(p)
	return nil
}

func (a *app) warnOfSharedKey(p *policy.Policy) {
	if !p.StateURL.IsZero() && p.Audit.SigningKey == "" {
		a.Warn("The audit key will be kept in the state's database, so whoever can rewrite the log can also sign it. Set audit.signing_key.")
	}
}
