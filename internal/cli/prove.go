package cli

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/inspect"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

type proveFlags struct {
	offline  bool
	names    bool
	out      string
	from, to time.Time
}

func (a *app) proveCommand() *cobra.Command {
	var flags proveFlags
	cmd := &cobra.Command{
		Use: "prove", Short: "Show that data is gone in time, and kept long enough", Args: cobra.NoArgs,
		Example: "  keeptil prove\n  keeptil prove --offline\n  keeptil prove --out evidence.html --from 2026-01-01 --to 2026-12-31",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.prove(cmd.Context(), flags) },
	}
	cmd.Flags().BoolVar(&flags.offline, "offline", false, "do the arithmetic from the policy alone, with no secrets")
	cmdkit.TextFlag(cmd, &flags.out, "out", "write signed evidence to `FILE`: a page if it ends in .html, else JSON")
	cmd.Flags().BoolVar(&flags.names, "names", false, "name the items in the evidence, which otherwise has their digests")
	a.TimeFlag(cmd, &flags.from, "from", "list past breaches from this `TIME` on")
	a.UntilFlag(cmd, &flags.to, "to", "list past breaches up to this `TIME`")
	cmd.MarkFlagsMutuallyExclusive("offline", "from")
	cmd.MarkFlagsMutuallyExclusive("offline", "to")
	return cmd
}

func (a *app) policyToProve(flags proveFlags) (*policy.Policy, error) {
	p, err := a.Policy()
	if incomplete, ok := errors.AsType[policy.IncompleteError](err); ok && flags.offline && flags.out == "" {
		p, err = incomplete.Policy, nil
	}
	switch {
	case err != nil:
		return nil, err
	case len(p.Obligations) == 0 && len(p.Identifiers()) > 0 && !flags.offline:
		return p, nil // the deadlines of erasures are still to be checked
	case len(p.Obligations) == 0:
		return nil, retention.Usagef("%s has no obligations, so there is nothing to prove; add one such as: obligations: [{name: logs, covers: [%s], gone_within: 1y}]", p.File, p.Stores[0].Name)
	case flags.offline:
		return p, nil
	}
	var contacted []string
	for _, subject := range obligation.Subjects(p) {
		contacted = append(contacted, subject.Store.Name)
	}
	_, err = p.Select(contacted...)
	return p, err
}

func (a *app) prove(ctx context.Context, flags proveFlags) error {
	if !flags.to.IsZero() && flags.to.Before(flags.from) {
		return retention.Usagef("--to is before --from")
	}
	p, err := a.policyToProve(flags)
	if err != nil {
		return err
	}
	if err := cmdkit.CheckReplaceable(flags.out, "evidence", func() bool { return isEvidence(flags.out) }); err != nil {
		return err
	}
	if flags.offline && flags.out == "" {
		return a.showProof(obligation.Offline(p, a.Clock()))
	}
	return a.WithEngine(ctx, p, func(e *engine.Engine) (err error) {
		var report *obligation.Report
		if flags.offline {
			report = obligation.Offline(p, a.Clock())
		} else {
			report, err = inspect.Prove(ctx, &e.Env, flags.from, flags.to)
			if err != nil {
				return err
			}
		}
		if flags.out != "" {
			evidence := inspect.Evidence
			if flags.names {
				evidence = inspect.EvidenceWithNames
			}
			file, err := evidence(ctx, &e.Env, report, isPage(flags.out))
			if err == nil {
				err = os.WriteFile(flags.out, file, 0o600)
			}
			if err != nil {
				return err
			}
			defer a.sayHowToVerify(flags.out)
		}
		return a.showProof(report)
	})
}

func (a *app) sayHowToVerify(path string) {
	a.Log("Saved. Whoever has the key from `%s` can check it: %s", a.Again("audit", "key"), cmdkit.CommandLine("audit", "verify", "--bundle", path, "--key", "KEY"))
}

func isPage(path string) bool {
	return slices.Contains([]string{".html", ".htm"}, strings.ToLower(filepath.Ext(path)))
}

func isEvidence(path string) bool {
	file, err := os.ReadFile(path)
	return err == nil && (bytes.HasPrefix(file, []byte(`{"keeptil_evidence":`)) || bytes.Contains(file, []byte("\n<!-- keeptil-evidence ")))
}

// warnOfBreaches warns of each obligation that the policy's own windows cannot meet. It contacts no store.
func (a *app) warnOfBreaches(p *policy.Policy) {
	for _, o := range obligation.Offline(p, a.Clock()).Obligations {
		first := slices.IndexFunc(o.Findings, func(f obligation.RuleResult) bool { return f.Verdict == obligation.Breached })
		if first < 0 {
			continue
		}
		f := o.Findings[first]
		if len(f.Fixes) > 0 {
			a.Warn("Rule %s will breach obligation %s, since %s. In the policy, %s.", f.Rule, o.Name, faultOf(f), f.Fixes[0].Advice(f.Promise))
		} else {
			a.Warn("The policy will breach obligation %s in %s (%s). Run `%s` to see the sum.", o.Name, f.Rule, faultOf(f), a.Again("prove", "--offline", "--verbose"))
		}
	}
}
