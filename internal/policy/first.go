package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
)

// First puts drafts together into a first policy.
type First struct {
	Stores, Variables []string
	body              strings.Builder
}

const firstHead = `# A first policy, from what the stores held. ` + "`keeptil plan`" + ` shows what it would do, and changes nothing.
# A line that starts with #? is a guess, and does nothing until you remove that mark and the space after it.
version: 1
schedule: 1h   # how often ` + "`keeptil serve`" + `, or your own cron job, runs apply

stores:
`

func unused(name string, taken []string) string {
	free := name
	for n := 2; slices.Contains(taken, free); n++ {
		free = fmt.Sprint(name, "_", n)
	}
	return free
}

// Add gives the draft a name and variables that no other has.
func (f *First) Add(kind string, draft config.Draft) {
	name := unused(draft.Name, f.Stores)
	f.Stores = append(f.Stores, name)
	for _, variable := range draft.Variables {
		own := unused(variable, f.Variables)
		f.Variables = append(f.Variables, own)
		draft.Text = strings.ReplaceAll(draft.Text, "${"+variable+"}", "${"+own+"}")
	}
	fmt.Fprintf(&f.body, "  %s:\n    kind: %s\n", name, kind)
	for line := range strings.SplitSeq(strings.TrimSpace(draft.Text), "\n") {
		fmt.Fprintln(&f.body, strings.TrimRight("    "+line, " "))
	}
	fmt.Fprintln(&f.body)
}

func (f *First) String() string { return firstHead + strings.TrimSuffix(f.body.String(), "\n") }
