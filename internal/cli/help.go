package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// addHelp adds --version and shell completion, and gives each group its commands' first examples.
func (a *app) addHelp(root *cobra.Command) {
	wantsVersion, listCommands := root.Flags().Bool("version", false, "print the version"), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !*wantsVersion:
			return listCommands(cmd, args)
		case a.JSON:
			return a.Emit(thisBuild())
		}
		a.Say("keeptil %s", thisBuild())
		return nil
	}
	root.SetOut(a.Stdout)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		var examples []string
		for _, child := range cmd.Commands() {
			if cmd.Name() == "completion" {
				child.Example = "  keeptil completion " + child.Name() + " > keeptil." + child.Name()
			}
			first, _, _ := strings.Cut(child.Example, "\n")
			examples = append(examples, first)
		}
		cmd.Example = cmp.Or(cmd.Example, strings.Join(examples, "\n"))
		a.offerStores(cmd)
	}
}

// offerStores completes a store's name from the policy, wherever a command takes one.
func (a *app) offerStores(cmd *cobra.Command) {
	stores := func(_ *cobra.Command, given []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if p, err := a.Policy(); err == nil {
			for _, store := range p.Stores {
				if !slices.Contains(given, store.Name) {
					names = append(names, store.Name)
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
	if strings.HasPrefix(strings.TrimLeft(strings.TrimPrefix(cmd.Use, cmd.Name()), " ["), "STORE") {
		cmd.ValidArgsFunction = stores
	}
	if cmd.Flags().Lookup("store") != nil {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc("store", stores))
	}
	for _, child := range cmd.Commands() {
		a.offerStores(child)
	}
}
