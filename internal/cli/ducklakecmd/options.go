package ducklakecmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
	"github.com/keeptil/keeptil/internal/store/ducklake"
)

func (v *commands) showOptions(rows []ducklake.OptionRow) error {
	return cmdkit.EmitRows(v.App, rows, []string{"OPTION", "VALUE", "SCOPE", "OF"}, func(r ducklake.OptionRow) []string {
		return []string{r.Name, r.Value, r.Scope, cmdkit.OrDash(r.Entry, strings.Clone)}
	})
}

func (v *commands) optionsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "options", Short: "List the options stored in the lake", Example: "  keeptil ducklake options --catalog lake.ducklake", Args: cobra.NoArgs,
		RunE: v.reading(func(ctx context.Context, lake *ducklake.Lake) error {
			rows, err := lake.Options(ctx)
			if err != nil {
				return err
			}
			return v.showOptions(rows)
		}),
	}
}

func (v *commands) setOptionCommand() *cobra.Command {
	return v.changing(v.narrowing(&cobra.Command{
		Use: "set-option NAME VALUE", Short: "Store an option in the lake, in DuckDB's own syntax", Args: cobra.ExactArgs(2),
		Example: "  keeptil ducklake set-option expire_older_than \"90 days\" --catalog lake.ducklake\n  keeptil ducklake set-option auto_compact false --table orders",
		RunE: func(cmd *cobra.Command, args []string) error {
			return v.setOption(cmd.Context(), ducklake.Setting{Key: args[0], Value: args[1], Schema: v.schema, Table: v.table})
		},
	}))
}

func (v *commands) setOption(ctx context.Context, setting ducklake.Setting) error {
	if err := setting.Check(); err != nil {
		return err
	}
	t, err := v.findTarget()
	if err != nil {
		return err
	}
	rows, err := t.Set(ctx, setting)
	return conclude(v, rows, err, v.showOptions, "Set", "set", "option")
}
