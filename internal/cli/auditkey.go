package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/state"
)

type keysJSON struct {
	PublicKey   string   `json:"public_key"`
	RetiredKeys []string `json:"retired_keys,omitempty"`
}

func (a *app) auditKeyCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "key", Short: "Print the public key that checks the log", Example: "  keeptil audit key > audit.pub\n  keeptil audit key --all", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withLog(cmd.Context(), "", func(tx state.Tx, publicKey string) (err error) {
				keys := []string{publicKey}
				if all {
					keys, err = audit.Keys(cmd.Context(), tx, publicKey)
				}
				if err != nil {
					return err
				}
				if a.JSON {
					return a.Emit(keysJSON{PublicKey: publicKey, RetiredKeys: keys[:len(keys)-1]})
				}
				for _, key := range keys {
					a.Say("%s", key)
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "the retired keys too, oldest first")
	return cmd
}

func (a *app) auditRotateKeyCommand() *cobra.Command {
	var newKey string
	cmd := &cobra.Command{
		Use: "rotate-key", Short: "Retire the signing key, which signs its successor into the log",
		Example: "  keeptil audit rotate-key\n  keeptil audit rotate-key --new-key /run/secrets/audit-2.pem", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.rotateKey(cmd.Context(), config.Secret(newKey)) },
	}
	cmdkit.TextFlag(cmd, &newKey, "new-key", "the `FILE` with the private key that audit.signing_key will give from now on")
	return cmd
}

type rotationJSON struct {
	PublicKey  string `json:"public_key"`
	RetiredKey string `json:"retired_key"`
	Record     int64  `json:"record"`
}

func (a *app) rotateKey(ctx context.Context, newKey config.Secret) error {
	p, err := a.PolicyWithState()
	if err != nil {
		return err
	}
	var handover *audit.Handover
	err = a.WithEngine(ctx, p, func(e *engine.Engine) error {
		handover, err = e.RotateKey(ctx, newKey)
		return err
	})
	if err != nil {
		return err
	}
	if newKey != "" {
		a.Warn("Nothing more can be recorded with the retired key. Set audit.signing_key to the new key, on every machine.")
	}
	if a.JSON {
		return a.Emit(rotationJSON{PublicKey: handover.NewKey, RetiredKey: handover.OldKey, Record: handover.Size})
	}
	a.Say("Record %d of the audit log hands it over to a new key.", handover.Size)
	a.Say("  new:     %s", handover.NewKey)
	a.Say("  retired: %s", handover.OldKey)
	a.Say("Give the new public key to whoever checks the log. Older evidence and exports verify with the retired one.")
	return nil
}
