package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
)

func (a *app) storeCommand() *cobra.Command {
	return cmdkit.Group("store", "Look after what keeptil remembers of a store", a.storeRetireCommand())
}

func (a *app) storeRetireCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "retire STORE PLACE --reason TEXT", Short: "Record that a place which keeptil remembers has no data any more",
		Example: `  keeptil store retire lake analytics --reason "The bucket was deleted"`, Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.retirePlace(cmd.Context(), args[0], args[1], reason)
		},
	}
	cmdkit.TextFlag(cmd, &reason, "reason", "what became of its data, as `TEXT` that stays in the audit log")
	cmdkit.Require(cmd, "reason")
	return cmd
}

func (a *app) retirePlace(ctx context.Context, store, place, reason string) error {
	p, err := a.Policy()
	if err != nil {
		return err
	}
	stores, err := p.Select(store)
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		retired, err := e.RetirePlace(ctx, stores[0], place, reason)
		if err != nil {
			return err
		}
		if a.JSON {
			return a.Emit(retired)
		}
		a.Say("Place %s of store %s is retired. keeptil has deleted nothing.", retired.Place, retired.Store)
		return nil
	})
}
