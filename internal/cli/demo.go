package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/demo"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
)

// demoWidth is where the demo wraps its sentences, also in a pipe.
const demoWidth = 110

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
	a.Width = cmp.Or(a.Width, demoWidth)
	if !a.JSON {
		a.Sentence("Made sample stores and a policy in %s. The commands below run in that folder.", d.Dir)
	}
	if len(d.LeftOut) > 0 {
		a.Paragraph(a.Stderr, color.Faint, "Left out "+strings.Join(d.LeftOut, "; ")+".")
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
	a.Line(a.Stdout, color.Bold, "With the hold released, more is due. Try these:")
	for _, line := range result.Try {
		a.Say("  %s", line)
	}
	return nil
}

// runSteps runs the real commands, as the user would.
func (a *app) runSteps(ctx context.Context, d *demo.Demo) (steps []demoStep, err error) {
	for _, step := range d.Steps {
		shown := demoStep{Command: cmdkit.CommandLine(slices.Concat(step.Args, []string{"-f", d.Policy})...)}
		shown.Output, err = a.runStep(ctx, d, step)
		if err == nil && step.Remark != nil {
			shown.Remark, err = step.Remark(ctx)
		}
		if err != nil {
			return nil, fmt.Errorf("`%s`: %w", shown.Command, err)
		}
		if shown.Remark != "" && !a.JSON {
			a.Line(a.Stdout, color.FgCyan, "# "+shown.Remark)
		}
		steps = append(steps, shown)
	}
	return steps, nil
}

// runStep shows a step and its output. With --json it returns the output instead.
func (a *app) runStep(ctx context.Context, d *demo.Demo, step demo.Step) ([]byte, error) {
	process := a.Process
	process.Args = slices.Clone(step.Args)
	if a.Verbose {
		process.Args = append(process.Args, "--verbose")
		step.Tail = 0
	}
	if a.JSON {
		process.Args = append(process.Args, "--json")
	} else {
		a.announce(step, process.Args)
	}
	var output bytes.Buffer
	if a.JSON || step.Tail > 0 {
		process.Stdout = &output
	}
	code := runOn(ctx, process, d.Policy)
	if code != 0 {
		return nil, fmt.Errorf("it ended with exit code %d", code)
	}
	if !a.JSON {
		lines := slices.Collect(strings.Lines(output.String()))
		for _, line := range lines[max(len(lines)-step.Tail, 0):] {
			a.Say("%s", strings.TrimSuffix(line, "\n"))
		}
	}
	return output.Bytes(), nil
}

func (a *app) announce(step demo.Step, args []string) {
	if step.Story != "" {
		a.Say("")
		a.Line(a.Stdout, color.FgCyan, "# "+step.Story)
	}
	line := "$ " + cmdkit.CommandLine(args...)
	if step.Tail > 0 {
		line += fmt.Sprintf(" | tail -%d", step.Tail)
	}
	a.Line(a.Stdout, color.Bold, line)
}
