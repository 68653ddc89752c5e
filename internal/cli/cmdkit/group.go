package cmdkit

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/retention"
)

// Group is a command that only holds others. With a misspelt one it fails, where cobra would print the help and exit with 0.
func Group(name, short string, commands ...*cobra.Command) *cobra.Command {
	var names []string
	for _, command := range commands {
		names = append(names, command.Name())
	}
	cmd := &cobra.Command{
		Use: name, Short: short,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q%s", args[0], retention.Suggest(args[0], names))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(cmd.ErrOrStderr())
			if err := cmd.Help(); err != nil {
				return err
			}
			return retention.Usagef("give one of the commands above")
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}
