package obligation

import (
	"slices"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// AddAfterExpiry adds the waits that follow a segment's delete to each longest chain that goes through its archive.
func AddAfterExpiry(lifetimes []retention.Lifetime, q retention.Question, a policy.Archive, waits []retention.Term, assumptions []string) {
	// The waits are made as a store's, and the only key in them besides the schedule is the archive's own.
	for i, wait := range waits {
		if wait.Setting != "" && wait.Setting != q.Schedule {
			waits[i].Setting = a.VersionsSetting()
		}
	}
	for i := range lifetimes {
		life := &lifetimes[i]
		life.Longest = slices.Clone(life.Longest)
		for n, chain := range life.Longest {
			if slices.Contains(chain.Terms, q.InArchive(a.Name)) {
				life.Longest[n].Terms = slices.Concat(chain.Terms, waits)
				life.Assumptions = storekit.Union(life.Assumptions, assumptions...)
			}
		}
	}
}
