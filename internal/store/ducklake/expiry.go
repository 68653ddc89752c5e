package ducklake

import (
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/keep"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// Expiry selects snapshots: by Versions if there are any, else by age.
type Expiry struct {
	OlderThan keep.Cutoff
	Versions  []int64
	Keep      keep.Rules
}

// choose returns the snapshots to expire, and counts those that each keep rule saved. It does no I/O.
func (e Expiry) choose(all []catalog.Snapshot, now time.Time) (chosen []*catalog.Snapshot, saved map[string]int) {
	spared, saved := keep.Spared(e.Keep, all, timeOf, now), map[string]int{}
	versions := sqlrows.IDs(slices.Sorted(slices.Values(e.Versions)))
	chosen = make([]*catalog.Snapshot, 0, len(all)) // copies, or growing, would take several times as much
	// The newest always stays: it carries the lake's id counters.
	for i, s := range all[:len(all)-1] {
		switch {
		case !versions.Has(s.ID) && (len(versions) > 0 || !e.OlderThan.Passed(s.Time, now)):
		case spared[i] != "":
			saved[spared[i]]++
		default:
			chosen = append(chosen, &all[i])
		}
	}
	return chosen, saved
}

func (e Expiry) String() string {
	text := "expire snapshots " + e.OlderThan.String()
	if len(e.Versions) > 0 {
		text = "expire the listed snapshots"
	} else if !e.OlderThan.IsSet() {
		return "expire nothing, since neither older_than nor the lake's expire_older_than is set"
	}
	sparing := e.Keep.String()
	if sparing != "" {
		text += ", sparing " + sparing
	}
	return text + "; this frees no storage by itself"
}

func timeOf(s catalog.Snapshot) time.Time { return s.Time }
