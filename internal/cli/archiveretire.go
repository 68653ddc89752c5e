package cli

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/engine"
)

func (a *app) archiveRetireCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "retire ARCHIVE --reason TEXT", Short: "Record that an archive which has left the policy has no data any more",
		Example: `  keeptil archive retire cold --reason "The bucket was deleted"`, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.policy()
			if err != nil {
				return err
			}
			return a.withEngine(cmd.Context(), p, func(e *engine.Engine) error {
				retired, err := e.RetireArchive(cmd.Context(), args[0], reason)
				if err != nil {
					return err
				}
				if a.json {
					return a.emit(retired)
				}
				a.say("Archive %s is retired, with %s. keeptil has deleted no file.", retired.Archive, plural(retired.Segments, "segment"))
				return nil
			})
		},
	}
	textFlag(cmd, &reason, "reason", "what became of its data, as `TEXT` that stays in the audit log")
	require(cmd, "reason")
	return cmd
}
