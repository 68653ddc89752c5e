package cmdkit

import (
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// checkNothingLeftBehind keeps a policy whose state was changed to PostgreSQL from starting afresh, without its holds.
func (a *App) checkNothingLeftBehind(ctx context.Context, p *policy.Policy, db *state.DB) error {
	if !db.Shared() || !state.Exists(p.State) {
		return nil
	}
	if begun, err := hasBegun(ctx, db); err != nil || begun {
		return err
	}
	old, err := state.Open(ctx, p.State)
	if moved, ok := errors.AsType[state.MovedError](err); ok {
		return retention.Usagef("%s is empty, and %s was moved to %s; if that move was cut short, finish it with `%s`, and to start afresh, take the file away",
			p.StateName(), p.State, moved.To, a.Again("state", "move"))
	} else if err != nil {
		return err
	}
	defer old.Close()
	if begun, err := hasBegun(ctx, old); err != nil || !begun {
		return err
	}
	return retention.Usagef("%s is empty, and %s has an audit log and perhaps legal holds; bring them along with `%s`, or take the file away to start afresh",
		p.StateName(), p.State, a.Again("state", "move"))
}

func hasBegun(ctx context.Context, db *state.DB) (begun bool, err error) {
	err = db.Read(ctx, func(tx state.Tx) error {
		begun, err = tx.Begun(ctx)
		return err
	})
	return begun, err
}
