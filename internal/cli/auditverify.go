package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/erasure"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

type verifyFlags struct {
	checkpoints         []string
	export, bundle, key string
}

type unverifiedJSON struct {
	OK    bool   `json:"ok"`
	Error string `json:"error"`
}

func (a *app) auditVerifyCommand() *cobra.Command {
	var flags verifyFlags
	cmd := &cobra.Command{
		Use: "verify", Short: "Check that no record was edited, dropped or moved, and that the holds agree with the log",
		Example: "  keeptil audit verify\n  keeptil audit verify --checkpoint monday.json\n  keeptil audit verify --export audit.json --key audit.pub\n  keeptil audit verify --bundle evidence.html --key audit.pub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.bundle != "" {
				return a.unverified(a.verifyBundle(flags))
			}
			result, err := a.verifyLog(cmd.Context(), flags)
			if err != nil {
				return a.unverified(err)
			}
			if a.JSON {
				return a.Emit(result)
			}
			a.printVerified(result)
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&flags.checkpoints, "checkpoint", nil, "also check that the log extends the one exported to `FILE`")
	cmdkit.TextFlag(cmd, &flags.export, "export", "check the exported log in `FILE`, with no state")
	cmdkit.TextFlag(cmd, &flags.key, "key", "the `PUBLIC` key as audit key prints it, or a file with it")
	cmdkit.TextFlag(cmd, &flags.bundle, "bundle", "check the evidence or receipt that was written to `FILE`, with no state")
	cmd.MarkFlagsMutuallyExclusive("bundle", "export")
	cmd.MarkFlagsMutuallyExclusive("bundle", "checkpoint")
	return cmd
}

func (a *app) printVerified(result audit.Verified) {
	verdict := "The audit log verifies: " + cmdkit.Plural(result.Records, "record") + "."
	if result.Checkpoints == 0 {
		verdict += " To check also that no record is missing at its end, give --checkpoint."
	}
	a.Say("%s", verdict)
	if len(result.RetiredKeys) > 0 {
		a.Say("Its key has been rotated, and is now %s", result.PublicKey)
	}
	if a.Verbose {
		a.Say("Its root is %s.", result.Root)
		a.Say("To catch a log that was cut short, keep `keeptil audit export --checkpoint-only` elsewhere, and give it as --checkpoint.")
	}
}

// unverified passes an error on. With --json, it first prints {"ok": false} if the error is a failed verification.
func (a *app) unverified(err error) error {
	if _, unverified := errors.AsType[audit.VerifyError](err); unverified && a.JSON {
		return errors.Join(err, a.Emit(unverifiedJSON{Error: err.Error()}))
	}
	return err
}

type bundleJSON struct {
	OK bool `json:"ok"`
	obligation.Evidence
}

func (a *app) verifyBundle(flags verifyFlags) error {
	key, err := readPublicKey(flags.key)
	if err != nil {
		return err
	}
	if key == "" {
		return retention.Usagef("--bundle needs --key: whoever could change the file could change the key inside it")
	}
	file, err := readText(flags.bundle)
	if err != nil {
		return retention.UsageError{Err: err}
	}
	evidence, err := obligation.Verify(file, key)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.Emit(bundleJSON{true, evidence})
	}
	a.Say("The bundle verifies. It was made at %s by %s, and says:", cmdkit.When(evidence.Time), evidence.Actor)
	if evidence.Receipt != nil {
		var receipt erasure.Report
		err := json.Unmarshal(evidence.Receipt, &receipt)
		a.printRequest(a.Stdout, receipt)
		return err
	}
	for _, request := range evidence.Erasures {
		a.Say("  erasure %s: %s", request.Name, request.Status)
	}
	for _, o := range evidence.Obligations {
		a.Line(a.Stdout, verdictStyles[o.Verdict], "  "+o.Name+": "+o.Verdict.Words())
		if o.Verdict != obligation.Met {
			a.Say("    %s", o.Reason)
		}
	}
	if evidence.Offline {
		a.Say("No store was looked at.")
	}
	if evidence.Period == nil {
		return nil
	}
	a.sayWhenVerified(evidence.Period)
	a.FirstFew(a.Stdout, "  ", storekit.Map(evidence.Period.Breaches, breachLine))
	if evidence.Period.Unlisted > 0 {
		a.Say("  It counts %s more.", cmdkit.Number(int64(evidence.Period.Unlisted)))
	}
	return nil
}

func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}

func (a *app) verifyLog(ctx context.Context, flags verifyFlags) (result audit.Verified, err error) {
	key, err := readPublicKey(flags.key)
	if err != nil {
		return result, err
	}
	var earlier [][]byte
	for _, path := range flags.checkpoints {
		export, err := readExport(path)
		if err != nil {
			return result, err
		}
		earlier = append(earlier, []byte(export.Checkpoint))
	}
	if flags.export == "" {
		err = a.withLog(ctx, key, func(tx state.Tx, key string) error {
			result, err = audit.Verify(ctx, tx, key, earlier)
			return err
		})
		return result, err
	}
	if key == "" {
		return result, retention.Usagef("--export needs --key: whoever could change the file could change the key inside it")
	}
	export, err := readExport(flags.export)
	if err != nil {
		return result, err
	}
	return export.Verify(key, earlier)
}

func readPublicKey(given string) (string, error) {
	if given == "" || strings.HasPrefix(strings.TrimSpace(given), "keeptil-audit+") {
		return strings.TrimSpace(given), nil
	}
	text, err := readText(given)
	if err != nil {
		return "", retention.Usagef("--key is neither a public key nor a file that can be read")
	} else if len(bytes.TrimSpace(text)) == 0 {
		return "", retention.Usagef("%s is empty", given)
	}
	return string(bytes.TrimSpace(text)), nil
}
