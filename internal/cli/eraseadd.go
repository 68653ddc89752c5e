package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

type eraseAddFlags struct {
	who      []string
	received time.Time
	from     string
	yes      bool
}

func (a *app) eraseAddCommand() *cobra.Command {
	var flags eraseAddFlags
	cmd := &cobra.Command{
		Use: "add (NAME --who ID=VALUE... | --from FILE)", Short: "Record a request, which the next apply carries out",
		Example: "  keeptil erase add ticket-4711 --who email=someone@example.com\n  keeptil erase add --from requests.jsonl --yes",
		Args: func(cmd *cobra.Command, args []string) error {
			if flags.from != "" && len(args) > 0 {
				return errors.New("with --from, the names are in the file")
			}
			if flags.from == "" {
				return cobra.ExactArgs(1)(cmd, args)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return a.eraseAdd(cmd.Context(), args, flags) },
	}
	whoFlag(cmd, &flags.who, "the person has this `ID=VALUE`, such as email=someone@example.com")
	a.TimeFlag(cmd, &flags.received, "received", "the `TIME` at which the person asked, from which the deadline counts (default: now)")
	cmdkit.TextFlag(cmd, &flags.from, "from", "read many requests from `FILE`, as JSON lines; - is stdin")
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask first")
	cmd.MarkFlagsOneRequired("who", "from")
	cmd.MarkFlagsMutuallyExclusive("from", "who")
	cmd.MarkFlagsMutuallyExclusive("from", "received")
	return cmd
}

func (a *app) eraseAdd(ctx context.Context, args []string, flags eraseAddFlags) error {
	p, who, err := a.policyAndWho(flags.who)
	if err != nil {
		return err
	}
	var adding erasure.Adding
	if flags.from == "" {
		adding.Drafts = []erasure.Draft{{Name: args[0], Who: who, Received: flags.received}}
	} else {
		adding.Drafts, err = a.readDrafts(flags.from)
	}
	if err == nil && !flags.yes {
		err = a.CheckCanAsk()
		adding.Confirm = func(reports []erasure.Report) error {
			a.printFound(a.Stderr, reports)
			return a.Ask(ctx, "Record this? The next apply erases it, which cannot be undone.")
		}
	}
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		reports, err := erasure.Add(ctx, &e.Env, adding)
		if err != nil {
			return err
		}
		return a.showAdded(reports, flags)
	})
}

func (a *app) readDrafts(path string) ([]erasure.Draft, error) {
	if path == "-" {
		return erasure.ReadDrafts(a.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	defer file.Close()
	return erasure.ReadDrafts(file)
}

// printFound shows one request place by place, and many in a line each.
func (a *app) printFound(to io.Writer, reports []erasure.Report) {
	if len(reports) > 1 {
		a.Table(to, "", slices.Concat([][]string{requestHeader}, storekit.Map(reports, a.requestCells)))
		return
	}
	a.printPlaces(to, reports[0])
	total := reports[0].Total()
	if total.Erased+total.Held+total.Remaining == 0 && len(reports[0].Failures) == 0 {
		a.Line(to, color.FgYellow, "Nobody was found by these values. Check their spelling; `keeptil find --everywhere` searches all text.")
	}
}

func (a *app) showAdded(reports []erasure.Report, flags eraseAddFlags) (err error) {
	switch {
	case a.JSON && flags.from == "":
		err = a.Emit(reports[0])
	case a.JSON:
		err = a.Emit(reports)
	case flags.yes:
		a.printFound(a.Stdout, reports)
	}
	if err != nil {
		return err
	}
	if !a.JSON && len(reports) == 1 {
		a.Sentence("Request %s is recorded, and due by %s. `%s` carries it out.", reports[0].Name, cmdkit.When(reports[0].Deadline), a.Again("apply"))
	} else if !a.JSON {
		a.Say("%s are recorded. `%s` carries them out.", cmdkit.Plural(int64(len(reports)), "request"), a.Again("apply"))
	}
	for _, report := range reports {
		if report.Waiting != "" {
			a.Warn("Request %s will wait for approval, since %s. Run `%s` to see and approve it.", report.Name, report.Waiting, a.Again("erase", "approve", report.Name))
			err = cmdkit.ExitLimited
		}
	}
	if len(reports[0].Failures) > 0 {
		failure := reports[0].Failures[0]
		return fmt.Errorf("it is recorded, and stays open until store %s can be searched: %s", failure.Store, failure.Error)
	}
	return err
}
