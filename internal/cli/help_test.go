package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
)

func TestEveryCommandHasExamplesThatItUnderstandsAndIsInTheManual(t *testing.T) {
	manual := workdir{t}.read("../../docs/commands.md")
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		if cmd.HasParent() && !cmd.Parent().HasParent() && !strings.Contains(manual, "`"+cmd.Name()) {
			t.Errorf("docs/commands.md lacks %s", cmd.Name())
		}
		for line := range strings.Lines(cmd.Example) {
			_, args, _ := strings.Cut(line, "keeptil ")
			meant, words, err := cmd.Root().Find(strings.Fields(args))
			for _, word := range words {
				if name, isFlag := strings.CutPrefix(word, "--"); err != nil || isFlag && meant.Flag(name) == nil {
					t.Errorf("%s does not take %s: %s", meant.CommandPath(), word, line)
				}
			}
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit((&app{App: cmdkit.New(Process{}, kinds)}).rootCommand())
}

func TestVersionAndCompletion(t *testing.T) {
	d := newWorkdir(t)
	d.policy("a: path: a", "b: path: b")
	d.run(0, "--version").out("keeptil " + thisBuild().Version)
	d.run(0, "--version --json").json(`"version":`)
	d.run(0, "completion bash").out("__start_keeptil")
	for line, want := range map[string]string{"plan a": "b\n:", "hold add x --store": "a\nb\n:", "explain": "a\nb\n:"} {
		got := d.run(0, "__complete "+line, "").stdout
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s completes to %q", line, got)
		}
	}
}
