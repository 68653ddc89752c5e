package engine

import (
	"slices"

	"golang.org/x/sync/errgroup"
)

// sideBySide works on a plan's stores at once. Those that are one system under two names take turns in the
// policy's order: they share a lease, open intents and memos, and perhaps a file that only one can lock.
func (e *Engine) sideBySide(stores []*StorePlan, work func(i int)) {
	var group errgroup.Group
	group.SetLimit(e.Policy.Engine.StoresAtOnce)
	var reports []StoreReport
	var done []chan struct{}
	for _, store := range stores {
		reports = append(reports, *store.Report)
		done = append(done, make(chan struct{}))
	}
	for i, own := range reports {
		group.Go(func() error {
			defer close(done[i])
			for j, earlier := range slices.All(reports[:i]) {
				if earlier.Location == own.Location || earlier.Identity == own.Identity && own.Identity != "" {
					<-done[j]
				}
			}
			work(i)
			return nil
		})
	}
	_ = group.Wait() // each store has its own error
}
