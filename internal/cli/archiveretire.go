package cli

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
)

func (a *app) archiveRetireCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "retire ARCHIVE --reason TEXT", Short: "Record that an archive which has left the policy has no data any more",
		Example: `  keeptil archive retire cold --reason "The bucket was deleted"`, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.Policy()
			if err != nil {
				return err
			}
			return a.WithEngine(cmd.Context(), p, func(e *engine.Engine) error {
				retired, err := e.RetireArchive(cmd.Context(), args[0], reason)
				if err != nil {
					return err
				}
				if a.JSON {
					return a.Emit(retired)
				}
				a.Say("Archive %s is retired, with %s. keeptil has deleted no file.", retired.Archive, cmdkit.Plural(retired.Segments, "segment"))
				return nil
			})
		},
	}
	cmdkit.TextFlag(cmd, &reason, "reason", "what became of its data, as `TEXT` that stays in the audit log")
	cmdkit.Require(cmd, "reason")
	return cmd
}
