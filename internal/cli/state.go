package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/audit"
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
	textFlag(move, &from, "from", "the SQLite `FILE`; the default is .keeptil/state.db beside the policy")
	return group("state", "Look after the state: the holds, the leases and the audit log", move)
}

func (a *app) moveState(ctx context.Context, from string) error {
	p, err := a.policy()
	if err != nil {
		return err
	}
	if p.StateURL.IsZero() {
		return retention.Usagef("first change `state` in %s to the postgres:// URL, then run: %s", p.File, a.again("state", "move", "--from", p.State))
	}
	if from == "" {
		from = p.State
	} else if from, err = filepath.Abs(from); err != nil {
		return err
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
	if a.json {
		return a.emit(struct {
			*state.Moved
			Audit audit.Verified `json:"audit"`
		}{moved, verified})
	}
	a.say("Moved %s, %s and %s to %s. The log verifies there.",
		plural(verified.Records, "audit record"), plural(moved.Rows["holds"], "hold"), plural(int64(moved.Plans), "saved plan"), moved.To)
	a.say("%s now refuses to be used. Its item lists and plans are erased. It still has the holds and memos, so delete its folder once no policy points to it.", from)
	a.warnOfSharedKey(p)
	return nil
}

func (a *app) warnOfSharedKey(p *policy.Policy) {
	if !p.StateURL.IsZero() && p.Audit.SigningKey == "" {
		a.warn("with no audit.signing_key, the key is kept in the state's database, where whoever can rewrite the log can also sign it")
	}
}

// checkNothingLeftBehind keeps a policy whose state was changed to PostgreSQL from starting afresh, without its holds.
func (a *app) checkNothingLeftBehind(ctx context.Context, p *policy.Policy, db *state.DB) error {
	if !db.Shared() || !state.Exists(p.State) {
		return nil
	}
	if begun, err := hasBegun(ctx, db); err != nil || begun {
		return err
	}
	old, err := state.Open(ctx, p.State)
	if moved, ok := errors.AsType[state.MovedError](err); ok {
		return retention.Usagef("%s is empty, and %s was moved to %s; if that move was cut short, finish it with `%s`, and to start afresh, take the file away",
			p.StateName(), p.State, moved.To, a.again("state", "move"))
	} else if err != nil {
		return err
	}
	defer old.Close()
	if begun, err := hasBegun(ctx, old); err != nil || !begun {
		return err
	}
	return retention.Usagef("%s is empty, and %s has an audit log and perhaps legal holds; bring them along with `%s`, or take the file away to start afresh",
		p.StateName(), p.State, a.again("state", "move"))
}

func hasBegun(ctx context.Context, db *state.DB) (begun bool, err error) {
	err = db.Read(ctx, func(tx state.Tx) error {
		begun, err = tx.Begun(ctx)
		return err
	})
	return begun, err
}
