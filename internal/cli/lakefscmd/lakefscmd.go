// Package lakefscmd has the verbs of `keeptil lakefs`.
package lakefscmd

import (
	"github.com/spf13/cobra"

	"github.com/keeptil/keeptil/internal/cli/cmdkit"
)

// Command is the group of verbs.
func Command(a *cmdkit.App) *cobra.Command {
	return cmdkit.Group("lakefs", "Do one job on a lakeFS repository, with no policy file", gcCommand(a), restoreBranchCommand(a))
}
