package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/demo"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

type demoStep struct {
	Command string          `json:"command"`
	Output  json.RawMessage `json:"output"`
	Remark  string          `json:"remark,omitempty"`
}

type demoJSON struct {
	Dir     string     `json:"dir"`
	Policy  string     `json:"policy"`
	LeftOut []string   `json:"left_out"`
	Steps   []demoStep `json:"steps"`
	Try     []string   `json:"try"`
	URL     string     `json:"url,omitempty"`
}

type demoFlags struct {
	serve  bool
	listen policy.ListenAddress
}

func (a *app) demoCommand() *cobra.Command {
	var flags demoFlags
	cmd := &cobra.Command{
		Use: "demo [DIR]", Short: "Build sample stores and a policy in a new folder, and run on them",
		Example: "  keeptil demo\n  keeptil demo /tmp/trial\n  keeptil demo --serve", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.demo(cmd.Context(), append(args, "")[0], flags)
		},
	}
	cmd.Flags().BoolVar(&flags.serve, "serve", false, "serve the samples, and open the web page")
	listenFlag(cmd, &flags.listen, "with --serve, listen on `HOST:PORT` (default: a free port on loopback)")
	return cmd
}

func (a *app) demo(ctx context.Context, dir string, flags demoFlags) error {
	if flags.listen != "" && !flags.serve {
		return retention.Usagef("--listen needs --serve")
	}
	d, err := demo.Build(ctx, dir, a.Clock().UTC())
	if err != nil {
		return err
	}
	result := demoJSON{Dir: d.Dir, Policy: d.Policy, LeftOut: append([]string{}, d.LeftOut...), Try: []string{}}
	if !a.JSON {
		a.Say("Made sample stores and a policy in %s.", d.Dir)
	}
	for _, why := range d.LeftOut {
		a.Log("Left out %s.", why)
	}
	if flags.serve {
		err = d.ForServing()
	}
	if err == nil {
		result.Steps, err = a.runSteps(ctx, d)
	}
	if err == nil && flags.serve {
		err = a.serveDemo(ctx, d, flags.listen, result)
	}
	err = errors.Join(err, d.Close())
	if err != nil || flags.serve {
		return err
	}
	for _, args := range d.Try {
		result.Try = append(result.Try, cmdkit.CommandLine(append(args, "-f", d.Policy)...))
	}
	if a.JSON {
		return a.Emit(result)
	}
	a.Say("")
	a.Line(a.Stdout, color.Bold, "With the hold released, more is due. Try these (`go install ./cmd/keeptil` gives you the program):")
	for _, line := range result.Try {
		a.Say("  %s", line)
	}
	return nil
}

// runSteps runs the real commands, as the user would.
func (a *app) runSteps(ctx context.Context, d *demo.Demo) (steps []demoStep, err error) {
	for _, step := range d.Steps {
		process, output := a.Process, &bytes.Buffer{}
		process.Args = slices.Concat(step.Args, []string{"-f", d.Policy})
		line := cmdkit.CommandLine(process.Args...)
		if a.JSON {
			process.Args, process.Stdout = append(process.Args, "--json"), output
		} else {
			a.Say("")
			a.Line(a.Stdout, color.Bold, "$ "+line)
		}
		code := Run(ctx, process)
		if code != 0 {
			return nil, fmt.Errorf("`%s` ended with exit code %d", line, code)
		}
		shown := demoStep{Command: line, Output: output.Bytes()}
		if step.Remark != nil {
			shown.Remark, err = step.Remark(ctx)
			if err != nil {
				return nil, err
			}
		}
		if shown.Remark != "" && !a.JSON {
			a.Line(a.Stdout, color.FgCyan, "# "+shown.Remark)
		}
		steps = append(steps, shown)
	}
	return steps, nil
}
