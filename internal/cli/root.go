// Package cli is the command line: one file for each command.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

// Process is what a command gets from whoever runs it, apart from the environment and the working directory.
type Process struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Clock          retention.Clock
}

// app is one run of one command.
type app struct {
	Process
	file      string
	fileGiven bool
	json      bool
	// started is set once the command line has been understood.
	started bool
	// emitted is set once stdout has its JSON.
	emitted bool
	// unwritten is why a line did not get to stdout.
	unwritten error
	secrets   config.Scrubber
	bar       progress
}

// Main runs this process's command line, and returns its exit code.
func Main(clock retention.Clock) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		stop() // so that a second signal ends the process
		// Anywhere else, stderr may be a log of JSON lines.
		if isTerminal(os.Stderr) {
			fmt.Fprintln(os.Stderr, "\nStopping. A batch in hand is finished and recorded first; Ctrl-C again stops at once.")
		}
	})()
	return Run(ctx, Process{Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Clock: clock})
}

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, process Process) int {
	a := &app{Process: process, secrets: config.SecretsIn(process.Args)}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, process.Args...))
	root.SetIn(process.Stdin)
	root.SetOut(process.Stdout)
	root.SetErr(process.Stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		a.json = a.json || slices.Contains(process.Args, "--json")
		err = retention.Usagef("%w; see `%s --help`", err, cmd.CommandPath())
	}
	return a.exit(cmp.Or(err, a.unwritten))
}

func (a *app) rootCommand() *cobra.Command {
	root := group("keeptil", "Expire, archive and delete data by one policy, and show that it was done",
		a.demoCommand(), a.initCommand(), a.validateCommand(), a.planCommand(), a.applyCommand(), a.holdCommand(),
		a.explainCommand(), a.proveCommand(), a.auditCommand(), a.archiveCommand(), a.serveCommand(), a.stateCommand(), a.workerCommand(),
		a.ducklakeCommand(), a.lakefsCommand(),
	)
	root.Example = "  keeptil demo\n  keeptil plan\n  keeptil apply"
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().StringVarP(&a.file, "file", "f", "keeptil.yaml", "the policy `FILE`")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Cobra would check these later, when an error could no longer be told from a failure.
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		if err := cmd.ValidateFlagGroups(); err != nil {
			return err
		}
		a.started, a.fileGiven = true, cmd.Flags().Changed("file")
		if err := stall.Check(); err != nil {
			return retention.Usagef("%w", err)
		}
		return nil
	}
	a.addHelp(root)
	return root
}

// group is a command that only holds others. Cobra's own would take a misspelt one for a success.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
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
