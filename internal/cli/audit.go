package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

func (a *app) auditCommand() *cobra.Command {
	return cmdkit.Group("audit", "Read, verify and export the audit log", a.auditListCommand(), a.auditVerifyCommand(), a.auditExportCommand(), a.auditKeyCommand(), a.auditRotateKeyCommand())
}

// withLog runs work on one view of the log. It gets the public key that was given, else the log's own.
func (a *app) withLog(ctx context.Context, publicKey string, work func(tx state.Tx, publicKey string) error) error {
	p, err := a.PolicyWithState()
	if err != nil {
		return err
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) error {
		if publicKey != "" {
			return e.State.Read(ctx, func(tx state.Tx) error { return work(tx, publicKey) })
		}
		log, err := audit.Open(ctx, e.State, p.Audit.SigningKey)
		if err != nil {
			return err
		}
		return e.State.Read(ctx, func(tx state.Tx) error {
			inForce, err := log.KeyInForce(ctx, tx)
			if err != nil {
				return err
			}
			return work(tx, inForce)
		})
	})
}

func (a *app) auditListCommand() *cobra.Command {
	var store, run string
	var period retention.Hold
	isWanted := func(r audit.Record) bool {
		return (store == "" || r.Store == store) && (run == "" || r.Run == run) && period.Spans(r.Time)
	}
	cmd := &cobra.Command{
		Use: "list", Short: "List the records, oldest first", Example: "  keeptil audit list --store warehouse --from -7d", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := a.PolicyWithState()
			if err != nil {
				return err
			}
			var records, waiting []audit.Record
			err = a.WithReadingEngine(cmd.Context(), p, func(e *engine.Engine) error {
				return e.State.Read(cmd.Context(), func(tx state.Tx) (err error) {
					waiting, err = audit.AllWaiting(cmd.Context(), tx, "")
					if err != nil {
						return err
					}
					return audit.Each(cmd.Context(), tx, func(r audit.Record) error {
						if isWanted(r) {
							records = append(records, r)
						}
						return nil
					})
				})
			})
			if err != nil {
				return err
			}
			err = cmdkit.EmitRows(a.App, records, []string{">SEQ", "TIME", "TYPE", "ACTOR", "WHAT"}, func(r audit.Record) []string {
				return []string{fmt.Sprint(r.Seq), r.Time.Format(time.RFC3339), string(r.Type), r.Actor, r.Summary()}
			})
			if !a.JSON {
				a.Log("Listed %s.", cmdkit.Plural(int64(len(records)), "record"))
				for _, r := range storekit.Filter(waiting, isWanted) {
					a.Log("Not in the log yet: %s", retention.Printable(r.Summary()))
				}
			}
			return err
		},
	}
	cmdkit.TextFlag(cmd, &store, "store", "only this `STORE`'s records")
	cmdkit.TextFlag(cmd, &run, "run", "only the records of the run with this `ID`")
	a.TimeFlag(cmd, &period.From, "from", "only records from this `TIME` on")
	a.UntilFlag(cmd, &period.To, "to", "only records up to this `TIME`")
	return cmd
}

func (a *app) auditExportCommand() *cobra.Command {
	var checkpointOnly bool
	var out string
	cmd := &cobra.Command{
		Use: "export", Short: "Write the log and its signed checkpoint as JSON, to keep elsewhere",
		Example: "  keeptil audit export --out audit.json\n  keeptil audit export --checkpoint-only > monday.json", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := cmdkit.CheckReplaceable(out, "an audit export", func() bool {
				_, err := readExport(out)
				return err == nil
			})
			if err != nil {
				return err
			}
			return a.withLog(cmd.Context(), "", func(tx state.Tx, publicKey string) error {
				if out == "" {
					a.Emitted = true
					return audit.WriteExport(cmd.Context(), tx, publicKey, !checkpointOnly, a.Stdout)
				}
				file, err := renameio.NewPendingFile(out)
				if err != nil {
					return err
				}
				defer file.Cleanup()
				if err := audit.WriteExport(cmd.Context(), tx, publicKey, !checkpointOnly, file); err != nil {
					return err
				}
				if err := file.CloseAtomicallyReplace(); err != nil {
					return err
				}
				if a.JSON {
					return a.Emit(map[string]string{"file": out})
				}
				a.Log("Wrote %s. Keep it where whoever runs keeptil cannot change it.", out)
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&checkpointOnly, "checkpoint-only", false, "leave the records out; the checkpoint alone shows a later truncation")
	cmdkit.TextFlag(cmd, &out, "out", "write to `FILE`")
	return cmd
}

func readExport(path string) (audit.Export, error) {
	file, err := os.Open(path)
	if err != nil {
		return audit.Export{}, retention.UsageError{Err: err}
	}
	defer file.Close()
	return audit.ReadExport(file)
}
