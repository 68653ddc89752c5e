package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/fatih/color"
	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/session"
)

func (a *app) findCommand() *cobra.Command {
	var who []string
	var out string
	var finding erasure.Finding
	cmd := &cobra.Command{
		Use: "find --who ID=VALUE...", Short: "Count or export a person's records in every store", Args: cobra.NoArgs,
		Example: "  keeptil find --who email=someone@example.com\n  keeptil find --who user=u7 --out export.jsonl\n  keeptil find --who user=u7 --everywhere",
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, values, err := a.policyAndWho(who)
			if err != nil {
				return err
			}
			finding.Who = values
			if err := cmdkit.CheckReplaceable(out, "an export", func() bool { return isExport(out) }); err != nil {
				return err
			}
			return a.WithReadingEngine(cmd.Context(), p, func(e *engine.Engine) error {
				found, err := findInto(cmd.Context(), &e.Env, finding, out)
				if found == nil {
					return err
				}
				if out != "" && err == nil {
					defer a.Log("The records are in %s. No erasure reaches that file, so delete it once it is handed over.", out)
				}
				shown := a.showFound(found, finding.Everywhere)
				return cmp.Or(err, shown)
			})
		},
	}
	whoFlag(cmd, &who, "the person has this `ID=VALUE`, such as email=someone@example.com")
	cmdkit.TextFlag(cmd, &out, "out", "write the records to `FILE`, as JSON lines")
	cmd.Flags().BoolVar(&finding.Everywhere, "everywhere", false, "also search all text in all stores for the values, to show what the policy has missed")
	cmdkit.Require(cmd, "who")
	return cmd
}

func isExport(path string) bool {
	const start = `{"store":`
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, int64(len(start))))
	return err == nil && bytes.Equal(text, []byte(start))
}

// findInto writes the export whole or not at all, and only for its owner to read.
func findInto(ctx context.Context, e *session.Env, finding erasure.Finding, path string) (*erasure.Found, error) {
	if path == "" {
		return erasure.Find(ctx, e, finding)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return nil, err
	}
	defer file.Cleanup()
	buffer := bufio.NewWriter(file)
	lines := json.NewEncoder(buffer)
	lines.SetEscapeHTML(false)
	finding.Export = func(record erasure.Exported) error { return lines.Encode(record) }
	found, err := erasure.Find(ctx, e, finding)
	if err == nil {
		err = buffer.Flush()
	}
	if err != nil {
		return found, err
	}
	return found, file.CloseAtomicallyReplace()
}

func (a *app) showFound(found *erasure.Found, everywhere bool) error {
	if !a.JSON {
		a.printWhereFound(found, everywhere)
	} else if err := a.Emit(found); err != nil {
		return err
	}
	switch {
	case len(found.Failures) > 0:
		return fmt.Errorf("store %s could not be searched, so there may be more: %s", found.Failures[0].Store, found.Failures[0].Error)
	case found.Runaway != "":
		a.Warn("The search stopped learning and may have missed records, since %s. Check that the values are one person's, or raise erasure.limits.", found.Runaway)
		return cmdkit.ExitLimited
	}
	return nil
}

func (a *app) printWhereFound(found *erasure.Found, everywhere bool) {
	rows := [][]string{{"STORE", "PLACE", ">ITEMS", ">HELD"}}
	var items int64
	for _, place := range found.Places {
		items += place.Items
		if place.Items > 0 || a.Verbose {
			rows = append(rows, []string{place.Store, place.Place, cmdkit.Number(place.Items), cmdkit.NumberOrBlank(place.Held)})
		}
	}
	a.SparseTable(a.Stdout, "", rows)
	if len(found.Mentions) > 0 {
		a.Say("The values are in the text of these places. One that is not above needs a `personal` entry:")
		rows = [][]string{{"STORE", "PLACE", ">ITEMS"}}
		for _, place := range found.Mentions {
			rows = append(rows, []string{place.Store, place.Place, cmdkit.Number(place.Items)})
		}
		a.Table(a.Stdout, "", rows)
	} else if everywhere {
		a.Say("No text that was read has the values.")
	}
	a.printScope(a.Stdout, found.Identifiers, found.NotSearched, found.Failures)
	a.printCaveats(a.Stdout, nil, found.NotObserved)
	verdict := "Found " + cmdkit.Plural(items, "item")
	if len(found.Failures) > 0 || found.Runaway != "" {
		verdict += ", but the search is not complete"
	}
	a.Line(a.Stdout, color.Bold, verdict+". Nothing has been changed.")
}
