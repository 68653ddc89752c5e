package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/restore"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

func (a *app) queryFlags(cmd *cobra.Command, query *archive.Query) {
	cmd.Flags().TextVar(&query.Match, "match", &query.Match, "only the records that this `GLOB` names, as for a hold")
	a.TimeFlag(cmd, &query.From, "from", "only records from this `TIME` on")
	a.UntilFlag(cmd, &query.To, "to", "only records up to this `TIME`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !query.To.IsZero() && query.To.Before(query.From) {
			return retention.Usagef("--to is before --from")
		}
		return nil
	}
}

func (a *app) archiveCatCommand() *cobra.Command {
	var flags archiveFlags
	var query archive.Query
	cmd := &cobra.Command{
		Use: "cat [ARCHIVE...]", Short: "Print archived records as JSON lines, each once and in order",
		Example: `  keeptil archive cat --store events --match "*.thread-7.*" --from 2026-01-01`,
		RunE: func(cmd *cobra.Command, names []string) error {
			flags.focus = session.FocusOn(query)
			return a.readArchives(cmd.Context(), flags, names, func(_ *engine.Engine, catalog archive.Catalog) error {
				return a.cat(cmd.Context(), catalog, query)
			})
		},
	}
	flags.addStore(cmd)
	flags.addIdentity(cmd)
	a.queryFlags(cmd, &query)
	return cmd
}

func (a *app) cat(ctx context.Context, catalog archive.Catalog, query archive.Query) error {
	answer, err := catalog.Search(ctx, query)
	if err != nil {
		return err
	}
	defer answer.Close()
	a.Emitted = true
	out := bufio.NewWriter(a.Stdout)
	terminal := cmdkit.IsTerminal(a.Stdout)
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err = answer.Each(ctx, func(found archive.Found) error {
		line.Reset()
		if err := encoder.Encode(found); err != nil {
			return err
		}
		text := strings.TrimSuffix(line.String(), "\n")
		if terminal { // JSON lets some control characters through
			text = retention.Printable(text)
		}
		_, err := fmt.Fprintln(out, text)
		return err
	})
	if err := errors.Join(err, out.Flush()); err != nil {
		return err
	}
	if answer.Records == 0 {
		a.Log("No record matches.")
	}
	if len(answer.Gaps)+len(answer.Filters)+len(answer.Damaged) == 0 && len(catalog) > 0 {
		a.Log("Found %s. No gap or filter is recorded for this since the oldest segment, of %s.", cmdkit.Plural(answer.Records, "record"), cmdkit.When(catalog[0].FirstArchivedAt()))
	}
	a.showFilters(answer.Caveats)
	return a.showCaveats(answer.Caveats)
}

func (a *app) archiveRestoreCommand() *cobra.Command {
	var flags archiveFlags
	var request restore.Request
	var yes bool
	cmd := &cobra.Command{
		Use: "restore [ARCHIVE...] --store STORE", Short: "Put archived records back, and overwrite nothing",
		Example: `  keeptil archive restore --store history --match "threads/65f1c0ffee0ddba11ad0beef"`,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx := cmd.Context()
			if _, err := a.Confirmation(ctx, yes); err != nil {
				return err
			}
			if !yes {
				request.Confirm = func(records int64) error {
					return a.Ask(ctx, fmt.Sprintf("Put %s back into %s?", cmdkit.Plural(records, "record"), flags.store))
				}
			}
			flags.focus = session.FocusOn(request.Query)
			return a.withStore(ctx, flags.store, func(e *engine.Engine, store policy.Store) error {
				return flags.withCatalog(ctx, e, names, func(catalog archive.Catalog) error {
					request.Store, request.Catalog = store, catalog
					return a.showRestore(restore.Run(ctx, &e.Env, request))
				})
			})
		},
	}
	cmdkit.TextFlag(cmd, &flags.store, "store", "the `STORE` that archived them, and gets them back")
	flags.addIdentity(cmd)
	a.queryFlags(cmd, &request.Query)
	cmdkit.TextFlag(cmd, &request.Into, "into", "the `NAME` of another MongoDB database, or of the stream to make (default: RESTORED_ and the old name)")
	request.Keep = retention.Span(restore.DefaultKeep)
	cmdkit.SingleFlag(cmd, "keep", "the `DURATION` for which the restored data stays (default 7d)", func(text string) error {
		if err := request.Keep.UnmarshalText([]byte(text)); err != nil || !request.Keep.IsZero() {
			return err
		}
		return errors.New("restored data must stay for some time")
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmdkit.Require(cmd, "store")
	return cmd
}

func (a *app) showRestore(report *restore.Report, err error) error {
	if _, refused := errors.AsType[retention.UsageError](err); report == nil || refused && report.Written == 0 {
		return err
	}
	if a.JSON {
		err = errors.Join(err, a.Emit(report))
	} else {
		a.Say("Found %s: %s restored to %s, %s left out because the store has them.",
			cmdkit.Plural(report.Found, "record"), cmdkit.Number(report.Written), report.Store, cmdkit.Number(report.Present))
	}
	a.Notes(a.Stderr, "", report.Notes)
	if report.Written > 0 {
		a.Log("The restored data stays until %s. To keep it longer, place a hold.", cmdkit.When(report.Until))
	}
	a.showFilters(report.Caveats)
	damage := a.showCaveats(report.Caveats)
	if err == nil {
		return damage
	}
	return err
}
