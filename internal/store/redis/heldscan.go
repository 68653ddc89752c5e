package redis

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// A plan's scan compares every key with the holds anyway. It leaves the held ones on the Config,
// so that an apply which follows at once, on a store that is opened anew, need not scan again.
const (
	// maxScannedHeld bounds the memory.
	maxScannedHeld = 100_000
	// scanFreshFor is how long after its end a scan can stand in for a new one. A key that came since waits for the next run.
	scanFreshFor = 10 * time.Second
)

// heldScan has the held keys that a scan of all primaries found.
type heldScan struct {
	// planned is the plan's instant, which its apply has too.
	planned, ended time.Time
	holds          retention.Holds
	keys           []string
}

func (h *heldScan) isFull() bool { return len(h.keys) > maxScannedHeld }

func (h *heldScan) addKeys(keys []string) {
	if h.holds.Len() > 0 && !h.isFull() {
		h.keys = append(h.keys, storekit.Filter(keys, func(key string) bool { return isHeld(h.holds, key) })...)
	}
}

// addDecided spares a second comparison with the holds, unless some of the keys got no decision.
func (h *heldScan) addDecided(keys []string, decisions []decision) {
	if len(decisions) != len(keys) {
		h.addKeys(keys)
		return
	}
	for _, found := range decisions {
		if found.held && !h.isFull() {
			h.keys = append(h.keys, found.key)
		}
	}
}

// leaveHeldScan takes a scan that has seen every key.
func (s *store) leaveHeldScan(h *heldScan) {
	if s.oneNode || h.holds.Len() == 0 || h.isFull() {
		return
	}
	h.ended = s.clock()
	s.lastScan.Store(h)
}

// takeHeldScan returns the keys of some holds, if the scan of this run's plan has just found them.
func (s *store) takeHeldScan(run retention.Run, holds retention.Holds) (keys []string, found bool) {
	h := s.lastScan.Swap(nil)
	if h == nil || !h.planned.Equal(run.Now) || s.clock().Sub(h.ended) > scanFreshFor {
		return nil, false
	}
	if slices.ContainsFunc(holds.All(), func(hold retention.Hold) bool { return !h.holds.Has(hold.ID) }) {
		return nil, false
	}
	slices.Sort(h.keys)
	return storekit.Filter(slices.Compact(h.keys), func(key string) bool { return isHeld(holds, key) }), true
}
