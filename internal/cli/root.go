// Package cli is the command line: one file for each command.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/cli/ducklakecmd"
	"github.com/keeptil/keeptil/internal/cli/lakefscmd"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

// Process is what a command gets from whoever runs it.
type Process = cmdkit.Process

const defaultPolicy = "keeptil.yaml"

// app is one run of one command.
type app struct {
	*cmdkit.App
	// started is set once the command line has been understood.
	started bool
}

// Main runs this process's command line, and returns its exit code.
func Main(clock retention.Clock) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		stop() // so that a second signal ends the process
		// Anywhere else, stderr may be a log of JSON lines.
		if cmdkit.IsTerminal(os.Stderr) {
			fmt.Fprintln(os.Stderr, "\nStopping. A batch in hand is finished and recorded first; Ctrl-C again stops at once.")
		}
	})()
	return Run(ctx, Process{Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Clock: clock})
}

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, process Process) int {
	return runOn(ctx, process, defaultPolicy)
}

// runOn is Run with the policy that is read where -f is not given.
func runOn(ctx context.Context, process Process, file string) int {
	a := &app{App: cmdkit.New(process, kinds)}
	root := a.rootCommand()
	a.File = file
	root.SetArgs(append([]string{}, process.Args...))
	root.SetIn(process.Stdin)
	root.SetOut(process.Stdout)
	root.SetErr(process.Stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		a.JSON = a.JSON || slices.Contains(process.Args, "--json")
		err = retention.Usagef("%w; see `%s --help`", err, cmd.CommandPath())
	}
	return a.Exit(err)
}

func (a *app) rootCommand() *cobra.Command {
	root := cmdkit.Group("keeptil", "Expire, archive and delete data by one policy, and show that it was done",
		a.demoCommand(), a.initCommand(), a.validateCommand(), a.planCommand(), a.applyCommand(), a.holdCommand(),
		a.eraseCommand(), a.findCommand(), a.explainCommand(), a.proveCommand(), a.auditCommand(), a.archiveCommand(), a.serveCommand(), a.stateCommand(), a.workerCommand(),
		a.storeCommand(), ducklakecmd.Command(a.App), lakefscmd.Command(a.App),
	)
	root.Example = "  keeptil demo\n  keeptil plan\n  keeptil apply"
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().StringVarP(&a.File, "file", "f", defaultPolicy, "the policy `FILE`")
	root.PersistentFlags().BoolVar(&a.JSON, "json", false, "print JSON")
	root.PersistentFlags().BoolVarP(&a.Verbose, "verbose", "v", false, "also print what needs no action: idle rules, notes, sums and methods")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Cobra checks these only after this hook. By then a.started is set, and the error would not count as bad usage.
		if err := cmd.ValidateRequiredFlags(); err != nil {
			return err
		}
		if err := cmd.ValidateFlagGroups(); err != nil {
			return err
		}
		a.started, a.FileGiven = true, cmd.Flags().Changed("file")
		if err := stall.Check(); err != nil {
			return retention.Usagef("%w", err)
		}
		return nil
	}
	a.addHelp(root)
	return root
}
